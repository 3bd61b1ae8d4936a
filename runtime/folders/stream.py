"""Records written to standard output or a pipe, which remembers nothing."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO

from runtime.cli import printable
from runtime.folders.formats import Format
from runtime.folders.output import Output
from runtime.folders.walk import Photo
from runtime.result import Result


class Stream(Output):
    def __init__(self, file: IO[bytes], form: Format, wanted: bool) -> None:
        self._file, self._form, self._wanted = file, form, wanted
        self._separator, self._on_screen = b"", file.isatty()

    def wants(self, photo: Photo) -> bool:
        return self._wanted

    def write(self, photo: Photo, result: Result) -> None:
        if record := self._form.record(photo, result):
            self._put(self._separator + record)
            self._separator = self._form.separator

    def _put(self, piece: bytes) -> None:
        if self._on_screen:  # CSV has no escapes, and a file of it must keep each name exactly
            piece = printable(piece.decode(errors="backslashreplace").replace("\r\n", "\n")).encode()
        self._file.write(piece)
        self._file.flush()


@contextmanager
def stream_output(file: IO[bytes], form: Format, photos: Iterable[Photo], wanted: bool) -> Iterator[Output]:
    """Unless `wanted`, it only shows the results that other outputs asked for."""
    form.survey(photo.location for photo in photos)
    file.write(form.header)
    try:
        yield Stream(file, form, wanted)
    finally:
        file.write(form.footer)
        file.flush()
