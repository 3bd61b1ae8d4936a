"""Telling the captions that `edgecap caption` drafted from those that a person wrote or corrected.

A CSV, JSON lines or COCO record carries a `draft` field, a hash of its caption, which an edit leaves behind. A
record without one is looked up in its file's journal, and a sidecar in its folder's ledger.
"""

import csv
import hashlib
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from runtime.errors import EdgecapError
from runtime.folders.ledger import read_ledger
from runtime.images import has_image_suffix
from runtime.result import UNSURE_MARK

LEDGER = ".edgecap-sidecars"


def unmarked(caption: str) -> str:
    """Without the mark of an unsure caption, which a person may leave in front of a correction."""
    return caption.strip().removeprefix(UNSURE_MARK)


def draft_hash(caption: str) -> str:
    """Blind to spacing and to CSV's guard against formulas. The letter keeps spreadsheets from seeing a number."""
    words = " ".join(unmarked(caption).removeprefix("'").split())
    return "d" + hashlib.sha256(words.encode(errors="backslashreplace")).hexdigest()[:8]


def journal_of(file: Path) -> Path:
    real = file.resolve()
    return real.with_name(f".{real.name}.journal")


class Drafts:
    """Answers "is this caption for this photo still the one we wrote?", reading each ledger and journal once."""

    def __init__(self) -> None:
        self._ledgers: dict[Path, set[tuple[str, str]]] = {}
        self._journals: dict[Path, set[tuple[str, str]]] = {}

    def in_sidecar(self, sidecar: Path, caption: str) -> bool:
        """`caption` is a line of the file `sidecar`."""
        folder = sidecar.parent
        if folder not in self._ledgers:
            self._ledgers[folder] = {
                (_stem(one.name), draft_hash(one.text)) for one in read_ledger(folder / LEDGER)
            }
        drafted = self._ledgers[folder]
        return bool(drafted) and (_stem(sidecar.name), draft_hash(caption)) in drafted

    def in_record(self, file: Path, photo: Path, caption: str, draft: str | None = None) -> bool:
        """`draft` is the record's field of that name, or None if it has none. Emptying it accepts the caption."""
        if draft is not None:
            return draft.strip() == draft_hash(caption)
        if file not in self._journals:
            self._journals[file] = _journalled(journal_of(file))
        drafted = self._journals[file]
        return bool(drafted) and (photo.name, draft_hash(caption)) in drafted


def _stem(sidecar: str) -> str:
    """The same for `a.txt` and `a.jpg.txt`, since one may be renamed to the other."""
    name = os.path.splitext(sidecar)[0]
    return os.path.splitext(name)[0] if has_image_suffix(name) else name


def _journalled(path: Path) -> set[tuple[str, str]]:
    if not path.is_file():
        return set()
    query = "SELECT location, format, record FROM records, job WHERE NOT failed"
    try:
        with closing(sqlite3.connect(path, timeout=1.0)) as journal:
            return {
                (os.path.basename(os.fsdecode(location)), draft_hash(_caption(form, record)))
                for location, form, record in journal.execute(query)
            }
    except sqlite3.Error as error:
        raise EdgecapError(
            f"cannot tell drafts from corrections by {path} ({error}); let the run that writes it end, or "
            "delete it to accept every caption"
        ) from error


def _caption(form: str, record: bytes) -> str:
    line = record.decode(errors="surrogateescape")
    if form == "text":
        return line.partition("\t")[2]
    return next(csv.reader([line]))[1] if form == "csv" else json.loads(line)["caption"]
