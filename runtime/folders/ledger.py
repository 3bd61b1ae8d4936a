"""A hidden file in each folder that says which model wrote which words, beside which version of a photo."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Entry(NamedTuple):
    name: str  # a text sidecar's, or for XMP the photo's
    model: str  # the captioner's fingerprint
    text: str
    stamp: str | None = None  # the photo's


def read_ledger(path: Path) -> Iterator[Entry]:
    if path.is_file():
        with path.open("rb") as ledger:
            for line in ledger:
                try:
                    entry = Entry(*json.loads(line))
                except (ValueError, TypeError):  # cut short by a kill
                    continue
                if all(isinstance(field, str) for field in entry[:3]):
                    yield entry


def entries_by_name(path: Path) -> dict[str, list[Entry]]:
    """Each name's entries, the latest first."""
    entries: dict[str, list[Entry]] = {}
    for entry in read_ledger(path):
        entries.setdefault(entry.name, []).insert(0, entry)
    return entries


def append_entry(path: Path, entry: Entry) -> None:
    with path.open("ab") as ledger:
        ledger.write(
            b"\n" + json.dumps(entry).encode()
        )  # the line break first, to end one that was cut short
