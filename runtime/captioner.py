"""Images in, captions out."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Literal, overload

import numpy as np
from PIL import Image

from runtime.backends import choose_backend
from runtime.errors import EdgecapError, ImageError, ModelError
from runtime.gate import GATE
from runtime.images import Source, prepare
from runtime.images.sources import opened, small_content
from runtime.lanes import Lanes
from runtime.loading import load_bundle
from runtime.options import DEFAULT_BEAM
from runtime.result import Caption, Result

READ_AHEAD_BYTES = 128 << 20  # of the encoded images that wait for a thread


class Captioner:
    """Captions images with an exported model. One instance may be called from any number of threads.

    An image is a path, the bytes of a file, an open binary file, a PIL image or an RGB uint8 array.

    Args:
        model: A bundle's folder or name. Without it, the shipped default is taken.
        backend: "cpu", "cuda" or "tensorrt". "auto" takes the fastest that works.
        precision: "int8", "fp16" or "fp32". "auto" takes the bundle's choice for the backend.
        beam: The beam width; 1 is greedy.
        threads: CPU threads. By default one per core, within a container's CPU quota.
        direction: Which decoder of a two-way model writes the caption: "forward", "backward" or "combined".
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
        with GATE:
            chosen = choose_backend(self.bundle, backend, precision, beam, threads)
        self.backend, self.precision, self.threads = chosen.name, chosen.precision, chosen.threads
        self.size, self.has_attention = self.bundle.size, self.bundle.manifest.attention is not None
        digest = self.bundle.manifest.digest[:12]
        self.fingerprint = f"{self.bundle.name}-{digest}-{self.precision}-beam{beam}-{direction}"
        self._lanes, self._postprocessor = Lanes(chosen, search), self.bundle.postprocessor()

    def caption(self, image: Source, attention: bool = False) -> Caption:
        """With `attention`, the caption also tells where the model looked for each word."""
        if attention and not self.has_attention:
            raise EdgecapError(
                f"{self.bundle.name} has no attention to show; use a model such as edge or adaptive"
            )
        caption = self._postprocessor.caption(*self._lanes.run([prepare(image, self.size)], attention)[0])
        if isinstance(caption, ModelError):
            raise caption
        return caption

    @overload
    def caption_many(
        self, images: Iterable[Source], batch: int | None = None, errors: Literal["raise"] = "raise"
    ) -> Iterator[Caption]: ...

    @overload
    def caption_many(
        self, images: Iterable[Source], batch: int | None = None, *, errors: Literal["return"]
    ) -> Iterator[Result]: ...

    def caption_many(
        self, images: Iterable[Source], batch: int | None = None, errors: str = "raise"
    ) -> Iterator[Result]:
        """Captions in order, read a few batches ahead on a thread per core.

        An image that cannot be read raises `ImageError` at its turn, and one that the model fails on raises
        `ModelError`. With `errors="return"`, the error is given in the caption's place.
        """
        if errors not in ("raise", "return") or (batch is not None and batch < 1):
            raise EdgecapError('batch must be 1 or more, and errors "raise" or "return"')
        if (
            not isinstance(images, Iterable)
            or isinstance(images, str | bytes | bytearray | memoryview)
            or hasattr(images, "read")
            or getattr(images, "ndim", 0) == 3
        ):
            raise EdgecapError("caption_many takes a list of images; for one image, call caption")
        return self._stream(images, batch or self._lanes.backend.batch, errors == "raise")

    def _stream(self, images: Iterable[Source], batch: int, strict: bool) -> Iterator[Result]:
        batches = self._batches(images, batch)
        one_batch = isinstance(images, list | tuple) and len(images) <= batch
        done = (self._caption_batch(one) for one in batches) if one_batch else self._on_threads(batches)
        with closing(done):
            for result in chain.from_iterable(done):
                if strict and not isinstance(result, Caption):
                    raise result
                yield result

    def _on_threads(
        self, batches: Iterable[list[Source | ImageError]]
    ) -> Generator[list[Result], None, None]:
        pool = ThreadPoolExecutor(self.threads, "edgecap")
        pending: deque[Callable[[], list[Result]]] = deque()
        try:
            for batch in batches:
                try:
                    pending.append(pool.submit(self._caption_batch, batch).result)
                except RuntimeError:  # Python starts no more work on threads once the main one has ended
                    pending.append(partial(self._caption_batch, batch))
                if len(pending) >= 2 * self.threads:
                    yield pending.popleft()()
            while pending:
                yield pending.popleft()()
        finally:
            pool.shutdown(cancel_futures=True)

    def _batches(self, images: Iterable[Source], size: int) -> Iterator[list[Source | ImageError]]:
        batch: list[Source | ImageError] = []
        held = 0
        for image in map(self._detached, images):
            batch.append(image)
            held += len(image) if isinstance(image, bytes) else 0
            if len(batch) == size or held * 2 * self.threads >= READ_AHEAD_BYTES:
                yield batch
                batch, held = [], 0
        if batch:
            yield batch

    def _detached(self, image: Source) -> Source | ImageError:
        """Something small to queue. The caller may close a file, or put its next frame into the same object."""
        if isinstance(image, str | os.PathLike | bytes):
            return image
        try:
            if isinstance(image, np.ndarray):
                return prepare(image, self.size).copy()
            with opened(image) as given:
                content = None if isinstance(given, Image.Image) else small_content(given)
                return prepare(given, self.size) if content is None else content
        except ImageError as error:
            return error

    def _caption_batch(self, images: list[Source | ImageError]) -> list[Result]:
        prepared: list[np.ndarray | ImageError] = []
        for image in images:
            try:
                prepared.append(image if isinstance(image, ImageError) else prepare(image, self.size))
            except ImageError as error:
                prepared.append(ImageError(*error.args))  # its traceback would hold the decoder's memory
        results = iter(self._lanes.run([pixels for pixels in prepared if isinstance(pixels, np.ndarray)]))
        return [
            one if isinstance(one, ImageError) else self._postprocessor.caption(*next(results))
            for one in prepared
        ]
