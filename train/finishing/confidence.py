"""Fitting the confidence: the probability that a caption names its photo's subject, and invents no person."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from runtime.beams import evidence, winner
from runtime.result import UNSURE_BELOW, Caption
from train.evaluation.scored_split import ScoredSplit
from train.finishing.non_photos import non_photos
from train.inputs.features import Features
from train.metrics.naming import names_subject
from train.models.model import PROTOTYPES, Model
from train.models.reference import ReferenceCaptioner

ENOUGH = 100  # validation images; on fewer, CIDEr is mostly noise, and on one it is always zero
SURE = 0.9  # the share of captions not marked unsure that are to be right
THRESHOLDS = (UNSURE_BELOW, 0.55, 0.6, 0.65, 0.7, 0.75)  # the lowest that gives that in every split is taken
RIDGE = 2000.0  # on the weights of the image's direction, each of unit variance


def fit_confidence(model: Model, splits: Sequence[ScoredSplit], training: Features) -> None:
    reference, penalty = ReferenceCaptioner(model), model.config.length_penalty
    _find_prototypes(model, training)
    examples = [example for split in splits for example in split.examples]
    blanks = non_photos(
        [e.path for e in examples[: min(len(examples) // 40 + 1, 25)]], model.config.encoder.size
    )
    pooled, traces = [], []
    for features in chain(*(split.batches() for split in splits), map(reference.encode, blanks)):
        pooled.append(features.mean(1))
        traces += reference.traces(features)
    right = torch.zeros(len(traces))
    for row, (example, image) in enumerate(zip(examples, traces, strict=False)):
        caption = reference.postprocessor.caption(image, 0.0)
        right[row] = isinstance(caption, Caption) and names_subject(caption.text, example.captions)
    searched = [evidence(best) if (best := winner(image, penalty)) else (0.0, 0.0) for image in traces]
    stated = _regress(model, torch.cat(pooled), torch.tensor(searched), right)[: len(examples)]
    # Split by split, since easy photos of the later sources would hide the first one's mistakes.
    sizes = [len(split.examples) for split in splits]
    parts = list(zip(right[: len(examples)].split(sizes), stated.split(sizes), strict=True))
    enough = (
        level for level in THRESHOLDS if all(hits[sure >= level].mean() >= SURE for hits, sure in parts)
    )
    model.config = replace(model.config, unsure_below=next(enough, THRESHOLDS[-1]))


@torch.no_grad()
def make_familiar(model: Model, photos: Features, paths: Sequence[Path], source: Model | None) -> None:
    """Raise the confidence in photos like these to that of the source's typical one, and leave the rest alone.

    After fine-tuning, the photos that it was fitted on are not at hand.
    """
    if source is None or source.rehearsal is None:
        return
    confidence, size = model.confidence, model.config.encoder.size
    old = torch.cat([source.rehearsal.decode(codes).mean(1) for codes in source.rehearsal.codes.split(64)])
    blanks = (
        model.encoder(torch.from_numpy(pixels).to(model.device)) for pixels in non_photos(paths[:10], size)
    )
    new, blank = (
        torch.cat([features.mean(1) for features in group]) for group in (photos.sample(1024), blanks)
    )
    inputs = confidence.describe(torch.cat([new, old.to(new), blank]))
    priors = inputs @ confidence.weight
    change = torch.zeros_like(priors)
    change[: len(new)] = (priors[len(new) : len(new) + len(old)].median() - priors[: len(new)]).clamp(min=0)
    gram = inputs.T @ inputs + RIDGE * torch.eye(inputs.shape[1], device=inputs.device)
    confidence.weight += torch.linalg.solve(gram, inputs.T @ change)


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


def _regress(model: Model, pooled: Tensor, searched: Tensor, right: Tensor) -> Tensor:
    """Logistic regression from the image and the search to "the caption names the subject". Gives each confidence."""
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
            standard @ weights, right.double(), reduction="sum"
        )
        total = misfit + ridge.double() @ weights.square() / 2
        total.backward()
        return total

    optimiser.step(loss)
    slopes = weights.detach()[:-1] / spread
    model.confidence.weight.copy_(slopes[:-2, None])
    model.confidence.evidence_weights.copy_(slopes[-2:])
    model.confidence.bias.copy_(weights.detach()[-1] - slopes @ mean)
    return (standard @ weights.detach()).sigmoid()
