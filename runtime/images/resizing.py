"""An antialiased squash to a square: average 2 x 2 blocks while there is room, low-pass, then interpolate.

Every source pixel counts, as in Pillow's filters, but each step is one that OpenCV does with SIMD.
`cpp_bench/resize.cpp` gives the same pixels.
"""

import logging
import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from PIL import Image

log = logging.getLogger("edgecap")

# OpenCV wakes its thread pool for more output pixels than this. Callers have a thread per core already, and
# the pool's size is the whole program's to set.
_ONE_THREAD_PIXELS = 98_000
_HALVE_FROM = 2.5
# By the ratio that is left for interpolation. With it, each is close to an antialiased bicubic filter.
_NO_FILTER = np.array([0, 1, 0], np.float32)  # OpenCV is slower with one tap than with three
_LOW_PASS = (
    (2.125, np.array([1, 2, 1], np.float32) / 4),
    (1.75, np.array([-1, 4, 10, 4, -1], np.float32) / 16),
    (1.25, np.array([-3, 8, 22, 8, -3], np.float32) / 32),
    (0.0, _NO_FILTER),
)
_ROUND_UP = 1 / 2048  # ties would go up or to even, depending on the processor

Halving = tuple[int, int]  # the width and the height are divided by these, 1 or 2


@cache
def _opencv() -> Any:
    """Imported on first use, since prepared pixels and most commands' `--help` do not need it."""
    try:
        import cv2
    except ImportError as error:  # its wheel needs libGL, which servers often lack
        log.warning(
            "Resizing with Pillow, which is slower, because OpenCV does not load (%s). "
            "Without a display, install opencv-python-headless in place of opencv-python",
            error,
        )
        return None
    return cv2


def squash(pixels: np.ndarray, size: int) -> np.ndarray:
    """uint8 `[height, width]` or `[height, width, 3 or 4]`, with any strides, to `size` by `size`."""
    if pixels.shape[:2] == (size, size):
        return pixels
    if (cv2 := _opencv()) is None:
        image = Image.fromarray(pixels)
        return np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=2.0))
    # Views are resized as they lie in memory: copying a frame out of one takes ten times as long as this.
    if pixels.ndim == 3 and pixels.strides[2] == -1:
        small = squash(pixels[..., ::-1], size)
        return cv2.cvtColor(small, cv2.COLOR_BGR2RGB) if small.shape[2] == 3 else small[..., ::-1]
    if pixels.ndim == 3 and pixels.strides[2] != 1:
        return cv2.merge([squash(plane, size) for plane in pixels.transpose(2, 0, 1)])
    if (padded := _with_fourth_channel(pixels)) is not None:
        return cv2.cvtColor(squash(padded, size), cv2.COLOR_RGBA2RGB)
    pixels = halved(pixels, halvings(pixels.shape[1], pixels.shape[0], size))
    down, across = (next(k for ratio, k in _LOW_PASS if side >= ratio * size) for side in pixels.shape[:2])
    if down is not _NO_FILTER or across is not _NO_FILTER:
        pixels = cv2.sepFilter2D(pixels, -1, across, down, delta=_ROUND_UP, borderType=cv2.BORDER_REFLECT)
    return cv2.resize(pixels, (size, size), interpolation=cv2.INTER_LINEAR)


def halvings(width: int, height: int, size: int) -> list[Halving]:
    steps: list[Halving] = []
    while True:
        both = min(width, height) >= 2 * size
        across, down = (2 if both or side >= _HALVE_FROM * size else 1 for side in (width, height))
        if across == down == 1:
            return steps
        steps.append((across, down))
        width, height = width // across, height // down


def halved(pixels: np.ndarray, steps: Sequence[Halving]) -> np.ndarray:
    """Each step averages blocks of pixels, and leaves out an odd last row or column."""
    if not steps or (cv2 := _opencv()) is None:
        return pixels
    across, down = map(math.prod, zip(*steps, strict=True))
    height, width = pixels.shape[0] // down, pixels.shape[1] // across
    pixels = pixels[: height * down, : width * across]
    if pixels.strides[0] < 0:
        return halved(pixels[::-1], steps)[::-1]
    if pixels.strides[1] < 0:
        return halved(pixels[:, ::-1], steps)[:, ::-1]
    if pixels.strides[0] < pixels.strides[1]:
        return halved(pixels.swapaxes(0, 1), [(y, x) for x, y in steps]).swapaxes(0, 1)
    small = np.empty((height, width, *pixels.shape[2:]), np.uint8)
    rows = max(1, _ONE_THREAD_PIXELS * math.prod(steps[0]) // (width * across * down))
    for top in range(0, height, rows):  # a band goes through every step while it is in the cache
        band = pixels[top * down : (top + rows) * down]
        for x, y in steps:
            band = cv2.resize(band, (band.shape[1] // x, band.shape[0] // y))
        small[top : top + rows] = band
    return small


def _with_fourth_channel(pixels: np.ndarray) -> np.ndarray | None:
    """The four-channel frame that `frame[..., :3]` was cut from, as screen grabbers and some cameras give."""
    base = pixels.base
    if pixels.shape[2:] != (3,) or pixels.strides[1] != 4 or not isinstance(base, np.ndarray):
        return None
    last = pixels.ctypes.data + max(0, (len(pixels) - 1) * pixels.strides[0]) + 4 * pixels.shape[1]
    if not base.flags.c_contiguous or last > base.ctypes.data + base.nbytes:
        return None
    return as_strided(pixels, (*pixels.shape[:2], 4), writeable=False)
