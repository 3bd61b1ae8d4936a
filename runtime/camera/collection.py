"""Keeps frames to learn from: clean ones, each unlike all that the folder already holds."""

import io
import itertools
import logging
import math
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from runtime.camera.observation import Observation
from runtime.camera.watch import Step
from runtime.errors import EdgecapError, ImageError
from runtime.images import has_image_suffix, prepare
from runtime.video import timestamp

log = logging.getLogger("edgecap")

SIDE = 32  # of the thumbnails that are compared
CHANGED_LEVELS = 24  # a cell has changed when a colour moves by more than this, at equal exposure
LEAST_CHANGE = 0.02  # of the cells, for the first frames; a clock or noise changes fewer
MOST_CHANGE = 0.25  # for the last, so that a busy first hour does not use up the limit
SHORTEST_GAP = 0.25  # seconds between two frames that are considered


class Collection:
    """Adds JPEGs to `folder` until it holds `limit` photos. Nothing there is replaced or deleted.

    The names of a video file's frames start with `prefix`; a live source's are the time of day.
    """

    def __init__(self, folder: Path, limit: int, prefix: str) -> None:
        if folder.exists() and not folder.is_dir():
            raise EdgecapError(f"{folder} is a file; --save-frames needs a folder")
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise EdgecapError(f"cannot save frames in {folder}, because it is read-only")
        self._folder, self._limit, self._prefix = folder, limit, prefix[:50]
        photos = [path for path in folder.iterdir() if has_image_suffix(path.name) and path.name[0] != "."]
        self._count = self._before = len(photos)
        self._kept = np.empty((0, 3, SIDE * SIDE), np.int16)
        self._considered = -math.inf
        if self._has_room():
            self._kept = np.concatenate([self._kept, *map(_read_thumbnail, photos)])

    def update(self, step: Step) -> None:
        seen = step.reported
        if not seen or seen.state not in ("ok", "unsure") or self._count >= self._limit:
            return
        if seen.time - self._considered < SHORTEST_GAP:
            return
        self._considered = seen.time
        thumbnail = _thumbnail(seen.picture.rgb((4 * SIDE, 4 * SIDE)))
        changes = (np.abs(self._kept - thumbnail) > CHANGED_LEVELS).any(axis=1).mean(axis=1)  # [kept]
        needed = LEAST_CHANGE + (MOST_CHANGE - LEAST_CHANGE) * (self._count / self._limit) ** 2
        if (changes >= needed).all():
            self._save(seen)
            self._kept, self._count = np.concatenate([self._kept, thumbnail]), self._count + 1
            self._has_room()

    def close(self) -> None:
        log.info("%s: %d new frames, %d in all", self._folder, self._count - self._before, self._count)

    def _has_room(self) -> bool:
        if self._count >= self._limit:
            log.warning(
                "%s holds %d photos, so no more are saved; --save-limit allows more",
                self._folder,
                self._count,
            )
        return self._count < self._limit

    def _save(self, seen: Observation) -> None:
        jpeg = io.BytesIO()
        Image.fromarray(seen.image).save(jpeg, "JPEG", quality=92)
        if seen.clock:
            stem = f"{seen.clock:%Y%m%d-%H%M%S.%f}"[:-3]
        else:
            stem = f"{self._prefix}-{timestamp(seen.time).replace(':', '')}"
        for number in itertools.count(1):
            path = self._folder / (f"{stem}_{number}.jpg" if number > 1 else f"{stem}.jpg")
            with suppress(FileExistsError):
                file = path.open("xb")
                break
        try:
            with file:
                file.write(jpeg.getvalue())
        except OSError as error:
            path.unlink()
            raise EdgecapError(f"cannot save {path}: {error.strerror}") from error


def _read_thumbnail(path: Path) -> np.ndarray:
    with suppress(ImageError):  # a damaged photo is like no frame
        if path.is_file():
            return _thumbnail(prepare(path, 4 * SIDE))
    return np.empty((0, 3, SIDE * SIDE), np.int16)


def _thumbnail(rgb: np.ndarray) -> np.ndarray:
    """`[1, 3, cells]` at one exposure, so that a passing cloud makes no new picture."""
    cells = np.asarray(Image.fromarray(rgb).reduce(4), np.float32).reshape(1, -1, 3).transpose(0, 2, 1)
    return np.ascontiguousarray(cells * (128 / max(float(np.median(cells.mean(axis=1))), 48)), np.int16)
