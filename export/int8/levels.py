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


def levels(name: str, limits: tuple[float, float]) -> Quantised:
    low, high = limits
    scale = max(high - low, 1e-8) / 255
    return Quantised(name, np.array(scale, np.float32), np.array(round(-low / scale), np.uint8))
