"""What the peers share: the fastest ordinary loading, and a single-threaded worker per core."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from export.compare.contenders import Entry, Setting
from runtime.result import Caption

Source = Path | np.ndarray
Result = TypeVar("Result")
TRIALS = 3  # of each loader, on the first image of a kind


def with_pillow(image: Source, size: int) -> np.ndarray:
    with Image.open(image) if isinstance(image, Path) else Image.fromarray(image) as opened:
        opened.draft("RGB", (size, size))
        rgb = opened if opened.mode == "RGB" else opened.convert("RGB")
        return np.asarray(rgb.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=2.0))


def with_opencv(image: Source, size: int) -> np.ndarray:
    import cv2

    if isinstance(image, np.ndarray):
        return cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA)
    reduced = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}
    with Image.open(image) as header:
        flag = next((reduced[by] for by in reduced if min(header.size) >= by * size), cv2.IMREAD_COLOR)
    if (decoded := cv2.imdecode(np.fromfile(image, np.uint8), flag)) is None:
        return with_pillow(image, size)  # a format that OpenCV lacks
    return cv2.cvtColor(with_opencv(decoded, size), cv2.COLOR_BGR2RGB)


class Peer(ABC):
    """One image gets every core. Of many, each core loads and captions batches of its own."""

    def __init__(self, entry: Entry, setting: Setting, size: int) -> None:
        self.entry, self.setting, self.size = entry, setting, size
        self._pool = ThreadPoolExecutor(setting.threads)
        self._loaders: dict[object, Callable[[Source, int], np.ndarray]] = {}
        self._warm: set[int] = set()

    @abstractmethod
    def caption_pixels(self, pixels: np.ndarray, alone: bool) -> list[Caption]:
        """With every core if `alone`; otherwise with one, while other threads do the same."""

    def caption(self, image: Source) -> Caption:
        return self.caption_pixels(self._load([image], 1), alone=True)[0]

    def caption_many(self, images: Iterable[Source], batch: int) -> Iterator[Caption]:
        remaining = iter(images)
        chunks = iter(lambda: list(islice(remaining, batch)), [])
        if self.entry.device != "cpu":  # the cores only load
            for count, pixels in self._ahead(lambda chunk: (len(chunk), self._load(chunk, batch)), chunks):
                yield from self.caption_pixels(pixels, alone=True)[:count]
            return

        def work(chunk: list[Source]) -> list[Caption]:
            return self.caption_pixels(self._load(chunk, batch), alone=False)[: len(chunk)]

        if batch not in self._warm:  # compiling for a new shape is not thread-safe
            yield from self._pool.submit(work, next(chunks)).result()
            self._warm.add(batch)
        for captions in self._ahead(work, chunks):
            yield from captions

    def _ahead(
        self, work: Callable[[list[Source]], Result], chunks: Iterable[list[Source]]
    ) -> Iterator[Result]:
        pending: deque[Future[Result]] = deque()
        for chunk in chunks:
            pending.append(self._pool.submit(work, chunk))
            if len(pending) > 2 * self.setting.threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)

    def _load(self, images: list[Source], batch: int) -> np.ndarray:
        """Padded to a whole batch, so that no engine meets another shape."""
        pixels = [self._prepared(image) for image in images]
        return np.stack(pixels + pixels[-1:] * (batch - len(pixels)))

    def _prepared(self, image: Source) -> np.ndarray:
        if isinstance(image, np.ndarray) and image.shape[:2] == (self.size, self.size):
            return image
        kind = image.parent if isinstance(image, Path) else image.shape
        if kind not in self._loaders:
            self._loaders[kind] = min((with_pillow, with_opencv), key=lambda load: self._seconds(load, image))
        return self._loaders[kind](image, self.size)

    def _seconds(self, load: Callable[[Source, int], np.ndarray], image: Source) -> float:
        moments = [time.perf_counter()]
        for _ in range(TRIALS):
            load(image, self.size)
            moments.append(time.perf_counter())
        return np.diff(moments).min()
