"""One caption a line: Flickr's token files, the Keras tutorials' descriptions, and sidecars."""

import re
from collections.abc import Iterable
from pathlib import Path

from runtime.errors import EdgecapError
from runtime.images import SUFFIXES
from train.datasets.annotations import Annotations, Record, gather
from train.datasets.text import numbered_lines, read_lines

TOKEN_LINE = re.compile(r'"?([^\t,;|]+?)#\d+"?(?:[\s,;|]\s*(.*))?')
SUFFIX = "|".join(re.escape(suffix) for suffix in sorted(SUFFIXES))
DESCRIPTION_LINE = re.compile(rf"([^\t]+?(?:{SUFFIX})|\S+)(?:\s+(.*))?", re.IGNORECASE)
MARKERS = re.compile(r"^(?:startseq|<start>) | (?:endseq|<end>)$")
QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"')


def read_tokens(path: Path, text: str) -> Annotations | None:
    """Read `text` if most lines are `name#number caption`."""
    lines = list(numbered_lines(text))
    matches = [TOKEN_LINE.fullmatch(line) for _, line in lines]
    if 2 * sum(match is not None and _is_one_name(match[1]) for match in matches) <= len(lines):
        return None
    # A line without its number is still a name and a caption.
    records = (
        _record(path, number, match or DESCRIPTION_LINE.fullmatch(line))
        for match, (number, line) in zip(matches, lines, strict=True)
    )
    return gather("flickr8k" if "8k" in path.name.lower() else "flickr30k", path, records)


def _is_one_name(name: str) -> bool:
    """`007 a player in #9 shirt` is a description, not a name with a number."""
    match = DESCRIPTION_LINE.fullmatch(name)
    return match is not None and match[2] is None


def read_descriptions(path: Path, text: str) -> Annotations:
    """Each line is an image's name, usually without its extension, then a space and a caption."""
    records = (_record(path, n, DESCRIPTION_LINE.fullmatch(line)) for n, line in numbered_lines(text))
    return gather("descriptions", path, records)


def _record(path: Path, number: int, match: re.Match[str] | None) -> Record:
    assert match, "DESCRIPTION_LINE fits any line that is not blank"
    where, caption = f"{path} line {number}", match[2] or ""
    # A spreadsheet saves a caption that holds quotes or its separator in quotes.
    if quoted := QUOTED_CELL.fullmatch(caption):
        caption = quoted[1].replace('""', '"')
    elif "\t" in caption or _has_another_cell(match):
        raise EdgecapError(f"{where} has more than a name and a caption; remove the other columns")
    return Record(match[1], (MARKERS.sub("", caption),), where)


def _has_another_cell(match: re.Match[str]) -> bool:
    """After `name#0,` a comma with no space behind it is another separator."""
    separator = match.string[match.end(1) : match.start(2)].strip()[-1:] if match[2] else ""
    return separator in (",", ";", "|") and bool(re.search(rf"[{separator}](?! )", match[2]))


def read_sidecars(folder: Path, files: Iterable[Path]) -> Annotations:
    """`a.txt` and `a.jpg.txt` hold the captions of `a.jpg`. Each record's `where` is its sidecar."""
    records = (
        Record(file.relative_to(folder).with_suffix("").as_posix(), tuple(read_lines(file)), str(file))
        for file in files
    )
    return gather("sidecars", folder, records)
