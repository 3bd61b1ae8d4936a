"""One caption a line: Flickr's token files, the Keras tutorials' descriptions, and sidecars."""

import re
from collections.abc import Iterable
from pathlib import Path

from runtime.images import SUFFIXES
from train.datasets.annotations import Annotations, Record, gather, lines_of, read_lines

TOKEN_LINE = re.compile(r"([^\t,;|]+?)#\d+(?:\s+(.*))?")
SUFFIX = "|".join(re.escape(suffix) for suffix in sorted(SUFFIXES))
DESCRIPTION_LINE = re.compile(rf"([^\t]+?(?:{SUFFIX})|\S+)(?:\s+(.*))?", re.IGNORECASE)
MARKERS = re.compile(r"^(?:startseq|<start>) | (?:endseq|<end>)$")


def read_tokens(path: Path, text: str) -> Annotations | None:
    """Read `text` if most lines are `name#number caption`."""
    lines = lines_of(text)
    matches = [TOKEN_LINE.fullmatch(line) for line in lines]
    if 2 * sum(match is not None and _is_one_name(match[1]) for match in matches) <= len(lines):
        return None
    # A line without its number is still a name and a caption.
    parsed = (match or DESCRIPTION_LINE.fullmatch(line) for match, line in zip(matches, lines, strict=True))
    format = "flickr8k" if "8k" in path.name.lower() else "flickr30k"
    return gather(format, path, (Record(match[1], (match[2] or "",)) for match in parsed if match))


def _is_one_name(name: str) -> bool:
    """`007 a player in #9 shirt` is a description, not a name with a number."""
    match = DESCRIPTION_LINE.fullmatch(name)
    return match is not None and match[2] is None


def read_descriptions(path: Path, text: str) -> Annotations:
    """Each line is an image's name, usually without its extension, then a space and a caption."""
    matches = (DESCRIPTION_LINE.fullmatch(line.strip()) for line in text.split("\n"))
    records = (Record(match[1], (MARKERS.sub("", match[2] or ""),)) for match in matches if match)
    return gather("descriptions", path, records)


def read_sidecars(folder: Path, files: Iterable[Path]) -> Annotations:
    """`a.txt` and `a.jpg.txt` hold the captions of `a.jpg`."""
    records = (
        Record(file.relative_to(folder).with_suffix("").as_posix(), tuple(read_lines(file))) for file in files
    )
    return gather("sidecars", folder, records)
