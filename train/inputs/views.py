"""The ways in which training sees an image. A view is a number, and gives the same pixels every time."""

from pathlib import Path

import cv2
import numpy as np

from runtime.images import prepare

UPSIDE_DOWN = -1
CAMERA = 1 << 20  # added to a view: as a poor camera might have taken it


def is_mirrored(view: int) -> bool:
    return view > 0 and view % 2 == 1


def view_of(path: Path, size: int, view: int, key: bytes) -> np.ndarray:
    """View 0 is the image as captioning sees it, and 1 its mirror. Later ones are crops of those two.

    `key` names the image, and seeds what is random.
    """
    if view == UPSIDE_DOWN:
        return prepare(path, size)[::-1]
    random = np.random.default_rng([view, int.from_bytes(key, "little")])
    spare = 0 if view % CAMERA < 2 else int(size * random.uniform(0.05, 0.3))
    top, left = random.integers(0, spare + 1, 2)
    pixels = prepare(path, size + spare)[top : top + size, left : left + size]
    pixels = cv2.flip(pixels, 1) if is_mirrored(view) else pixels
    return spoil(pixels, random) if view >= CAMERA else pixels


def spoil(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each fault by its own chance, in the order in which a camera adds them. Two in five pictures get none."""
    for fault, chance in FAULTS:
        if random.random() < chance:
            pixels = fault(np.ascontiguousarray(pixels), random)
    return pixels


def _odd_angle(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    size = len(pixels)
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * size / 2
    turn = random.normal(0, 0.25)
    rotation = np.array([[np.cos(turn), -np.sin(turn)], [np.sin(turn), np.cos(turn)]])
    moved = corners @ rotation * random.uniform(0.7, 1.1) + random.normal(0, 0.07 * size, (4, 2))
    warp = cv2.getPerspectiveTransform(
        *((points + size / 2).astype(np.float32) for points in (corners, moved))
    )
    return cv2.warpPerspective(pixels, warp, (size, size), borderMode=cv2.BORDER_REPLICATE)


def _blur(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    if random.random() < 0.5:
        return cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.003, 0.009) * len(pixels))
    streak = int(random.uniform(0.015, 0.04) * len(pixels)) + 1
    return cv2.blur(pixels, (streak, 1) if random.random() < 0.7 else (1, streak))


def _infrared(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Grey, from an arbitrary mix of the colours: dyes and leaves do not keep their brightness."""
    return cv2.transform(pixels, np.tile(random.dirichlet([2, 2, 1]), (3, 1)))


def _poor_light(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    gain = random.uniform(0.25, 1.3) * random.uniform(0.88, 1.12, 3)
    levels = np.linspace(0, 1, 256)[:, None] ** random.uniform(0.7, 1.5) * gain + random.uniform(0, 0.08)
    return cv2.LUT(pixels, (255 * levels).clip(0, 255).astype(np.uint8)[None])


def _noise(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    grain = random.standard_normal((*pixels.shape[:2], 1), np.float32) * np.float32(random.uniform(3, 14))
    return (pixels + grain).clip(0, 255).astype(np.uint8)


def _compression(pixels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(12, 50))])
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


FAULTS = (
    (_odd_angle, 0.2),
    (_blur, 0.1),
    (_poor_light, 0.2),
    (_infrared, 0.07),
    (_noise, 0.1),
    (_compression, 0.12),
)
