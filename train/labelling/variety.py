"""Choosing the pictures that differ most, by farthest-point sampling of their thumbnails."""

import heapq
from collections.abc import Iterator
from itertools import islice

import numpy as np

SIDE = 16  # of a thumbnail
GROUP = 2048
EXACT = 4_000_000  # pictures x choices, up to which every picture is compared with every choice


def most_varied(thumbnails: np.ndarray, count: int) -> list[int]:
    """Up to `count` rows of `[pictures, values]`, each the farthest from those before it.

    A large job is first split into groups of look-alikes, and a choice is then compared with its own group
    alone, so that time grows with the pictures plus the choices, not with their product.
    """
    groups = _split(thumbnails, np.arange(len(thumbnails)), max(GROUP, EXACT // max(count, 1)))
    choices = heapq.merge(*(_farthest_first(thumbnails, rows) for rows in groups if len(rows)))
    return [row for _, row in islice(choices, count)]


def _split(thumbnails: np.ndarray, rows: np.ndarray, largest: int) -> list[np.ndarray]:
    if len(rows) <= largest:
        return [rows]
    sample = thumbnails[rows[:: len(rows) // 128 + 1]].astype(np.float32)
    axis = np.linalg.svd(sample - sample.mean(0), full_matrices=False)[2][0]
    halves = np.array_split(rows[np.argsort(thumbnails[rows] @ axis, kind="stable")], 2)
    return [group for half in halves for group in _split(thumbnails, half, largest)]


def _farthest_first(thumbnails: np.ndarray, rows: np.ndarray) -> Iterator[tuple[float, int]]:
    """Each row, after minus its squared distance from the earlier ones. The most typical comes first."""
    points = thumbnails[rows].astype(np.float32)
    points -= points.mean(0)
    norms = np.einsum("ij,ij->i", points, points)
    gaps, chosen = np.full(len(rows), np.inf, np.float32), int(norms.argmin())
    for _ in rows:
        yield -float(gaps[chosen]), int(rows[chosen])
        np.minimum(gaps, norms + norms[chosen] - 2 * (points @ points[chosen]), out=gaps)
        gaps[chosen] = -np.inf
        chosen = int(gaps.argmax())
