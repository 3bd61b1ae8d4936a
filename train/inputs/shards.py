"""Arrays of one shape on disk, each under a key. Adding some never rewrites the others."""

import math
import shutil
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from runtime.errors import EdgecapError
from runtime.files import replacing

KEY = np.dtype("V20")


class Shards:
    """A shard is `NAME.rows`, the bare values, and `NAME.keys`, which is written last. Processes may share a folder."""

    def __init__(self, folder: Path, shape: tuple[int, ...], dtype: str) -> None:
        self.folder, self.shape, self.dtype = folder, shape, np.dtype(dtype)
        self.row_bytes = math.prod(shape) * self.dtype.itemsize
        self.places: dict[bytes, tuple[Path, int]] = {}
        self._known: set[Path] = set()
        self.refresh()

    def __contains__(self, key: bytes) -> bool:
        return key in self.places

    def refresh(self) -> None:
        """Take in the shards that have appeared. One that was cut short or deleted is passed over."""
        for file in sorted(set(self.folder.glob("*.keys")) - self._known):
            self._known.add(file)
            keys, rows = np.fromfile(file, KEY).tolist(), file.with_suffix(".rows")
            if rows.is_file() and rows.stat().st_size == len(keys) * self.row_bytes:
                self.places.update((key, (rows, row)) for row, key in enumerate(keys))

    def check_room(self, count: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        if (needed := count * self.row_bytes) > shutil.disk_usage(self.folder).free:
            raise EdgecapError(
                f"these features need {needed / 1e9:.1f} GB, which {self.folder.parent} lacks; "
                "empty that folder, or set EDGECAP_CACHE to one on a larger disk"
            )

    def add(self, keys: Sequence[bytes], values: np.ndarray) -> None:
        name = self.folder / uuid.uuid4().hex
        for suffix, content in ((".rows", values.astype(self.dtype).tobytes()), (".keys", b"".join(keys))):
            with replacing(name.with_suffix(suffix)) as temporary:
                temporary.write_bytes(content)
        self.refresh()

    def read(self, keys: Sequence[bytes]) -> np.ndarray:
        """Read, not mapped, so that the pages do not pile up in this process."""
        values = np.empty((len(keys), *self.shape), self.dtype)
        for value, key in zip(values, keys, strict=True):
            path, row = self.places[key]
            with path.open("rb", buffering=0) as file:
                file.seek(row * self.row_bytes)
                file.readinto(value.data)
        return values

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
