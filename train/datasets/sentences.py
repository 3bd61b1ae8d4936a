"""Sentences that come without photos, in groups that each describe one scene."""

import gzip
import json
import lzma
import zlib
from pathlib import Path

from runtime.errors import EdgecapError
from train.datasets.dataset import Dataset
from train.datasets.example import Example
from train.datasets.text import COMPRESSED, kind_of

SENTENCES = "sentences"  # the format of such a data set, and its kind as a source
LARGEST_GROUP = 8


def load_sentences(file: Path) -> Dataset:
    """An example for each group, whose path is the file's."""
    examples = (Example(number, file, tuple(group)) for number, group in enumerate(read_groups(file)))
    return Dataset(SENTENCES, file, tuple(examples))


def read_groups(file: Path) -> list[list[str]]:
    """A text file's lines, each alone, or the `captions` of each JSON line."""
    groups, records = [], kind_of(file.name) in (".jsonl", ".ndjson")
    if not records and kind_of(file.name) not in (".txt", ""):
        raise EdgecapError(
            f"{file} is not a file of sentences; give a .txt with a sentence a line, or a .jsonl with captions"
        )
    try:
        with COMPRESSED.get(file.suffix.lower(), open)(file, "rt", encoding="utf-8-sig") as lines:
            for number, line in enumerate(lines, 1):
                texts = _captions_in(line, f"{file}, line {number}") if records and line.strip() else [line]
                if group := [" ".join(text.split()) for text in texts if text.strip()]:
                    groups.append(group[:LARGEST_GROUP])
    except (UnicodeError, lzma.LZMAError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise EdgecapError(f"{file} is not UTF-8 text, or is cut short: {error}") from error
    if not groups:
        raise EdgecapError(f"{file} has no sentences")
    return groups


def _captions_in(line: str, place: str) -> list[str]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        record = None
    texts = record.get("captions") if isinstance(record, dict) else None
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise EdgecapError(f'{place}: expected a record such as {{"captions": ["A dog runs."]}}')
    return texts
