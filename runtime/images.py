"""The one preparation of an image, for training and for captioning: upright, RGB, squashed to a square."""

import io
import os
import struct
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from runtime.errors import ImageError

Source = str | os.PathLike[str] | bytes | Image.Image | np.ndarray

MAX_PIXELS = 250_000_000  # above a phone's 200 megapixels
_TOO_LARGE = f"above the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"
# Pillow has one limit for the whole process. Its default is raised to ours; a program's own choice stays.
if Image.MAX_IMAGE_PIXELS == 2**30 // 12:
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS

# Only these decoders see a user's bytes: Pillow has others that start outside programs.
FORMATS = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png",),
    "GIF": (".gif",),
    "BMP": (".bmp",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "JPEG2000": (".jp2",),
    "HEIF": (".heic", ".heif", ".hif"),
    "AVIF": (".avif",),
}
SUFFIXES = frozenset(suffix for suffixes in FORMATS.values() for suffix in suffixes)

_HAS_AVIF = find_spec("PIL.AvifImagePlugin") is not None
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


def prepare(source: Source, size: int) -> np.ndarray:
    """Give uint8 `[size, size, 3]`, or raise `ImageError`."""
    if isinstance(source, np.ndarray) and source.dtype == np.uint8 and source.shape == (size, size, 3):
        return source
    image = upright(source, size)
    if image.size != (size, size):
        image = image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=2.0)
    return np.asarray(image)


def upright(source: Source, size: int | None = None) -> Image.Image:
    """Give the whole picture in RGB, the right way up, or raise `ImageError`.

    With `size`, a large file may be decoded at a fraction of its width and height, none below `size`.
    A PIL image that needs no change is returned itself.
    """
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    try:
        if isinstance(source, Image.Image):
            return _decode(source)
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            image = _identify(file)
            if size:
                image.draft("RGB", (size, size))
            return _decode(image)
    except ImageError:
        raise
    except Exception as error:  # decoders report damage with a dozen kinds of exception
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise ImageError(f"cannot read the image: {cause}") from error


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype != np.uint8 or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise ImageError(
            f"an array must be RGB uint8 [height, width, 3], not {pixels.dtype} {list(pixels.shape)}"
        )
    return Image.fromarray(pixels)


def _identify(file: IO[bytes]) -> Image.Image:
    """Read the header."""
    head = file.read(16)
    if not head:
        raise ImageError("the file is empty")
    heif = head[4:11] in _HEIF_BRANDS
    if heif:
        _register_heif()
    formats = [name for name in FORMATS if (name != "HEIF" or heif) and (name != "AVIF" or _HAS_AVIF)]
    try:
        image = Image.open(file, formats=formats)
    except UnidentifiedImageError as error:
        raise ImageError(f"not an image in a format that can be read here ({', '.join(FORMATS)})") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"the image is {_TOO_LARGE}") from error
    if image.width * image.height > MAX_PIXELS:
        raise ImageError(f"{image.width} x {image.height} pixels is {_TOO_LARGE}")
    return image


def _register_heif() -> None:
    try:
        from pillow_heif import register_heif_opener
    except ImportError as error:
        raise ImageError("HEIC photos need one more package: pip install pillow-heif") from error
    register_heif_opener()


def _decode(image: Image.Image) -> Image.Image:
    if not image.width or not image.height:
        raise ImageError("the image has no pixels")
    image.load()
    # Not `ImageOps.exif_transpose`: it copies upright images, and fails on tags that it cannot write back.
    turn = None
    with suppress(SyntaxError, ValueError, TypeError, struct.error):  # damaged metadata spoils no pixels
        turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    image = _rgb(image)
    if turn is not None:
        image = image.transpose(turn)
        image.info = {}  # or the orientation would be applied again
    return image


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        values = np.asarray(image)
        ranges = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)  # 32 bits declare no range
        white = next((top for top in ranges if values.max() <= top), values.max())
        image = Image.fromarray(
            (values.astype(np.float32) * (255 / white)).round().clip(0, 255).astype(np.uint8)
        )
    if image.has_transparency_data:
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", image.size, "white")
        image.paste(layer, mask=layer)
    return image if image.mode == "RGB" else image.convert("RGB")
