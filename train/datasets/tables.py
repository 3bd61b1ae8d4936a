"""Delimited text: a user's CSV, Kaggle's Flickr8k and Flickr30k, and what `edgecap caption` writes."""

import csv
import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from runtime.errors import EdgecapError
from runtime.images import has_image_suffix
from train.datasets.annotations import Annotations, NotAnnotationsError, Record, gather
from train.datasets.names import Columns, find_columns, split_of_value

log = logging.getLogger("edgecap")

DELIMITERS = ",;\t|"
HEAD_LINES = 30  # how far down a header is looked for
LABEL = re.compile(r"[\w.-]+", re.ASCII)  # a column of only these holds classes or numbers, not captions
NUMBER = re.compile(r"[\d.,#+-]*")
FORMULA_GUARD = re.compile(r"^'(?=[=+\-@\t\r])")
FLICKR30K_HEADER = re.compile(r"image_name\s*\|\s*comment_number\s*\|\s*comment,*", re.IGNORECASE)
# In Kaggle's file, quotes after a bar and a space are plain text, and one row lacks the second bar.
FLICKR30K_ROW = re.compile(r"([^|]+)\|\s*\d+\s*\|?(.*)")


@dataclass(frozen=True)
class Row:
    where: str
    line: str  # its first, as written
    cells: list[str]  # stripped, and without the empty ones at the end
    length: int  # with them


def read_table(path: Path, text: str) -> Annotations | None:
    """Read `text` if its first lines hold a known header, or rows that start with an image's file name."""
    lines = text.split("\n")
    head = list(first_rows(lines))
    for number, delimiter, header in head:
        if _starts_with_image(header):
            break  # the rows have begun
        if columns := find_columns(header):
            if FLICKR30K_HEADER.fullmatch(lines[number].strip()):
                return gather("flickr30k", path, _flickr30k_records(path, lines, number + 1))
            first, *rows = read_rows(path, lines, number, delimiter)
            rows = [row for row in rows if row.cells != header]
            return gather("csv", path, _records(rows, delimiter, columns, first), columns.drafted)
    for number, delimiter, cells in head:
        below = [row for n, d, row in head if n >= number and d == delimiter and row]
        if _starts_with_image(cells) and 2 * sum(map(_starts_with_image, below)) >= len(below):
            rows = list(read_rows(path, lines, number, delimiter))
            if all(len(row.cells) != 2 or LABEL.fullmatch(row.cells[1]) for row in rows):
                raise no_header(path)
            implied = Row("", "", ["image", "caption"], 2)
            return gather("csv", path, _records(rows, delimiter, Columns(0, (1,)), implied))
    return None


def no_header(path: Path) -> NotAnnotationsError:
    return NotAnnotationsError(f"{path} has no known header; name two of its columns image and caption")


def first_rows(lines: Sequence[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Where a header may be: each of the first lines' index, a delimiter, and the cells that it gives."""
    for number, line in enumerate(lines[:HEAD_LINES]):
        for delimiter in DELIMITERS:
            yield number, delimiter, _cells(line, delimiter)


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


def read_rows(path: Path, lines: Sequence[str], start: int, delimiter: str) -> Iterator[Row]:
    """The rows that are not empty, from the line of index `start`."""
    ended = (line.rstrip(" ") + "\n" for line in lines[start:])
    reader = csv.reader(ended, delimiter=delimiter, skipinitialspace=True, strict=True)
    number, file = start + 1, str(path)
    try:
        for row in reader:
            if cells := _trimmed(row):
                yield Row(f"{file} line {number}", lines[number - 1], cells, len(row))
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise _open_quote(f"{path} line {number}", str(error)) from error


def _open_quote(where: str, cause: str) -> EdgecapError:
    return EdgecapError(
        f"{where}: a quoted cell does not end properly ({cause}); "
        "put quotes round the whole cell and double the quotes inside it"
    )


def _records(rows: Sequence[Row], delimiter: str, columns: Columns, header: Row) -> Iterator[Record]:
    width, rejoined = len(header.cells), []
    columns = replace(columns, captions=_without_numbering(columns.captions, rows))
    # Some programs end every row with a delimiter. One row that is longer than the others has a cell too many.
    longest = max(header.length, min((row.length for row in rows), default=0) if len(rows) > 1 else 0)
    for row in rows:
        _refuse_swallowed_rows(row, delimiter, columns)
        cells = row.cells
        if (
            len(cells) > width
            and columns.captions == (width - 1,)
            and (whole := _rejoined(row, delimiter, width))
        ):
            cells = whole
            rejoined.append(row.where)
        elif len(cells) > width or (row.length > longest and min(columns.captions) < width - 1):
            raise EdgecapError(
                f"{row.where} has {max(len(cells), row.length if len(cells) <= width else 0)} cells, not {width}; "
                f"put quotes round a caption that holds {delimiter!r}, and name every column"
            )
        cells = [FORMULA_GUARD.sub("", cell) for cell in cells] + [""] * (width - len(cells))
        _refuse_cut_captions(row, cells, delimiter, columns)
        split = None if columns.split is None else split_of_value(cells[columns.split], row.where)
        draft = None if columns.draft is None else cells[columns.draft]
        teacher = None if columns.teacher is None else cells[columns.teacher] or None
        captions = tuple(cells[index] for index in columns.captions)
        yield Record(cells[columns.image], captions, row.where, split, draft=draft, teacher=teacher)
    if rejoined:
        log.warning(
            f"An unquoted {delimiter!r} was read as part of the caption in {len(rejoined)} rows, "
            f"such as {rejoined[0]}"
        )


def _without_numbering(captions: tuple[int, ...], rows: Sequence[Row]) -> tuple[int, ...]:
    """Of several columns called "caption", one that holds only numbers counts the captions."""
    worded = (i for i in captions if any(not NUMBER.fullmatch("".join(r.cells[i : i + 1])) for r in rows))
    return tuple(worded) or captions


def _rejoined(row: Row, delimiter: str, width: int) -> list[str] | None:
    """The cells, if the extra ones read as the rest of a sentence: each after a space, and with a word."""
    pieces = row.line.strip().rstrip(delimiter).split(delimiter)
    extra = pieces[width:]
    if len(pieces) != len(row.cells) or pieces[width - 1].lstrip().startswith('"') or delimiter in "\t|":
        return None
    if not all(piece.startswith(" ") and any(map(str.isalpha, piece)) for piece in extra):
        return None
    return [*row.cells[: width - 1], delimiter.join(pieces[width - 1 :])]


def _refuse_swallowed_rows(row: Row, delimiter: str, columns: Columns) -> None:
    """A stray quote runs on to the next one, and the rows between become lines of one cell."""
    named_whole = has_image_suffix("".join(row.cells[columns.image : columns.image + 1]))
    for cell in row.cells:
        for line in cell.split("\n") if "\n" in cell else ():
            pieces = [piece.strip(' "') for piece in line.split(delimiter)]
            bare_name = not named_whole and LABEL.fullmatch(
                "".join(pieces[columns.image : columns.image + 1])
            )
            if len(pieces) > 1 and (bare_name or any(map(has_image_suffix, pieces))):
                raise _open_quote(row.where, "it runs on into the next rows")


def _refuse_cut_captions(row: Row, cells: Sequence[str], delimiter: str, columns: Columns) -> None:
    """In `a.jpg,a dog, running` the space shows that the second comma is the caption's."""
    for index in columns.captions:
        rest = cells[index + 1] if index + 1 < len(cells) and index + 1 != columns.split else ""
        cut = f"{delimiter}{cells[index]}{delimiter} {rest}"
        if index and cells[index] and any(map(str.isalpha, rest)) and cut in row.line:
            raise EdgecapError(
                f"{row.where}: {rest!r:.40} is in another column than its caption; "
                f"put quotes round a caption that holds {delimiter!r}"
            )


def _flickr30k_records(path: Path, lines: Sequence[str], start: int) -> Iterator[Record]:
    for number, line in enumerate(lines[start:], start + 1):
        where = f"{path} line {number}"
        if match := FLICKR30K_ROW.match(line):
            cell = match[2].rstrip(",")
            yield Record(match[1], tuple(_cells(cell, "|")) if cell.startswith('"') else (cell,), where)
        elif line.strip("|, \t") and not FLICKR30K_HEADER.fullmatch(line.strip()):
            raise EdgecapError(f"{where} is not 'image| number| caption'; mend or remove it")
