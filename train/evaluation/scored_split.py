"""Captions for a split, from cached features. Training's validation and `train.evaluate` both come here."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from runtime.errors import EdgecapError
from runtime.options import DEFAULT_BEAM
from runtime.result import Caption
from train import hardware
from train.datasets import Example
from train.inputs.batches import Targets, TokenisedCaptions
from train.inputs.features import cached_features
from train.loop.recipe import Recipe, Stage
from train.metrics import References, Scores
from train.models.model import Model
from train.models.reference import ReferenceCaptioner
from train.objectives.cross_entropy import forced_loss

ROWS = 384  # beams searched at once


class ScoredSplit:
    """The readable images of a split, as the model's encoder sees them now."""

    def __init__(self, model: Model, examples: Sequence[Example], exact: bool = True) -> None:
        self.model = model
        self.features = cached_features(model.encoder, [example.path for example in examples], exact=exact)
        self.rows = np.flatnonzero(self.features.readable)
        if not len(self.rows):
            raise EdgecapError(
                f"none of the {len(examples)} images can be read; the first is {examples[0].path}"
            )
        self.examples = [examples[row] for row in self.rows.tolist()]
        self.references = References([example.captions for example in self.examples])

    def batches(self, beam: int = DEFAULT_BEAM) -> Iterator[Tensor]:
        size = min(ROWS // beam, 64)
        for start in tqdm(range(0, len(self.rows), size), desc=f"Beam {beam}", disable=None, leave=False):
            yield self.features[self.rows[start : start + size]]

    def captions(self, beam: int = DEFAULT_BEAM, direction: str = "combined") -> list[Caption]:
        reference = ReferenceCaptioner(self.model, beam, direction)
        return [
            caption for features in self.batches(beam) for caption in reference.caption_features(features)
        ]

    def score(self, captions: Sequence[Caption]) -> Scores:
        return self.references.score([caption.text for caption in captions])

    @torch.no_grad()
    def loss(self, recipe: Recipe) -> float:
        """Plain cross-entropy per word, the stop word included, summed over the decoders."""
        corpus = TokenisedCaptions(self.examples, self.model.vocabulary, replace(recipe, loss="plain"))
        total = words = 0.0
        for rows in corpus.batches(np.arange(len(self.rows)), Stage(), 0):
            features = self.features[self.rows[rows.images]]
            for decoder, reverse in zip(self.model.decoders, self.model.reversed, strict=True):
                targets = Targets(
                    *(part.to(features.device) for part in corpus.targets(rows.captions, reverse))
                )
                with hardware.mixed_precision():
                    total += forced_loss(decoder, features, targets).item() * len(targets.words)
            words += len(targets.words)
        return total / words
