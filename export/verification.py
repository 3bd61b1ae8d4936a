"""Holding a bundle to PyTorch before it is written: on probes always, and on validation when there is data."""

import io
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from tqdm import tqdm

from runtime.beams import winner
from runtime.bundle import Bundle
from runtime.captioner import Captioner
from runtime.errors import EdgecapError
from runtime.images import prepare
from train.datasets import Example
from train.evaluation.scored_split import ScoredSplit
from train.models.contract import forced
from train.models.model import Model
from train.models.reference import ReferenceCaptioner

log = logging.getLogger("edgecap")
PHOTOS = Path(__file__).parent / "probes"
TOLERANCE = {"fp32": 0.002, "fp16": 0.1, "int8": 0.5}  # log-probability per word; see `runtime.probes`
UNJUDGED_ERROR = TOLERANCE["fp16"]  # what a default precision may have on the probes, with no validation
MOST_LOSS = 0.01  # the CIDEr on validation that a default precision may lose: 1.0 on the usual scale


def probe_pixels(size: int) -> np.ndarray:
    """Public-domain photos, and a black and a white frame. Never the user's: a bundle gets passed around."""
    photos = [prepare(path, size) for path in sorted(PHOTOS.glob("*.jpg"))]
    return np.stack([*photos, *(np.full((size, size, 3), level, np.uint8) for level in (0, 255))])


@torch.inference_mode()
def record_probes(model: Model, pixels: np.ndarray) -> bytes:
    """The reference's tokens and their log-probabilities, `[probes, decoders, steps]`, as an .npz file."""
    reference = ReferenceCaptioner(model)
    features = reference.encode(pixels)
    tokens = np.full((len(pixels), len(model.decoders), model.config.max_steps), -1)
    scores = np.zeros(tokens.shape, np.float32)
    for probe, traces in enumerate(reference.traces(features)):
        for index, (decoder, trace) in enumerate(zip(model.decoders, traces, strict=True)):
            if (best := winner([trace], model.config.length_penalty)) is None:
                raise EdgecapError(
                    "the checkpoint's own scores are not numbers, so nothing was exported; train it again"
                )
            inputs = torch.tensor([model.vocabulary.start, *best.tokens[:-1]]).view(-1, 1, 1)
            hidden = forced(decoder, features[probe : probe + 1], inputs)
            along = reference.steps[index].log_probabilities(hidden, inputs)[
                range(len(inputs)), 0, 0, best.tokens
            ]
            tokens[probe, index, : len(along)], scores[probe, index, : len(along)] = best.tokens, along
    file = io.BytesIO()
    np.savez_compressed(file, pixels=pixels, tokens=tokens, scores=scores)
    return file.getvalue()


class Validation:
    """What a precision costs in CIDEr."""

    def __init__(self, model: Model, examples: Sequence[Example]) -> None:
        self.split = ScoredSplit(model, examples)
        self.reference = self.split.score(self.split.captions()).cider

    def loss(self, folder: Path, precision: str) -> float:
        """The larger one, if this machine has two engines for it: another machine may have either."""
        loss = self._loss(folder, precision)
        if not Bundle.open(folder).precisions[precision].openvino:
            return loss
        with patch.dict(os.environ, EDGECAP_OPENVINO="0"):
            return max(loss, self._loss(folder, precision))

    def _loss(self, folder: Path, precision: str) -> float:
        paths = [example.path for example in self.split.examples]
        level = log.level
        log.setLevel(logging.WARNING)  # the staging folder's name means nothing to the user
        try:
            captions = Captioner(folder, "cpu", precision).caption_many(paths)
        finally:
            log.setLevel(level)
        bar = tqdm(captions, f"Validating {precision}", len(paths), leave=False, disable=None, unit="image")
        return self.reference - self.split.score(list(bar)).cider
