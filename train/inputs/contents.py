"""Naming things by what they hold, so that a copied or renamed photo is the same photo."""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path

from runtime.files import sha256

UNREADABLE = bytes(16)


def content_key(path: Path) -> bytes:
    """16 bytes of the file's SHA-256, or `UNREADABLE`."""
    try:
        status = os.stat(path)
        return _hashed(path, hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns)))
    except OSError:
        return UNREADABLE


@lru_cache(maxsize=1 << 18)
def _hashed(path: Path, stamp: int) -> bytes:
    return bytes.fromhex(sha256(path))[:16]


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:32]
