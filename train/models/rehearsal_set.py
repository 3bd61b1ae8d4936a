"""Compressed features of some training photos, kept in a checkpoint so that fine-tuning can rehearse them."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

BYTES = 2_000_000  # of codes; 640 photos for `edge`
MOST_PHOTOS = 2048
PARTS, CENTROIDS = 64, 256


@dataclass(frozen=True)
class RehearsalSet:
    """Product quantisation: a feature vector is cut into parts, and each is stored as its nearest centroid."""

    codes: Tensor  # uint8 [photos, regions, parts]
    centroids: Tensor  # fp16 [parts, CENTROIDS, channels / parts]

    @staticmethod
    def room(regions: int, channels: int) -> int:
        return min(BYTES // (regions * math.gcd(channels, PARTS)), MOST_PHOTOS)

    @classmethod
    def of(cls, features: Tensor) -> "RehearsalSet":
        """k-means, on a seeded sample of the vectors."""
        vectors, parts = features.flatten(0, 1).cpu(), math.gcd(features.shape[-1], PARTS)
        chosen = torch.randperm(len(vectors), generator=torch.Generator().manual_seed(0))[:8192]
        pieces = (
            vectors[chosen].unflatten(1, (parts, -1)).transpose(0, 1).contiguous()
        )  # [parts, vectors, size]
        centroids = pieces[:, torch.arange(CENTROIDS) % len(chosen)]
        for _ in range(6):
            nearest = _nearest(pieces, centroids).unsqueeze(-1).expand_as(pieces)
            centroids = centroids.scatter_reduce(1, nearest, pieces, "mean", include_self=False)
        empty = cls(torch.empty(0), centroids.half())
        return cls(torch.cat([empty.encode(part.cpu()) for part in features.split(64)]), empty.centroids)

    def to(self, device: torch.device) -> "RehearsalSet":
        return RehearsalSet(self.codes.to(device), self.centroids.to(device))

    def encode(self, features: Tensor) -> Tensor:
        pieces = features.flatten(0, 1).unflatten(1, (len(self.centroids), -1)).transpose(0, 1)
        return _nearest(pieces.float(), self.centroids.float()).T.unflatten(0, features.shape[:2]).byte()

    def decode(self, codes: Tensor) -> Tensor:
        offsets = CENTROIDS * torch.arange(len(self.centroids), device=codes.device)
        return functional.embedding(codes + offsets, self.centroids.flatten(0, 1)).flatten(2).float()


def _nearest(pieces: Tensor, centroids: Tensor) -> Tensor:
    with torch.autocast(pieces.device.type, enabled=False):
        return torch.stack(
            [
                torch.addmm(part.square().sum(1), vectors, part.T, alpha=-2).min(1).indices
                for vectors, part in zip(pieces, centroids, strict=True)
            ]
        )
