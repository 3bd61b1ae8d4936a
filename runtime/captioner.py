"""Images in, captions out."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Literal, overload

import numpy as np
from PIL import Image

from runtime.backends import choose_backend
from runtime.errors import EdgecapError, ImageError
from runtime.images import Source, prepare, upright
from runtime.lanes import Lanes
from runtime.loading import load_bundle
from runtime.options import DEFAULT_BEAM
from runtime.result import Caption


class Captioner:
    """Captions images with an exported model. One instance may be called from any number of threads.

    `model` is a bundle's folder or name; without it, the shipped default is taken. An image is a path, the
    bytes of a file, a PIL image or an RGB uint8 array.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        backend: str = "auto",
        precision: str = "auto",
        beam: int = DEFAULT_BEAM,
        threads: int | None = None,
        direction: str = "combined",
    ) -> None:
        if threads is not None and threads < 1:
            raise EdgecapError(f"threads must be 1 or more, not {threads}")
        self.bundle = load_bundle(
            Path(model) if isinstance(model, os.PathLike) else model, backend, precision
        )
        search = self.bundle.search(beam, direction)
        search.decoders([decoder.reversed for decoder in self.bundle.decoders])
        chosen = choose_backend(self.bundle, backend, precision, beam, threads)
        self.backend, self.precision, self.threads = chosen.name, chosen.precision, chosen.threads
        self.size, self.has_attention = self.bundle.size, self.bundle.manifest.attention is not None
        digest = self.bundle.manifest.digest[:12]
        self.fingerprint = f"{self.bundle.name}-{digest}-{self.precision}-beam{beam}-{direction}"
        self._lanes, self._phrasing = Lanes(chosen, search), self.bundle.phrasing()

    def caption(self, image: Source, attention: bool = False) -> Caption:
        """With `attention`, the caption also tells where the model looked for each word."""
        if attention and not self.has_attention:
            raise EdgecapError(
                f"{self.bundle.name} has no attention to show; use a model such as edge or adaptive"
            )
        caption = self._phrasing.caption(*self._lanes.run([prepare(image, self.size)], attention)[0])
        if isinstance(caption, ImageError):
            raise caption
        return caption

    @overload
    def caption_many(
        self, images: Iterable[Source], batch: int | None = None, errors: Literal["raise"] = "raise"
    ) -> Iterator[Caption]: ...

    @overload
    def caption_many(
        self, images: Iterable[Source], batch: int | None = None, *, errors: Literal["return"]
    ) -> Iterator[Caption | ImageError]: ...

    def caption_many(
        self, images: Iterable[Source], batch: int | None = None, errors: str = "raise"
    ) -> Iterator[Caption | ImageError]:
        """Captions in order, read a few batches ahead on a thread per core.

        An image that fails raises `ImageError` at its turn or, with `errors="return"`, gives it in its place.
        """
        if errors not in ("raise", "return") or (batch is not None and batch < 1):
            raise EdgecapError('batch must be 1 or more, and errors "raise" or "return"')
        if (
            not isinstance(images, Iterable)
            or isinstance(images, str | bytes)
            or getattr(images, "ndim", 0) == 3
        ):
            raise EdgecapError("caption_many takes a list of images; for one image, call caption")
        return self._stream(iter(images), batch or self._lanes.backend.batch, errors == "raise")

    def _stream(self, images: Iterator[Source], batch: int, strict: bool) -> Iterator[Caption | ImageError]:
        pool = ThreadPoolExecutor(self.threads, "edgecap")
        pending: deque[Future[list[Caption | ImageError]]] = deque()
        try:
            while True:
                while len(pending) < 2 * self.threads and (
                    chunk := [_own(one) for one in islice(images, batch)]
                ):
                    pending.append(pool.submit(self._caption_batch, chunk))
                if not pending:
                    return
                for result in pending.popleft().result():
                    if strict and isinstance(result, ImageError):
                        raise result
                    yield result
        finally:
            pool.shutdown(cancel_futures=True)

    def _caption_batch(self, images: list[Source | ImageError]) -> list[Caption | ImageError]:
        prepared: list[np.ndarray | ImageError] = []
        for image in images:
            try:
                prepared.append(image if isinstance(image, ImageError) else prepare(image, self.size))
            except ImageError as error:
                prepared.append(error)
        results = iter(self._lanes.run([pixels for pixels in prepared if isinstance(pixels, np.ndarray)]))
        return [
            one if isinstance(one, ImageError) else self._phrasing.caption(*next(results)) for one in prepared
        ]


def _own(image: Source) -> Source | ImageError:
    """A video or TIFF reader may put its next frame into the same object before a worker has read this one."""
    if isinstance(image, Image.Image):
        try:
            return upright(image).copy()
        except ImageError as error:
            return error
    return image.copy() if isinstance(image, np.ndarray) else image
