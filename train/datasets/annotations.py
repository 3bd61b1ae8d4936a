"""What a reader gives: the captions of one file, not yet matched to images."""

import ast
import json
import logging
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from runtime.errors import EdgecapError

log = logging.getLogger("edgecap")

MAX_CAPTION = 5000  # characters
QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# As JSON, Python and NumPy print one; NumPy puts no commas.
PRINTED_LIST = re.compile(rf"\[\s*(?:(?:{QUOTED})\s*(?:,\s*)?)*\]|\((?:(?:{QUOTED}),\s*)+(?:{QUOTED})?\)")
LIKE_A_LIST = re.compile(r"""\[\s*['"].*(?:\]|\.\.\.)""", re.DOTALL)
HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


class NotAnnotationsError(EdgecapError):
    """A file holds something else, as opposed to captions in a damaged layout."""


class Record(NamedTuple):
    """Captions for the image that a file calls `name`. An image may have several records."""

    name: str
    captions: tuple[str, ...]
    where: str  # the file, and the line or entry in it
    split: str | None = None
    id: int | str | None = None
    draft: str | None = None  # the field of that name that `edgecap caption` writes
    teacher: str | None = None
    sha256: str | None = None  # of the photo that the teacher saw


@dataclass(frozen=True)
class Annotations:
    format: str
    path: Path
    records: tuple[Record, ...]
    drafted: bool = False  # the file has the fields that `edgecap caption` writes


def gather(format: str, path: Path, records: Iterable[Record], drafted: bool = False) -> Annotations:
    """Make one record of each image's rows, in order of first mention, without blank captions."""
    merged: dict[tuple[object, ...], tuple[str, str, list[str]]] = {}
    for name, captions, where, *rest in records:
        name = name.strip()
        kept = merged.setdefault((name, *rest), (name, where, []))[2]
        kept.extend(_captions(captions, where))
        if kept and not name:
            raise EdgecapError(f"{where} has a caption but no image; name the image on every row")
    found = (Record(name, tuple(kept), where, *key[1:]) for key, (name, where, kept) in merged.items())  # type: ignore[arg-type]
    return Annotations(format, path, tuple(found), drafted)


def _captions(texts: Iterable[str], where: str) -> Iterator[str]:
    for text in filter(None, map(str.strip, texts)):
        if text[0] in "[(" and PRINTED_LIST.fullmatch(text):
            yield from _captions((_unquoted(item, where) for item in re.findall(QUOTED, text)), where)
        elif text[0] == "[" and LIKE_A_LIST.fullmatch(text):
            raise EdgecapError(f"{where} has a damaged list of captions; write one caption a row")
        elif len(text) > MAX_CAPTION:
            raise EdgecapError(
                f"{where} has a caption of {len(text)} characters, above the limit of {MAX_CAPTION}; shorten it"
            )
        elif text.isascii() or not HALF_A_CHARACTER.search(text):
            yield text
        elif re.search("[\udc80-\udcff]", text):
            raise EdgecapError(f"{where} is not UTF-8 text; save it as UTF-8")
        else:
            log.warning(f"{where}: half of a character, such as a cut emoji, is left out of its caption")
            yield from _captions([HALF_A_CHARACTER.sub("", text)], where)


def _unquoted(item: str, where: str) -> str:
    try:
        return str(json.loads(item, strict=False))
    except ValueError:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of unknown escapes, which stay as they are
                return str(ast.literal_eval(item))
        except (SyntaxError, ValueError) as error:
            raise EdgecapError(f"{where} has a damaged list of captions; write one caption a row") from error
