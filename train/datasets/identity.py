"""What makes two files the same photo: their pixels, whatever their names and tags."""

import hashlib
import os
import sqlite3
import time
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from runtime.errors import ImageError
from runtime.files import cache_folder
from runtime.images import upright
from train.datasets.example import Example

DIGITS = 16
SETTLED_NS = 2 * 10**9  # a younger file could change again within one tick of its file system's clock
SAVED_EVERY = 900  # older SQLite takes 999 values in a query
START_OF_SCAN, COMMENT, APPLICATION = 0xDA, 0xFE, range(0xE0, 0xF0)  # JPEG markers


class Digests(NamedTuple):
    file: str  # the SHA-256 of the bytes; empty if they cannot be read
    pixels: str


def identities(examples: Iterable[Example]) -> list[str]:
    """16 hex digits for each example. Copies share them, with any name and tags; re-encoded copies do not."""
    return [found.pixels for found in digests([example.path for example in examples])]


def digests(paths: Sequence[Path]) -> list[Digests]:
    """Each file is read once, and then remembered by its path, size and times."""
    found = []
    with tqdm(total=len(paths), desc="Identifying photos", disable=None, leave=False, delay=2) as bar:
        for start in range(0, len(paths), SAVED_EVERY):
            batch = paths[start : start + SAVED_EVERY]
            keys = [_key(path) for path in batch]
            known, new = _recall(keys), {}
            for path, key in zip(batch, keys, strict=True):
                found.append(known.get(key) or _read(path))
                if key and key not in known and found[-1].file:
                    new[key] = found[-1]
                bar.update()
            _remember(new)
    return found


def _read(path: Path) -> Digests:
    try:
        content = path.read_bytes()
    except OSError:
        return Digests("", hashlib.sha256(os.fsencode(path)).hexdigest()[:DIGITS])
    picture = _coded_jpeg(content) or _decoded(content) or content
    return Digests(hashlib.sha256(content).hexdigest(), hashlib.sha256(picture).hexdigest()[:DIGITS])


def _coded_jpeg(content: bytes) -> bytes | None:
    """A JPEG without metadata or trailer: far quicker than decoding, and the same under every decoder."""
    if not content.startswith(b"\xff\xd8"):
        return None
    segments, start = list[bytes](), 2
    while start + 4 <= len(content) and content[start] == 0xFF:
        marker, end = content[start + 1], start + 2 + int.from_bytes(content[start + 2 : start + 4], "big")
        if marker == START_OF_SCAN:
            stop = content.find(b"\xff\xd9", end)
            return b"".join([*sorted(segments), content[start : stop if stop > 0 else None]])
        if marker != COMMENT and marker not in APPLICATION:
            segments.append(content[start:end])
        start = end
    return None


def _decoded(content: bytes) -> bytes | None:
    try:
        image = upright(content)
    except ImageError:
        return None
    return b"%d %d " % image.size + image.tobytes()


def _key(path: Path) -> bytes:
    """Empty for a file that must not be remembered."""
    try:
        status = os.stat(path)
    except OSError:
        return b""
    if 0 <= time.time_ns() - status.st_ctime_ns < SETTLED_NS:
        return b""
    stamp = f"{os.path.abspath(path)} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return hashlib.sha256(os.fsencode(stamp)).digest()[:16]


def _cache() -> sqlite3.Connection:
    folder = cache_folder("digests")
    folder.mkdir(parents=True, exist_ok=True)
    cache = sqlite3.connect(folder / "photos.sqlite")
    cache.execute("PRAGMA synchronous = OFF")
    cache.execute("CREATE TABLE IF NOT EXISTS photos (key BLOB PRIMARY KEY, file, pixels) WITHOUT ROWID")
    return cache


def _recall(keys: Sequence[bytes]) -> dict[bytes, Digests]:
    if any(keys):
        with suppress(OSError, sqlite3.Error), closing(_cache()) as cache:  # no cache only costs time
            query = f"SELECT * FROM photos WHERE key IN ({','.join('?' * len(keys))})"
            return {key: Digests(file, pixels) for key, file, pixels in cache.execute(query, keys)}
    return {}


def _remember(new: dict[bytes, Digests]) -> None:
    if new:
        with suppress(OSError, sqlite3.Error), closing(_cache()) as cache, cache:
            cache.executemany("REPLACE INTO photos VALUES (?, ?, ?)", ((key, *new[key]) for key in new))
