"""What is fitted on validation once the weights are final: the length penalty and the confidence."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from PIL import Image, ImageFilter
from torch import Tensor
from torch.nn import functional

from runtime.beams import evidence, winner
from runtime.images import prepare
from runtime.result import Caption
from train.evaluation.scoring import ScoredSplit
from train.inputs.features import Features
from train.metrics import Scores
from train.models.model import PROTOTYPES, Model
from train.models.reference import ReferenceCaptioner

log = logging.getLogger("edgecap")
FAIR = 0.5  # the CIDEr-D from which a caption counts as a fair one
ENOUGH = 100  # validation images; on fewer, CIDEr is mostly noise, and on one it is always zero
PENALTY_COST = 0.005  # CIDEr that a length penalty must gain, since without one the search can stop sooner
RIDGE = 2000.0  # on the weights of the image's direction, each of unit variance


def calibrate(
    model: Model, validation: ScoredSplit, training: Features, penalties: Sequence[float]
) -> Scores:
    """Set both on `model`, and give its validation scores at the default beam."""
    # With a penalty, every beam is run to its end.
    model.config = replace(model.config, length_penalty=max(penalties))
    reference = ReferenceCaptioner(model)
    traces = [image for features in validation.batches() for image in reference.traces(features)]
    scores = {}
    for penalty in penalties:
        phrasing = replace(model.phrasing(), length_penalty=penalty)
        captions = [phrasing.caption(image, 0.0) for image in traces]
        scores[penalty] = validation.references.score(
            [c.text if isinstance(c, Caption) else "" for c in captions]
        )
    chosen = max(scores, key=lambda penalty: scores[penalty].cider - PENALTY_COST * bool(penalty))
    if len(scores) > 1:
        log.info(
            "CIDEr by length penalty: %s", ", ".join(f"{p:g}: {100 * s.cider:.1f}" for p, s in scores.items())
        )
    model.config = replace(model.config, length_penalty=chosen)

    _find_prototypes(model, training)
    pooled = [features.mean(1) for features in validation.batches()]
    for pixels in _nothing_to_describe(validation, model.config.encoder.size):
        features = reference.encode(pixels)
        pooled.append(features.mean(1))
        traces += reference.traces(features)
    fair = np.zeros(len(traces), np.float32)
    fair[: len(validation.examples)] = scores[chosen].image_cider >= FAIR
    searched = [evidence(best) if (best := winner(image, chosen)) else (0.0, 0.0) for image in traces]
    _fit_confidence(model, torch.cat(pooled), torch.tensor(searched), torch.from_numpy(fair))
    return scores[chosen]


def _nothing_to_describe(validation: ScoredSplit, size: int) -> Iterator[np.ndarray]:
    """Blank, noisy and out-of-focus pictures, on which a language model is as fluent as ever."""
    random = np.random.default_rng(0)
    for example in validation.examples[: min(len(validation.examples) // 40 + 1, 25)]:
        photo = Image.fromarray(prepare(example.path, size))
        left, top = random.integers(0, size * 7 // 8, 2).tolist()
        flat = np.full((size, size, 3), random.uniform(-30, 285)) + random.normal(
            0, random.choice([0, 40]), 3
        )
        pictures = [
            flat,
            flat + random.normal(0, random.uniform(2, 30), flat.shape),
            random.normal(128, random.uniform(30, 120), (size, size, random.choice([1, 3]))) + 0 * flat,
            photo.filter(ImageFilter.GaussianBlur(size * random.uniform(0.04, 0.1))),
            photo.crop((left, top, left + size // 8, top + size // 8)).resize((size, size)),
        ]
        yield np.stack([np.asarray(picture).clip(0, 255).astype(np.uint8) for picture in pictures])


@torch.no_grad()
def _find_prototypes(model: Model, training: Features) -> None:
    """Spherical k-means over a sample of the training images."""
    pooled = torch.cat([features.mean(1) for features in training.sample(4096)])
    confidence = model.confidence
    confidence.centre.copy_(functional.layer_norm(pooled, pooled.shape[-1:]).mean(0))
    directions = confidence.direction(pooled)
    centres = directions[torch.arange(PROTOTYPES) % len(directions)]
    for _ in range(10):
        nearest = (directions @ functional.normalize(centres).T).argmax(1)
        centres = (1e-3 * centres).index_add(0, nearest, directions)
    # Scaled so that products with them are cosines.
    confidence.prototypes.copy_(functional.normalize(centres).T / pooled.shape[1] ** 0.5)


def _fit_confidence(model: Model, pooled: Tensor, searched: Tensor, fair: Tensor) -> None:
    """Logistic regression from the image and the search to "the caption is fair"."""
    inputs = torch.cat([model.confidence.describe(pooled).cpu(), searched], 1).double()
    mean, spread = inputs.mean(0), inputs.std(0).clamp(min=1e-2)
    spread[:-3] = 1
    ridge = torch.cat([torch.full((inputs.shape[1] - 3,), RIDGE), torch.ones(4)])
    standard = functional.pad((inputs - mean) / spread, (0, 1), value=1.0)
    weights = torch.zeros(standard.shape[1], dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        misfit = functional.binary_cross_entropy_with_logits(
            standard @ weights, fair.double(), reduction="sum"
        )
        total = misfit + ridge.double() @ weights.square() / 2
        total.backward()
        return total

    optimiser.step(loss)
    slopes = weights.detach()[:-1] / spread
    model.confidence.weight.copy_(slopes[:-2, None])
    model.confidence.evidence_weights.copy_(slopes[-2:])
    model.confidence.bias.copy_(weights.detach()[-1] - slopes @ mean)
