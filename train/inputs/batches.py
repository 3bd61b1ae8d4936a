"""Captions in batches. A row is one image with several captions, which play the part of its beams."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from runtime.vocabulary import STOP, Vocabulary
from train.datasets import Example
from train.inputs.features import UPSIDE_DOWN
from train.inputs.words import encode
from train.loop.recipe import Recipe
from train.metrics import CiderReward

IGNORED = -100  # a target past the caption's end. Id 0 cannot pad: it is the stop word, and a real target
POOL = 24  # batches that are sorted by length together, so that few steps are spent on padding


@dataclass(frozen=True)
class Batch:
    images: np.ndarray  # [rows]
    views: list[int]  # [rows]
    captions: list[list[list[int]]]  # by row and caption, without the stop word
    weights: list[list[float]]

    def tensors(self, start: int, reverse: bool, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """Inputs, targets and weights, each `[steps, rows, captions]`. Step 0 reads the start token."""
        steps = 1 + max(len(ids) for row in self.captions for ids in row)
        shape = (steps, len(self.captions), max(map(len, self.captions)))
        targets, weights = np.full(shape, IGNORED), np.zeros(shape[1:], np.float32)
        for row, captions in enumerate(self.captions):
            weights[row, : len(captions)] = self.weights[row]
            for column, ids in enumerate(captions):
                targets[: len(ids) + 1, row, column] = [*(ids[::-1] if reverse else ids), STOP]
        inputs = np.concatenate([np.full_like(targets[:1], start), targets[:-1].clip(min=STOP)])
        return (
            torch.from_numpy(inputs).to(device),
            torch.from_numpy(targets).to(device),
            torch.from_numpy(weights).to(device).expand(shape),
        )


def views_of(recipe: Recipe) -> list[int]:
    return [0, 1, UPSIDE_DOWN] if recipe.flips else list(range(recipe.views))


class Corpus:
    """A split's captions as ids."""

    def __init__(
        self, examples: Sequence[Example], readable: np.ndarray, vocabulary: Vocabulary, recipe: Recipe
    ):
        self.recipe = recipe
        self.references = encode(examples, vocabulary, recipe)
        self.captions = [[self._known(ids, vocabulary) for ids in image] for image in self.references]
        self.images = [image for image in np.flatnonzero(readable).tolist() if self.captions[image]]
        self.weights = (
            [weights.tolist() for weights in CiderReward(self.references).consensus()]
            if recipe.loss == "consensus"
            else [[1.0] * len(image) for image in self.captions]
        )

    def _known(self, ids: list[int], vocabulary: Vocabulary) -> list[int]:
        unknown = vocabulary.unknown
        return [min(token, unknown) for token in ids if token < unknown or not self.recipe.delete_rare]

    def batches(self, epoch: int, views: Sequence[int] = (0,), per_row: int | None = None) -> list[Batch]:
        random, size = np.random.default_rng([self.recipe.seed, epoch]), self.recipe.batch
        per_row = per_row or self.recipe.captions_per_row
        rows = [
            (image, slice(first, first + per_row))
            for image in self.images
            for first in range(0, len(self.captions[image]), per_row)
        ]
        rows = [rows[index] for index in random.permutation(len(rows))]
        batches = []
        for start in range(0, len(rows), size * POOL):
            pool = sorted(
                rows[start : start + size * POOL],
                key=lambda row: max(map(len, self.captions[row[0]][row[1]])),
            )
            for first in range(0, len(pool), size):
                chosen = pool[first : first + size]
                batches.append(
                    Batch(
                        np.array([image for image, _ in chosen]),
                        [views[(image + epoch) % len(views)] for image, _ in chosen],
                        [self.captions[image][part] for image, part in chosen],
                        [self.weights[image][part] for image, part in chosen],
                    )
                )
        return [batches[index] for index in random.permutation(len(batches))]
