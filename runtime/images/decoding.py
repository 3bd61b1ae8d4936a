"""From a path, bytes, an open file or a PIL image to pixels, with their orientation and colour profile."""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import IO, NamedTuple

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from runtime.errors import ImageError
from runtime.images.budget import BUDGET, decoding_bytes
from runtime.images.colour import differs_from_srgb, stretched
from runtime.images.repair import rebuilt

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | np.ndarray

MAX_PIXELS = 250_000_000  # above a phone's 200 megapixels
MAX_STREAM_BYTES = 256 << 20  # of a pipe, which has to be held whole
_WHOLE_FILE_BYTES = 64 << 20  # larger files are only read piece by piece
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
_PLUG_INS = ("HEIF", "AVIF")  # which not every Pillow has
_HEIF_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif", b"ftypmsf")


class Decoded(NamedTuple):
    pixels: Image.Image | np.ndarray  # as stored: an image in any mode, or RGB [height, width, 3]
    orientation: int  # EXIF's
    profile: bytes | None  # if it is for RGB, and not sRGB


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


@contextmanager
def decoded(source: Source, size: int | None) -> Iterator[Decoded]:
    """The picture, counted against the memory budget during the block. Any failure in it is an `ImageError`.

    With `size`, a large JPEG is decoded at a fraction of its width and height, none below `size`.
    """
    with _reported(), ExitStack() as held:
        if isinstance(source, Image.Image) and (file := unread_file(source)):
            source = file
        if isinstance(source, Image.Image):
            if not source.width or not source.height:
                raise ImageError("the image has no pixels")
            source.load()
            yield _described(source, source)
        else:
            yield _decode_or_repair(held.enter_context(_seekable(source)), size, held)


def unread_file(image: Image.Image) -> IO[bytes] | None:
    """The file of an image fresh from `Image.open`. Loading the image would leave its owner holding every pixel."""
    fresh = image.format in (*FORMATS, "MPO") and getattr(image, "tile", None) and not image.tell()
    return getattr(image, "fp", None) if fresh else None


def read_whole(file: IO[bytes]) -> bytes:
    """All that an open file holds, or `ImageError`."""
    with _reported():
        if _can_seek(file):
            file.seek(0)
        whole = io.BytesIO()
        while block := file.read(1 << 20):
            if whole.write(block) and whole.tell() > MAX_STREAM_BYTES:
                raise ImageError(
                    f"the stream is above the limit of {MAX_STREAM_BYTES >> 20} MiB; give a path"
                )
        return whole.getvalue()


@contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except ImageError:
        raise
    except UnidentifiedImageError as error:
        raise ImageError(f"not an image in a format that can be read here ({', '.join(FORMATS)})") from error
    except Image.DecompressionBombError as error:
        raise ImageError(f"the image is {_TOO_LARGE}") from error
    except Exception as error:  # decoders report damage with a dozen kinds of exception
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise ImageError(f"cannot read the image: {cause}") from error


def _can_seek(file: IO[bytes]) -> bool:
    if isinstance(file, io.TextIOBase):
        raise ImageError('the file was opened as text; open it with "rb"')
    return hasattr(file, "seekable") and file.seekable()


@contextmanager
def _seekable(source: Source) -> Iterator[IO[bytes]]:
    opened: AbstractContextManager[IO[bytes]]
    if isinstance(source, str | os.PathLike):
        opened = open(source, "rb")  # noqa: SIM115
    elif isinstance(source, bytes | bytearray | memoryview):
        opened = io.BytesIO(source)
    elif isinstance(source, Image.Image | np.ndarray) or not hasattr(source, "read"):
        raise ImageError(
            f"an image is a path, bytes, an open file, a PIL image or an array, not {type(source).__name__}"
        )
    else:
        opened = nullcontext(source)
    with opened as file:
        yield file if _can_seek(file) else io.BytesIO(read_whole(file))


def _decode_or_repair(file: IO[bytes], size: int | None, held: ExitStack) -> Decoded:
    try:
        return _decode(file, size, held)
    except (OSError, SyntaxError, ValueError):
        versions, fingerprints = rebuilt(_small_content(file)), set()
        with suppress(OSError, SyntaxError, ValueError):
            for version in versions[1:]:
                with ExitStack() as trial:
                    fingerprints.add(hash(_decode(io.BytesIO(version), size, trial, False).pixels.tobytes()))
            if versions:
                picture = _decode(io.BytesIO(versions[0]), size, held, False)
                if not fingerprints or fingerprints == {hash(picture.pixels.tobytes())}:
                    return picture
        raise


def _decode(file: IO[bytes], size: int | None, held: ExitStack, direct: bool = True) -> Decoded:
    """On success, the picture's share of the memory budget is left in `held`."""
    file.seek(0)
    head = file.read(32)
    image = _identify(file, head)
    stored = image.width * image.height
    if stored > MAX_PIXELS:
        raise ImageError(f"{image.width} x {image.height} pixels is {_TOO_LARGE}")
    if size:
        image.draft(None, (size, size))
    jpeg = direct and image.format in ("JPEG", "MPO") and image.mode == "RGB"
    content_bytes = min(file.seek(0, os.SEEK_END), _WHOLE_FILE_BYTES) if jpeg else 0
    with ExitStack() as attempt:
        attempt.enter_context(BUDGET.holding(decoding_bytes(image, stored) + content_bytes))
        pixels: Image.Image | np.ndarray | None = _plain_jpeg(file, image) if jpeg else None
        if pixels is None:
            image.load()
            pixels = stretched(image) if _is_deep_colour(image, head) else image
        held.push(attempt.pop_all())
    return _described(pixels, image)


def _identify(file: IO[bytes], head: bytes) -> Image.Image:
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
    return Image.open(file, formats=formats)


def _plain_jpeg(file: IO[bytes], image: Image.Image) -> np.ndarray | None:
    """Pillow's pixels, from the same libjpeg-turbo, but straight into an array. None if anything is irregular."""
    try:
        pixels = simplejpeg.decode_jpeg(_small_content(file), min_height=image.height, min_width=image.width)
    except ValueError:
        return None
    return pixels if pixels.shape[:2] == (image.height, image.width) else None


def _small_content(file: IO[bytes]) -> bytes:
    length = file.seek(0, os.SEEK_END)
    file.seek(0)
    return file.read(length) if length <= _WHOLE_FILE_BYTES else b""


def _is_deep_colour(image: Image.Image, head: bytes) -> bool:
    if image.mode != "RGB":
        return False
    if image.format == "TIFF":
        return image.getexif().get(ExifTags.Base.BitsPerSample) == (16, 16, 16)
    return image.format == "PNG" and head[24] == 16  # the header's bit depth


def _described(pixels: Image.Image | np.ndarray, image: Image.Image) -> Decoded:
    # Not `ImageOps.exif_transpose`: it copies upright images, and fails on tags that it cannot write back.
    orientation = 1
    with suppress(SyntaxError, ValueError, TypeError, struct.error):  # damaged metadata spoils no pixels
        orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    profile = image.info.get("icc_profile")
    return Decoded(pixels, orientation, profile if differs_from_srgb(profile) else None)
