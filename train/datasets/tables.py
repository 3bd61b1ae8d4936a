"""Delimited text: a user's CSV, Kaggle's Flickr8k and Flickr30k, and what `runtime.caption` writes."""

import contextlib
import csv
import json
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from runtime.errors import EdgecapError
from runtime.images import has_image_suffix
from train.datasets.annotations import Annotations, NotAnnotationsError, Record, gather
from train.datasets.names import Columns, find_columns, split_of_value

log = logging.getLogger("edgecap")

DELIMITERS = ",;\t|"
HEAD_LINES = 30  # how far down a header is looked for
LABEL = re.compile(r"[\w.-]+", re.ASCII)  # a column of only these holds classes or numbers, not captions
FORMULA_GUARD = re.compile(r"^'(?=[=+\-@\t\r])")
FLICKR30K_HEADER = re.compile(r"image_name\s*\|\s*comment_number\s*\|\s*comment,*", re.IGNORECASE)
# In Kaggle's file, quotes after a bar and a space are plain text, and one row lacks the second bar.
FLICKR30K_ROW = re.compile(r"([^|]+)\|\s*\d+\s*\|?(.*)")


def read_table(path: Path, text: str) -> Annotations | None:
    """Read `text` if its first lines hold a known header, or rows that start with an image's file name."""
    lines = text.split("\n")
    head = [
        (number, delimiter, _cells(line, delimiter))
        for number, line in enumerate(lines[:HEAD_LINES])
        for delimiter in DELIMITERS
    ]
    for number, delimiter, header in head:
        if columns := find_columns(header):
            if FLICKR30K_HEADER.fullmatch(lines[number].strip()):
                return gather("flickr30k", path, _flickr30k_records(path, lines, number + 1))
            rows = (row for row in _rows(path, lines, number + 1, delimiter) if row[1] != header)
            return gather("csv", path, _records(path, lines, list(rows), delimiter, columns, len(header)))
    for number, delimiter, cells in head:
        below = [row for n, d, row in head if n >= number and d == delimiter and row]
        if _starts_with_image(cells) and 2 * sum(map(_starts_with_image, below)) >= len(below):
            body = list(_rows(path, lines, number, delimiter))
            if all(len(row) != 2 or LABEL.fullmatch(row[1]) for _, row in body):
                raise no_header(path)
            return gather("csv", path, _records(path, lines, body, delimiter, Columns(0, (1,)), 2))
    return None


def no_header(path: Path) -> NotAnnotationsError:
    return NotAnnotationsError(f"{path} has no known header; name two of its columns image and caption")


def _starts_with_image(row: list[str]) -> bool:
    return len(row) > 1 and has_image_suffix(row[0])


def _trimmed(row: list[str]) -> list[str]:
    cells = [cell.strip() for cell in row]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _cells(line: str, delimiter: str) -> list[str]:
    start = line[: csv.field_size_limit()].replace("\0", "")
    return _trimmed(next(csv.reader([start], delimiter=delimiter, skipinitialspace=True), []))


def _rows(path: Path, lines: Sequence[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, each with the number of its first line."""
    ended = (line.rstrip(" ") + "\n" for line in lines[start:])
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for row in reader:
            if cells := _trimmed(row):
                yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise EdgecapError(
            f"{path} line {number}: a quoted cell does not end properly ({error}); "
            "put quotes round the whole cell and double the quotes inside it"
        ) from error


def _records(
    path: Path,
    lines: Sequence[str],
    rows: Sequence[tuple[int, list[str]]],
    delimiter: str,
    columns: Columns,
    width: int,
) -> Iterator[Record]:
    rejoined = []
    for number, row in rows:
        if len(row) > width:
            line = lines[number - 1].strip().rstrip(delimiter)
            pieces = line.split(delimiter, width - 1)
            unquoted = line.count(delimiter) == len(row) - 1 and not pieces[-1].lstrip().startswith('"')
            if columns.captions != (width - 1,) or not unquoted:
                raise EdgecapError(
                    f"{path} line {number} has {len(row)} cells, not {width}; "
                    f"put quotes round a caption that holds {delimiter!r}"
                )
            row = [*row[: width - 1], pieces[-1]]
            rejoined.append(number)
        cells = [FORMULA_GUARD.sub("", cell) for cell in row] + [""] * (width - len(row))
        split = "" if columns.split is None else cells[columns.split]
        captions = tuple(caption for index in columns.captions for caption in _captions(cells[index]))
        yield Record(cells[columns.image], captions, split_of_value(split, f"{path} line {number}"))
    if rejoined:
        log.warning(
            f"{path}: an unquoted {delimiter!r} was read as part of the caption "
            f"in {len(rejoined)} rows, first on line {rejoined[0]}"
        )


def _captions(cell: str) -> list[str]:
    """Tables exported from Hugging Face keep an image's captions in one cell, as a JSON list."""
    if cell.startswith('["'):
        with contextlib.suppress(json.JSONDecodeError):
            items = json.loads(cell)
            if all(isinstance(item, str) for item in items):
                return list(items)
    return [cell]


def _flickr30k_records(path: Path, lines: Sequence[str], start: int) -> Iterator[Record]:
    for number, line in enumerate(lines[start:], start + 1):
        if match := FLICKR30K_ROW.match(line):
            cell = match[2].rstrip(",")
            yield Record(match[1], tuple(_cells(cell, "|")) if cell.startswith('"') else (cell,))
        elif line.strip("|, \t") and not FLICKR30K_HEADER.fullmatch(line.strip()):
            raise EdgecapError(f"{path} line {number} is not 'image| number| caption'; mend or remove it")
