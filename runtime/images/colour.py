"""From any mode, depth and colour profile to 8-bit sRGB."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

_SAMPLE = (256, 256)
_STRAY_PERCENT = 0.5  # hot pixels, or a stamp, do not set a picture's range
_PROFILE_SPACES = {"RGB": b"RGB ", "L": b"GRAY", "CMYK": b"CMYK"}
_LIKE_SRGB = 2  # levels of difference that are not worth a conversion


def flattener(image: Image.Image) -> Callable[[Image.Image], Image.Image]:
    """A function that gives `image`, or a part of it, as 8-bit RGB over white.

    A grey or CMYK profile is applied here. An RGB one is left to `from_profile`, which can follow resizing.
    """
    profile = image.info.get("icc_profile")
    bounds = _value_range(image) if image.mode.startswith(("I", "F")) else None

    def flatten(part: Image.Image) -> Image.Image:
        if bounds:  # Pillow's own conversion clips these at 255
            values = (np.asarray(part, np.float32).clip(*bounds) - bounds[0]) * (
                255 / (bounds[1] - bounds[0])
            )
            part = Image.fromarray(np.nan_to_num(values).round().astype(np.uint8))
        if part.has_transparency_data:
            layer = part if part.mode == "RGBA" else part.convert("RGBA")
            part = Image.new("RGB", part.size, "white")
            part.paste(layer, mask=layer)
        if part.mode == "RGB":
            return part
        rgb = from_profile(part, profile)
        return rgb if rgb.mode == "RGB" else rgb.convert("RGB")

    return flatten


def _value_range(image: Image.Image) -> tuple[float, float]:
    """Black and white in a deep grey image, whose file does not say how many of its bits are in use."""
    values = np.asarray(image.resize(_SAMPLE, Image.Resampling.NEAREST), np.float64)
    values = values[np.isfinite(values)]
    if not values.size:
        return 0, 1
    low, high = map(float, np.percentile(values, [_STRAY_PERCENT, 100 - _STRAY_PERCENT]))
    if low < -0.1 * abs(high) and low < high:
        return low, high
    if image.mode == "F" and high <= 2:  # sharpening and highlights overshoot 1
        return 0, 1
    if not (values % 257).any() or not (values % 256).any():  # widened from 8 bits, however dark
        return 0, max(high, 65535)
    return 0, next((2**bits - 1 for bits in (8, 10, 12, 14, 16) if high < 2**bits), high)


def stretched(image: Image.Image) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, in which a sensor's 10 or 12 bits are nearly black."""
    sample = np.asarray(image.resize(_SAMPLE, Image.Resampling.NEAREST))
    high = np.percentile(sample, 100 - _STRAY_PERCENT)
    if not 0 < high < 16:
        return image
    gain = 64 if high < 4 else 16
    return image.point([min(255, level * gain + gain // 2) for level in range(256)] * 3)


def differs_from_srgb(profile: object, mode: str = "RGB") -> bool:
    return isinstance(profile, bytes) and _transform(profile, mode) is not None


def from_profile(image: Image.Image, profile: bytes | None) -> Image.Image:
    """The image in sRGB, or itself if the profile is absent, damaged, as good as sRGB or for another mode."""
    if not profile or not differs_from_srgb(profile, image.mode):
        return image
    converted = _transform(profile, image.mode).apply(image)
    converted.info = {}
    return converted


@lru_cache(16)
def _transform(profile: bytes, mode: str) -> Any:
    if profile[16:20] != _PROFILE_SPACES.get(mode):
        return None
    from PIL import ImageCms

    try:
        transform = ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            flags=ImageCms.Flags.NOCACHE,  # threads share the transform
        )
    except (OSError, ImageCms.PyCMSError):
        return None
    cube = Image.fromarray((51 * np.indices((6, 6, 6), np.uint8)).reshape(3, 1, -1).T).convert(mode)
    change = np.asarray(transform.apply(cube), int) - np.asarray(cube.convert("RGB"))
    return transform if np.abs(change).max() > _LIKE_SRGB else None
