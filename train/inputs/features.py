"""A frozen encoder's features, computed once and memory-mapped, so that data sets of any size fit."""

import hashlib
import json
import logging
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from runtime.errors import EdgecapError, ImageError
from runtime.files import cache_folder, replacing
from runtime.images import prepare
from train import hardware
from train.models.encoders import Encoder

log = logging.getLogger("edgecap")
BATCH = 16
UPSIDE_DOWN = -1  # a view


@dataclass(frozen=True)
class Features:
    file: Path
    readable: np.ndarray  # bool [images]; the rows of the others are meaningless
    device: torch.device

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        # Mapped for one read at a time, so that the pages read do not pile up in this process.
        return torch.from_numpy(np.load(self.file, mmap_mode="r")[rows]).to(self.device).float()

    def sample(self, most: int) -> Iterator[Tensor]:
        """A seeded choice of the readable images, a batch at a time."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.readable))[:most]
        return (self[part] for part in np.array_split(rows, len(rows) // 64 + 1))

    def discard(self) -> None:
        self.file.with_suffix(".json").unlink(missing_ok=True)
        self.file.unlink(missing_ok=True)


@dataclass(frozen=True)
class LiveFeatures:
    """Features computed at each read, with gradients, for an encoder that is being trained."""

    encoder: Encoder
    paths: Sequence[Path]

    def read(self, rows: np.ndarray, views: Sequence[int]) -> Tensor:
        size = self.encoder.config.size
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            pixels = np.stack(
                list(pool.map(lambda row, view: view_of(self.paths[row], size, view, row), rows, views))
            )
        return self.encoder(torch.from_numpy(pixels).to(self.encoder.mean.device))


class CachedViews:
    """Cached features of several views of the same images."""

    def __init__(
        self, encoder: Encoder, paths: Sequence[Path], views: Sequence[int], exact: bool = False
    ) -> None:
        self.views = {view: cached_features(encoder, paths, view, exact) for view in views}
        self.readable = np.all([features.readable for features in self.views.values()], axis=0)

    def read(self, rows: np.ndarray, views: Sequence[int]) -> Tensor:
        wanted = np.asarray(views)
        parts = [self.views[view][rows[wanted == view]] for view in sorted(set(views))]
        return (
            parts[0] if len(parts) == 1 else torch.cat(parts)[np.argsort(np.argsort(wanted, kind="stable"))]
        )


def view_of(path: Path, size: int, view: int, row: int) -> np.ndarray:
    """View 0 is the image as captioning sees it, and 1 its mirror. Later ones are seeded crops of those two."""
    if view < 2:
        pixels = prepare(path, size)
    else:
        random = np.random.default_rng([view, row])
        spare = int(size * random.uniform(0.05, 0.3))
        top, left = random.integers(0, spare + 1, 2)
        pixels = prepare(path, size + spare)[top : top + size, left : left + size]
    return pixels[::-1] if view == UPSIDE_DOWN else pixels[:, ::-1] if view % 2 else pixels


def cached_features(encoder: Encoder, paths: Sequence[Path], view: int = 0, exact: bool = True) -> Features:
    """Features of one view of each image. Unless `exact`, they are computed and stored in 16 bits."""
    config = encoder.config
    weights = _weights_digest(encoder)
    key = [weights if config.tuned else config.name, config.size, config.grid, view, exact, paths]
    file = cache_folder("features") / f"{digest(key)}.npy"
    record = file.with_suffix(".json")
    stamp = digest([weights, [_stamp(path) for path in paths]])
    known = json.loads(record.read_bytes()) if record.exists() and file.exists() else {}
    if known.get("stamp") != stamp:
        record.unlink(missing_ok=True)
        known = {"stamp": stamp, "unreadable": _extract(encoder, paths, view, exact, file)}
        with replacing(record) as temporary:
            temporary.write_text(json.dumps(known))
    readable = np.ones(len(paths), bool)
    readable[[row for row, _ in known["unreadable"]]] = False
    if known["unreadable"] and view == 0:
        row, cause = known["unreadable"][0]
        log.warning(
            "Skipped %d unreadable image(s); the first is %s: %s", (~readable).sum(), paths[row], cause
        )
    return Features(file, readable, encoder.mean.device)


@torch.no_grad()
def _extract(
    encoder: Encoder, paths: Sequence[Path], view: int, exact: bool, file: Path
) -> list[tuple[int, str]]:
    unreadable: list[tuple[int, str]] = []
    dtype = np.dtype("float32" if exact else "float16")
    shape = (len(paths), encoder.regions, encoder.channels)
    file.parent.mkdir(parents=True, exist_ok=True)
    if (needed := math.prod(shape) * dtype.itemsize) > shutil.disk_usage(file.parent).free:
        raise EdgecapError(
            f"these features need {needed / 1e9:.1f} GB, which {file.parent} lacks; "
            "empty that folder, or set EDGECAP_CACHE to one on a larger disk"
        )
    bar = tqdm(total=len(paths), desc=f"Features, view {view}", unit="image", disable=None, leave=False)
    with bar, replacing(file) as temporary, temporary.open("wb") as out, hardware.mixed_precision(not exact):
        np.lib.format.write_array_header_1_0(
            out, {"descr": dtype.str, "fortran_order": False, "shape": shape}
        )
        for pixels in _batches(paths, encoder.config.size, view, unreadable):
            features = encoder(torch.from_numpy(pixels).to(encoder.mean.device))
            out.write(features.float().cpu().numpy().astype(dtype).tobytes())
            bar.update(len(pixels))
    return sorted(unreadable)


def _batches(
    paths: Sequence[Path], size: int, view: int, unreadable: list[tuple[int, str]]
) -> Iterator[np.ndarray]:
    def load(row: int) -> np.ndarray:
        try:
            return view_of(paths[row], size, view, row)
        except ImageError as error:
            unreadable.append((row, str(error)))
            return np.zeros((size, size, 3), np.uint8)

    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        ahead = pool.map(load, range(min(BATCH, len(paths))))
        for start in range(BATCH, len(paths) + BATCH, BATCH):
            ready, ahead = ahead, pool.map(load, range(start, min(start + BATCH, len(paths))))
            yield np.stack(list(ready))


def _weights_digest(encoder: Encoder) -> str:
    if not encoder.config.tuned:
        return encoder.config.sha256
    hashed = hashlib.sha256()
    for tensor in encoder.state_dict().values():
        hashed.update(tensor.cpu().numpy().tobytes())
    return hashed.hexdigest()


def _stamp(path: Path) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()[:32]
