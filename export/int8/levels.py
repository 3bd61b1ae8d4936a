"""How real numbers map to 256 levels."""

from typing import NamedTuple

import numpy as np


class Quantised(NamedTuple):
    name: str
    scale: np.ndarray
    zero: np.ndarray


def symmetric(
    weight: np.ndarray, axis: int | tuple[int, ...], floor: np.ndarray | float = 1e-12
) -> tuple[np.ndarray, np.ndarray]:
    scale = np.maximum(np.abs(weight).max(axis, keepdims=True) / 127, floor).astype(np.float32)
    return np.rint(weight / scale).astype(np.int8), scale


def balanced(exact: np.ndarray) -> np.ndarray:
    """Round so that the errors along the last axis cancel, by sending the nearest calls the other way.

    A filter's taps see nearly equal values, so it is the sum of their errors that counts.
    """
    rounded = np.rint(exact)
    short = np.rint((exact - rounded).sum(-1, keepdims=True))
    rank = (np.sign(short) * (rounded - exact)).argsort(-1).argsort(-1)
    return (rounded + np.sign(short) * (rank < np.abs(short))).clip(-127, 127).astype(np.int8)


def levels(name: str, limits: tuple[float, float]) -> Quantised:
    low, high = limits
    scale = max(high - low, 1e-8) / 255
    return Quantised(name, np.array(scale, np.float32), np.array(round(-low / scale), np.uint8))
