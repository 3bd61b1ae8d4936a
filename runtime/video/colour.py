"""YUV, wide-gamut and HDR video to sRGB, which is what the models are trained on.

FFmpeg's scaler can do this too, but spends seconds on its tables for each picture size.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import ImageFilter


class Matrix(NamedTuple):
    name: str  # FFmpeg's
    red: float  # the weights in luma
    blue: float


BT601, BT709 = Matrix("smpte170m", 0.299, 0.114), Matrix("bt709", 0.2126, 0.0722)
BT2020 = Matrix("bt2020nc", 0.2627, 0.0593)
FCC, SMPTE240 = Matrix("fcc", 0.30, 0.11), Matrix("smpte240m", 0.212, 0.087)
# The codes are those of ITU-T H.273.
MATRICES = {1: BT709, 4: FCC, 5: BT601, 6: BT601, 7: SMPTE240, 9: BT2020, 10: BT2020}
PQ, HLG = 16, 18
SRGB = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))  # the chromaticities of red, green and blue
P3 = ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))
WIDE_GAMUTS = {9: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)), 11: P3, 12: P3}
D65 = (0.3127, 0.329)
PAPER_WHITE = 203.0  # cd/m² in HDR video, by ITU-R BT.2408
KNEE = 0.6  # of paper white; brighter light is compressed into what is left of the range
LATTICE = 33


@cache
def from_yuv(matrix: Matrix, full_range: bool) -> np.ndarray:
    """The affine map from 8-bit Y, U and V to R, G and B: `[3, 4]`."""
    luma = np.array([matrix.red, 1 - matrix.red - matrix.blue, matrix.blue])
    to_yuv = np.array(
        [luma, ([0, 0, 1] - luma) / (2 - 2 * matrix.blue), ([1, 0, 0] - luma) / (2 - 2 * matrix.red)]
    )
    black, spans = (0, [255, 255, 255]) if full_range else (16, [219, 224, 224])
    linear = np.linalg.inv(to_yuv) * 255 / spans
    return np.column_stack([linear, -linear @ [black, 128, 128]]).astype(np.float32)


@cache
def to_srgb(primaries: int, transfer: int) -> ImageFilter.Color3DLUT | None:
    """The table for video with these tags, or None if it is shown as it is."""
    hdr = transfer in (PQ, HLG)
    if not hdr and primaries not in WIDE_GAMUTS:
        return None
    signal = np.indices((LATTICE,) * 3).reshape(3, -1).T[:, ::-1] / (LATTICE - 1)  # red changes fastest
    gamut = np.linalg.solve(_to_xyz(SRGB), _to_xyz(WIDE_GAMUTS.get(primaries, SRGB)))
    light = (_light(signal, transfer) @ gamut.T).clip(0)
    if hdr:  # one gain for the three colours keeps the hue
        peak = light.max(axis=1, keepdims=True).clip(KNEE)
        light *= (1 - (1 - KNEE) ** 2 / (peak + 1 - 2 * KNEE)) / peak
    encoded = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(LATTICE, encoded.clip(0, 1).astype(np.float32))


def _light(signal: np.ndarray, transfer: int) -> np.ndarray:
    """Linear `[colours, 3]`, where white is 1. PQ and HLG are as in ITU-R BT.2100."""
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        share = ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
        return share * 10_000 / PAPER_WHITE
    if transfer == HLG:  # on a display of 1,000 cd/m²
        highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, highlights)
        return scene * (scene @ [[0.2627], [0.678], [0.0593]]) ** 0.2 * 1000 / PAPER_WHITE
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _to_xyz(gamut: tuple[tuple[float, float], ...]) -> np.ndarray:
    columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*gamut, D65)]).T
    return columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3])
