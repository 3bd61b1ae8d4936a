"""What a reader gives: the captions of one file, not yet matched to images."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from runtime.errors import EdgecapError


class NotAnnotationsError(EdgecapError):
    """A file holds something else, as opposed to captions in a damaged layout."""


@dataclass(frozen=True)
class Record:
    """Captions for the image that a file calls `name`. An image may have several records."""

    name: str
    captions: tuple[str, ...]
    split: str | None = None
    id: int | str | None = None


@dataclass(frozen=True)
class Annotations:
    format: str
    path: Path
    records: tuple[Record, ...]


def gather(format: str, path: Path, records: Iterable[Record]) -> Annotations:
    """Make one record of each image's rows, in order of first mention, without blank captions."""
    captions: dict[tuple[str, str | None, int | str | None], list[str]] = {}
    for record in records:
        kept = captions.setdefault((record.name.strip(), record.split, record.id), [])
        kept.extend(filter(None, map(str.strip, record.captions)))
    merged = (Record(name, tuple(texts), split, id) for (name, split, id), texts in captions.items())
    return Annotations(format, path, tuple(merged))


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise EdgecapError(f"{path} is not UTF-8 text (byte {error.start}); save it as UTF-8") from error


def read_lines(path: Path) -> list[str]:
    return lines_of(read_text(path))


def lines_of(text: str) -> list[str]:
    """The lines that are not blank. Unlike `splitlines`, only line ends end a line."""
    return list(filter(None, map(str.strip, text.split("\n"))))
