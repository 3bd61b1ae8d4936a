"""The one preparation of an image, for training and for captioning: upright, sRGB, squashed to a square."""

import numpy as np
from PIL import Image

from runtime.errors import ImageError
from runtime.gate import GATE
from runtime.images.colour import flattener, from_profile
from runtime.images.decoding import MAX_PIXELS, Decoded, decoded
from runtime.images.resizing import halved, halvings, squash
from runtime.images.sources import FORMATS, SUFFIXES, Source, has_image_suffix

__all__ = ["FORMATS", "MAX_PIXELS", "SUFFIXES", "Source", "has_image_suffix", "prepare", "upright"]

_BAND_PIXELS = 1 << 20
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def prepare(source: Source, size: int) -> np.ndarray:
    """Give uint8 `[size, size, 3]`, or raise `ImageError`. An array that is already that is returned itself."""
    if isinstance(source, np.ndarray):
        if _checked(source).shape == (size, size, 3):
            return source
        with GATE:
            small = squash(source, size)
        if source.ndim == 2:
            return np.dstack([small] * 3)
        if source.shape[2] == 3 or small[..., 3].min() == 255:
            return np.ascontiguousarray(small[..., :3])
        source = Image.fromarray(source)
    with decoded(source, size) as picture:
        pixels = picture.pixels
        small = squash(pixels, size) if isinstance(pixels, np.ndarray) else _squash_image(pixels, size)
        if picture.profile is None and picture.orientation not in _TURNS:
            return small
        return np.asarray(_finished(Image.fromarray(small), picture))


def upright(source: Source, size: int | None = None) -> Image.Image:
    """Give the whole picture in sRGB, the right way up, or raise `ImageError`.

    With `size`, a large file may be decoded at a fraction of its width and height, none below `size`.
    A PIL image that needs no change is returned itself.
    """
    if isinstance(source, np.ndarray):
        source = Image.fromarray(_checked(source))
    with decoded(source, size) as picture:
        pixels = picture.pixels
        image = Image.fromarray(pixels) if isinstance(pixels, np.ndarray) else flattener(pixels)(pixels)
        return _finished(image, picture)


def _checked(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise ImageError(
            f"an array must be RGB uint8 [height, width, 3], not {pixels.dtype} {list(pixels.shape)}"
        )
    if not pixels.size:
        raise ImageError("the image has no pixels")
    return pixels


def _squash_image(image: Image.Image, size: int) -> np.ndarray:
    """Convert and halve a band of rows at a time, so that a large picture is never held twice."""
    flatten = flattener(image)
    if image.width * image.height <= _BAND_PIXELS:
        return squash(np.asarray(flatten(image)), size)
    steps = halvings(image.width, image.height, size)[:2]
    rows = max(4, _BAND_PIXELS // image.width // 4 * 4)
    bands = []
    for top in range(0, image.height, rows):
        band = np.asarray(flatten(image.crop((0, top, image.width, min(top + rows, image.height)))))
        bands.append(halved(band, steps))
    return squash(np.concatenate(bands), size)


def _finished(image: Image.Image, picture: Decoded) -> Image.Image:
    """The steps that cost less after resizing than before."""
    result = from_profile(image, picture.profile)
    if picture.orientation in _TURNS:
        result = result.transpose(_TURNS[picture.orientation])
    if result is not image:
        result.info = {}  # or the orientation and the profile would be applied again
    return result
