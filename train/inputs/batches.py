"""Captions in batches. A row is one image with several captions, which play the part of its beams."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from runtime.vocabulary import STOP, Vocabulary
from train.datasets import Example
from train.inputs.words import Captions
from train.loop.recipe import Recipe, Stage
from train.metrics import CiderReward

POOL = 24  # batches that are sorted by length together, so that few steps are spent on padding
NONE = -1  # in place of a caption that a row lacks


class Rows(NamedTuple):
    """What one batch is to hold."""

    images: np.ndarray  # [rows]
    captions: np.ndarray  # [rows, captions]: places in the corpus, or NONE


class Targets(NamedTuple):
    """Teacher forcing for one decoder. Step 0 reads the start token, and the stop word is the last target."""

    inputs: Tensor  # [steps, rows, captions]
    used: Tensor  # [words]: places in the flattened inputs. Id 0 cannot mark padding: it is a real target
    words: Tensor  # [words]
    weights: Tensor  # [words]


class Batch(NamedTuple):
    images: Tensor  # [rows], on the CPU
    inputs: Tensor  # features, or uint8 pixels for an encoder that is being trained
    targets: tuple[Targets, ...]  # by decoder
    teacher: Tensor | None = None  # the teacher's features of the plain images
    mirrored: Tensor | None = None  # bool [rows]
    unreadable: int = 0

    def to(self, device: torch.device) -> "Batch":
        def moved(tensor: Tensor) -> Tensor:
            return tensor.to(device, non_blocking=True)

        return self._replace(
            inputs=moved(self.inputs),
            targets=tuple(Targets(*map(moved, targets)) for targets in self.targets),
            teacher=None if self.teacher is None else moved(self.teacher),
            mirrored=None if self.mirrored is None else moved(self.mirrored),
        )


class TokenisedCaptions:
    """The captions that a model is trained or validated on."""

    def __init__(self, examples: Sequence[Example], vocabulary: Vocabulary, recipe: Recipe) -> None:
        self.captions, self.vocabulary, self.recipe = (
            Captions(examples, vocabulary, recipe),
            vocabulary,
            recipe,
        )
        self.weights = np.ones(self.captions.counts.sum(), np.float32)
        if recipe.loss == "consensus":
            references = [self.captions.of(image) for image in range(len(examples))]
            self.weights[:] = np.concatenate(CiderReward(references).consensus())

    def batches(self, images: np.ndarray, stage: Stage, epoch: int) -> list[Rows]:
        """One epoch of `images`, which may repeat, in a seeded order."""
        random = np.random.default_rng([self.recipe.seed, epoch])
        rows = self._rows(images, stage, random)
        owners = np.searchsorted(self.captions.first, rows[:, 0], "right") - 1
        longest = np.where(rows == NONE, 0, self.captions.sentences.lengths[rows]).max(1)
        order, size = random.permutation(len(rows)), stage.batch
        batches = []
        for start in range(0, len(rows), size * POOL):
            pool = order[start : start + size * POOL]
            pool = pool[np.argsort(longest[pool], kind="stable")]
            batches += [pool[first : first + size] for first in range(0, len(pool), size)]
        return [Rows(owners[batches[i]], rows[batches[i]]) for i in random.permutation(len(batches))]

    def row_count(self, images: np.ndarray, stage: Stage) -> int:
        counts = np.minimum(self.captions.counts[images], stage.captions or len(self.weights))
        return int((-(-counts // stage.captions_per_row)).sum())

    def _rows(self, images: np.ndarray, stage: Stage, random: np.random.Generator) -> np.ndarray:
        rows, row = np.full((self.row_count(images, stage), stage.captions_per_row), NONE), 0
        for first, count in zip(self.captions.first[images], self.captions.counts[images], strict=True):
            some = stage.captions and stage.captions < count
            chosen = first + (random.permutation(count)[: stage.captions] if some else np.arange(count))
            rows[row:].reshape(-1)[: len(chosen)] = chosen
            row -= -len(chosen) // stage.captions_per_row
        return rows

    def targets(self, captions: np.ndarray, reverse: bool) -> Targets:
        places = np.argwhere(captions != NONE)
        ids = [self._known(self.captions[caption]) for caption in captions[captions != NONE]]
        shape = (1 + max(map(len, ids)), len(captions), 1 + places[:, 1].max())
        targets, weights = np.full(shape, NONE), np.zeros(shape, np.float32)
        for (row, column), words in zip(places.tolist(), ids, strict=True):
            targets[: len(words), row, column] = words[::-1] if reverse else words
            targets[len(words), row, column] = STOP
            weights[:, row, column] = self.weights[captions[row, column]]
        inputs = np.concatenate(
            [np.full_like(targets[:1], self.vocabulary.start), targets[:-1].clip(min=STOP)]
        )
        used = np.flatnonzero(targets != NONE)
        return Targets(*map(torch.from_numpy, (inputs, used, targets.ravel()[used], weights.ravel()[used])))

    def _known(self, ids: np.ndarray) -> np.ndarray:
        unknown = self.vocabulary.unknown
        return ids[ids < unknown] if self.recipe.delete_rare else np.minimum(ids, unknown)
