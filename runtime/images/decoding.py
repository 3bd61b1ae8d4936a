"""From a file or a PIL image to pixels, with their orientation and colour profile."""

import io
import struct
import traceback
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from runtime.errors import ImageError
from runtime.gate import GATE
from runtime.images.budget import BUDGET, decoding_bytes
from runtime.images.colour import differs_from_srgb, stretched
from runtime.images.repair import rebuilt
from runtime.images.sources import FORMATS, Source, opened, small_content

MAX_PIXELS = 250_000_000  # above a phone's 200 megapixels
_TOO_LARGE = f"above the limit of {MAX_PIXELS // 10**6} megapixels; scale it down"
# Pillow has one limit for the whole process. Its default is raised to ours; a program's own choice stays.
if Image.MAX_IMAGE_PIXELS == 2**30 // 12:
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS

_PLUG_INS = ("HEIF", "AVIF")  # which not every Pillow has
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")
_DAMAGE = (OSError, SyntaxError, ValueError)


class Decoded(NamedTuple):
    pixels: Image.Image | np.ndarray  # as stored: an image in any mode, or RGB [height, width, 3]
    orientation: int  # EXIF's
    profile: bytes | None  # if it is for RGB, and not sRGB


@contextmanager
def decoded(source: Source, size: int | None) -> Iterator[Decoded]:
    """The picture, counted against the memory budget during the block. Any failure in it is an `ImageError`.

    With `size`, a large JPEG is decoded at a fraction of its width and height, none below `size`.
    """
    with opened(source) as given, GATE, ExitStack() as held:
        if isinstance(given, Image.Image):
            if not given.width or not given.height:
                raise ImageError("the image has no pixels")
            given.load()
            yield _described(given, given)
            return
        try:
            picture = _decode(given, size, held)
        except _DAMAGE as error:
            traceback.clear_frames(error.__traceback__)  # they hold pixels that are no longer in the budget
            if (repaired := _repaired(given, size, held)) is not None:
                picture = repaired
            elif isinstance(error, UnidentifiedImageError):
                kinds = ", ".join(FORMATS)
                raise ImageError(f"not an image in a format that can be read here ({kinds})") from error
            else:
                raise
        yield picture


def identify(file: IO[bytes]) -> ImageFile.ImageFile:
    """Read a seekable file's header and metadata."""
    file.seek(0)
    head = file.read(16)
    if not head:
        raise ImageError("the file is empty")
    formats = [name for name in FORMATS if name not in _PLUG_INS]
    if head[4:11] in _HEIF_BRANDS:
        try:
            from pillow_heif import register_heif_opener
        except ImportError as error:
            raise ImageError("HEIC photos need one more package: pip install pillow-heif") from error
        register_heif_opener()
    if head[4:8] == b"ftyp":
        formats += [name for name in _PLUG_INS if name in Image.registered_extensions().values()]
    try:
        image = Image.open(file, formats=formats)
    except Image.DecompressionBombError as error:
        if Image.MAX_IMAGE_PIXELS != MAX_PIXELS:
            raise
        raise ImageError(f"the image is {_TOO_LARGE}") from error
    if image.width * image.height > MAX_PIXELS:
        raise ImageError(f"{image.width} x {image.height} pixels is {_TOO_LARGE}")
    return image


def _decode(file: IO[bytes], size: int | None, held: ExitStack) -> Decoded:
    """On success, the picture's share of the memory budget is left in `held`."""
    image = identify(file)
    stored = image.width * image.height
    if size:
        image.draft(None, (size, size))
    file.seek(0, io.SEEK_END)
    with ExitStack() as attempt:
        attempt.enter_context(BUDGET.holding(decoding_bytes(image, stored, file.tell())))
        pixels: Image.Image | np.ndarray | None = _plain_jpeg(file, image)
        if pixels is None:
            image.load()
            pixels = stretched(image) if _is_deep_colour(file, image) else image
        held.push(attempt.pop_all())
    return _described(pixels, image)


def _repaired(file: IO[bytes], size: int | None, held: ExitStack) -> Decoded | None:
    versions = rebuilt(small_content(file) or b"")
    with suppress(*_DAMAGE):
        if len(versions) == 1 or len({_checksum(version, size) for version in versions}) == 1:
            return _decode(io.BytesIO(versions[0]), size, held)
    return None


def _checksum(content: bytes, size: int | None) -> int:
    with ExitStack() as held:
        pixels = _decode(io.BytesIO(content), size, held).pixels
        return zlib.crc32(np.asarray(pixels).data)


def _plain_jpeg(file: IO[bytes], image: Image.Image) -> np.ndarray | None:
    """Pillow's pixels, from the same libjpeg-turbo, but straight into an array. None if anything is irregular."""
    if image.format not in ("JPEG", "MPO") or image.mode != "RGB" or not (content := small_content(file)):
        return None
    try:
        pixels = simplejpeg.decode_jpeg(content, min_height=image.height, min_width=image.width)
    except ValueError:
        return None
    return pixels if pixels.shape[:2] == (image.height, image.width) else None


def _is_deep_colour(file: IO[bytes], image: Image.Image) -> bool:
    if image.mode == "RGB" and image.format == "PNG":
        file.seek(24)  # the header's bit depth
        return file.read(1) == bytes([16])
    is_tiff = image.mode == "RGB" and image.format == "TIFF"
    return is_tiff and image.getexif().get(ExifTags.Base.BitsPerSample) == (16, 16, 16)


def _described(pixels: Image.Image | np.ndarray, image: Image.Image) -> Decoded:
    # Not `ImageOps.exif_transpose`: it copies upright images, and fails on tags that it cannot write back.
    orientation = 1
    with suppress(SyntaxError, ValueError, TypeError, struct.error):  # damaged metadata spoils no pixels
        orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    profile = image.info.get("icc_profile")
    return Decoded(pixels, orientation, profile if differs_from_srgb(profile) else None)
