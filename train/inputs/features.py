"""An encoder's features, computed once for each image's content and read from disk a batch at a time."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from runtime.errors import ImageError
from runtime.files import cache_folder
from train import hardware
from train.inputs.contents import content_key, digest
from train.inputs.shards import Shards
from train.inputs.views import view_of
from train.models.encoders import Encoder

log = logging.getLogger("edgecap")
SHARD = 512  # images; a kill loses no more work than this


@dataclass(frozen=True)
class Features:
    """One view of some images, by their place in the list that `cached_features` was given."""

    shards: Shards
    keys: Sequence[bytes]
    readable: np.ndarray  # bool [images]; the others cannot be read
    device: torch.device

    def __getitem__(self, rows: np.ndarray) -> Tensor:
        return self.stored(rows).to(self.device).float()

    def stored(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(self.shards.read([self.keys[row] for row in rows]))

    def sample(self, most: int) -> Iterator[Tensor]:
        """A seeded choice of the readable images, a batch at a time."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.readable))[:most]
        return (self[part] for part in np.array_split(rows, len(rows) // 64 + 1))

    def discard(self) -> None:
        """Delete every view that this encoder has cached at this precision."""
        self.shards.discard()


class FeatureCache:
    """Unless `exact`, features are computed in 16 bits, or 8 where that is faster, and stored in 16."""

    def __init__(self, encoder: Encoder, exact: bool) -> None:
        config = encoder.config
        folder = cache_folder("features") / digest(
            [_weights_digest(encoder), config.size, config.grid, exact]
        )
        self.shards = Shards(folder, (encoder.regions, encoder.channels), "float32" if exact else "float16")
        self.encoder, self.exact, self._network = encoder, exact, encoder if exact else None

    def features(self, paths: Sequence[Path], view: int = 0, rows: Sequence[int] | None = None) -> Features:
        """Compute what is missing. With `rows`, the other images are left alone, and count as unreadable."""
        keys = [b""] * len(paths)
        for row in range(len(paths)) if rows is None else rows:
            keys[row] = content_key(paths[row]) + view.to_bytes(4, "little", signed=True)
        missing = {key: path for key, path in zip(keys, paths, strict=True) if key and key not in self.shards}
        causes = self._extract(missing, view) if missing else {}
        if causes and view == 0:
            key, cause = next(iter(causes.items()))
            count = sum(key in causes for key in keys)
            log.warning("Skipped %d unreadable image(s); the first is %s: %s", count, missing[key], cause)
        readable = np.array([key in self.shards for key in keys], bool)
        return Features(self.shards, keys, readable, self.encoder.mean.device)

    @torch.no_grad()
    def _extract(self, missing: dict[bytes, Path], view: int) -> dict[bytes, str]:
        """Gives why each image that failed did."""
        self.shards.check_room(len(missing))
        self._network = network = self._network or self.encoder.fastest()
        causes: dict[bytes, str] = {}
        done: list[bytes] = []
        values: list[np.ndarray] = []
        bar = tqdm(total=len(missing), desc="Features", unit="image", disable=None, leave=False, delay=2)
        with bar, hardware.mixed_precision(not self.exact), hardware.without_tf32():
            for keys, pixels in self._batches(missing, view, causes):
                features = network(torch.from_numpy(pixels).to(network.mean.device))
                done += keys
                values.append(features.float().cpu().numpy().astype(self.shards.dtype))
                bar.update(len(keys))
                if len(done) >= SHARD:
                    self.shards.add(done, np.concatenate(values))
                    done, values = [], []
        if done:
            self.shards.add(done, np.concatenate(values))
        return causes

    def _batches(
        self, missing: dict[bytes, Path], view: int, causes: dict[bytes, str]
    ) -> Iterator[tuple[list[bytes], np.ndarray]]:
        def load(key: bytes) -> tuple[bytes, np.ndarray | None]:
            try:
                return key, view_of(missing[key], self.encoder.config.size, view, key[:16])
            except ImageError as error:
                causes[key] = str(error)
                return key, None

        # A CPU is fastest while a batch's activations stay in its cache.
        keys, size = list(missing), 64 if self.encoder.mean.is_cuda else 4 * torch.get_num_threads()
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            ahead = pool.map(load, keys[:size])
            for start in range(size, len(keys) + size, size):
                ready, ahead = ahead, pool.map(load, keys[start : start + size])
                if loaded := {key: pixels for key, pixels in ready if pixels is not None}:
                    yield list(loaded), np.stack(list(loaded.values()))


def cached_features(encoder: Encoder, paths: Sequence[Path], view: int = 0, exact: bool = True) -> Features:
    return FeatureCache(encoder, exact).features(paths, view)


def weights_digest(module: torch.nn.Module) -> str:
    hashed = hashlib.sha256()
    for tensor in module.state_dict().values():
        hashed.update(tensor.cpu().numpy().tobytes())
    return hashed.hexdigest()


def _weights_digest(encoder: Encoder) -> str:
    return weights_digest(encoder) if encoder.config.tuned else encoder.config.sha256
