"""What an image may be given as, and getting a file that can be searched from each."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import numpy as np
from PIL import Image

from runtime.errors import ImageError

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes] | Image.Image | np.ndarray

MAX_STREAM_BYTES = 256 << 20  # of a pipe, which has to be held whole
SMALL_FILE_BYTES = 64 << 20  # larger files are only read piece by piece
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


def has_image_suffix(name: str) -> bool:
    return os.path.splitext(name)[1].lower() in SUFFIXES


@contextmanager
def reported() -> Iterator[None]:
    """Turn any failure into an `ImageError`: decoders report damage with a dozen kinds of exception."""
    try:
        yield
    except ImageError:
        raise
    except Exception as error:
        cause = getattr(error, "strerror", None) or " ".join(str(error).split()) or type(error).__name__
        raise ImageError(f"cannot read the image: {cause}") from error


@contextmanager
def opened(source: Source) -> Iterator[IO[bytes] | Image.Image]:
    """A seekable file, or a PIL image that has none. A caller's file is left open."""
    with reported(), ExitStack() as stack:
        if isinstance(source, Image.Image):
            yield _unread_file(source) or source
            return
        file: IO[bytes]
        if isinstance(source, str | os.PathLike):
            file = stack.enter_context(open(source, "rb"))
        elif isinstance(source, bytes | bytearray | memoryview):
            file = io.BytesIO(source)
        elif isinstance(source, io.TextIOBase):
            raise ImageError('the file was opened as text; open it with "rb"')
        elif isinstance(source, np.ndarray) or not hasattr(source, "read"):
            kind = type(source).__name__
            raise ImageError(f"an image is a path, bytes, an open file, a PIL image or an array, not {kind}")
        else:
            file = source
        yield file if hasattr(file, "seekable") and file.seekable() else io.BytesIO(read_stream(file))


def _unread_file(image: Image.Image) -> IO[bytes] | None:
    """The file of an image fresh from `Image.open`. Loading the image would leave its owner holding every pixel."""
    fresh = image.format in (*FORMATS, "MPO") and getattr(image, "tile", None) and not image.tell()
    return getattr(image, "fp", None) if fresh else None


def read_stream(stream: IO[bytes]) -> bytes:
    whole = io.BytesIO()
    while block := stream.read(1 << 20):
        whole.write(block)
        if whole.tell() > MAX_STREAM_BYTES:
            raise ImageError(f"the stream is above the limit of {MAX_STREAM_BYTES >> 20} MiB; give a path")
    return whole.getvalue()


def small_content(file: IO[bytes]) -> bytes | None:
    """The whole of a seekable file, unless it is large."""
    file.seek(0, os.SEEK_END)
    length = file.tell()
    file.seek(0)
    return file.read(length) if length <= SMALL_FILE_BYTES else None
