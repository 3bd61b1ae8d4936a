"""Features for scenes that only sentences describe.

Each group of sentences borrows the features of a photo that was described much as it is, and moves them by what a
linear regression expects of the difference between the two descriptions. What no description could predict of the
photo stays, so the features are about as ambiguous as real ones, and do not give away the sentences' wording.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from train import hardware
from train.datasets.sentences import SENTENCES
from train.datasets.sources import Mixture, Part
from train.inputs.features import Features
from train.inputs.sentence_embeddings import embed_groups
from train.models import siglip

WIDTH = 768  # of the sentences' embeddings
NEAREST = 8  # photos, of which a group borrows from one
MOST_PHOTOS = 10_000  # that lend, of a source of weight 1 or more
RIDGE = 1.0  # times the embeddings' mean variance
STRETCH = 1.7  # of the move, since the ridge shrinks it most for rare subjects


@dataclass(frozen=True)
class Imagined:
    """`Features` for every row of a mixture: a photo's own, and imagined ones for a group of sentences."""

    real: Features
    lenders: np.ndarray  # [rows]: the photo whose features each row has; a photo's is itself
    described: Tensor  # [rows, WIDTH]
    slopes: Tensor  # [WIDTH, 1 or 2, channels]: for the grid's cells, and for the vector that may follow them

    @property
    def readable(self) -> np.ndarray:
        return self.real.readable[self.lenders]

    def stored(self, rows: np.ndarray) -> Tensor:
        lenders = self.lenders[rows]
        features = self.real.stored(lenders)
        difference = self.described[rows].float() - self.described[lenders].float()
        moves = (difference @ self.slopes.flatten(1)).unflatten(1, self.slopes.shape[1:]).to(features.dtype)
        cells, whole = _parts(features)
        cells += moves[:, :1]
        whole += moves[:, 1:]
        return features


class Pairing:
    """A photo for each group of sentences among `rows`. It is chosen by words alone, so it serves any encoder."""

    def __init__(self, mixture: Mixture, rows: np.ndarray, seed: int) -> None:
        random = np.random.default_rng(seed)
        self.sources = [_lenders(mixture, part) for part in mixture.parts if part.kind != SENTENCES]
        self.photos, groups = np.concatenate(self.sources), rows[rows >= mixture.photos]
        # All at once, so that later stages find theirs cached.
        wanted = np.concatenate([self.photos, np.arange(mixture.photos, len(mixture.train))])
        largest = max(mixture.sentences, key=lambda data: len(data.train))
        self.described = torch.zeros(len(mixture.train), WIDTH, dtype=torch.float16)
        self.described[wanted] = embed_groups(
            siglip.NAME,
            WIDTH,
            [mixture.train[row].captions for row in wanted],
            [text for group in largest.train for text in group.captions],
        )
        nearest = self._nearest(groups)
        self.lenders = np.arange(len(mixture.train))
        self.lenders[groups] = nearest[
            np.arange(len(groups)), random.integers(nearest.shape[1], size=len(groups))
        ]

    def imagine(self, real: Features) -> Imagined:
        """`real` holds the features of `photos`."""
        gram, products = torch.zeros(WIDTH, WIDTH), torch.zeros(())
        # Each source about its own mean, since its style of writing is not in its photos.
        for source in self.sources:
            rows = source[real.readable[source]]
            described = self.described[rows].float()
            centred = described - described.mean(0)
            gram += centred.T @ centred
            for start in range(0, len(rows), 256):
                cells, whole = _parts(real.stored(rows[start : start + 256]).float())
                summary = torch.cat([cells.mean(1, keepdim=True), whole], 1)
                products = products + torch.einsum("nw,npc->wpc", centred[start : start + 256], summary)
        gram += (RIDGE * gram.diag().mean()).clamp(min=1e-6) * torch.eye(WIDTH)
        slopes = STRETCH * torch.linalg.solve(gram, products.flatten(1)).view_as(products)
        return Imagined(real, self.lenders, self.described, slopes)

    def _nearest(self, groups: np.ndarray) -> np.ndarray:
        centre = self.described[self.photos].float().mean(0)

        def directions(rows: np.ndarray) -> Tensor:
            return functional.normalize(self.described[rows] - centre).to(
                hardware.device(), hardware.fast_dtype()
            )

        photos, most = directions(self.photos).T, min(NEAREST, len(self.photos))
        chunks = (directions(groups[start : start + 1024]) for start in range(0, len(groups), 1024))
        return self.photos[
            torch.cat([(chunk @ photos).float().topk(most).indices for chunk in chunks]).cpu().numpy()
        ]


def _lenders(mixture: Mixture, part: Part) -> np.ndarray:
    captioned = np.array([row for row in part.rows if mixture.train[row].captions], np.int64)
    return np.sort(
        np.random.default_rng(0).permutation(captioned)[: math.ceil(MOST_PHOTOS * min(part.weight, 1))]
    )


def _parts(features: Tensor) -> tuple[Tensor, Tensor]:
    """Views of the grid's cells, and of what follows them."""
    cells = math.isqrt(features.shape[1]) ** 2
    return features[:, :cells], features[:, cells:]
