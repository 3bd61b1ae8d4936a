"""Sharing a backend among threads: each batch borrows a lane, with buffers of its own."""

import logging
import threading
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from runtime.backends.interface import Backend, OutOfMemory
from runtime.beams import Trace
from runtime.decode import Decoding
from runtime.gate import GATE
from runtime.options import Search

log = logging.getLogger("edgecap")


class Lanes:
    def __init__(self, backend: Backend, search: Search) -> None:
        self.backend, self.search, self.largest = backend, search, backend.largest_batch
        self._idle: defaultdict[int, list[Decoding]] = defaultdict(list)
        self._running, self._making = threading.Semaphore(backend.lanes), threading.Lock()

    def run(
        self, images: Sequence[np.ndarray], attention: bool = False
    ) -> list[tuple[Sequence[Trace], float]]:
        results: list[tuple[Sequence[Trace], float]] = []
        while part := images[len(results) : len(results) + self.largest]:
            capacity = self.backend.bucket(len(part))
            try:
                results += self._run(part, capacity, attention)
            except OutOfMemory as error:
                if capacity == 1:
                    raise error.fatal() from error
                self.largest = capacity // 2
                self._idle.clear()
                log.warning("The GPU's memory ran out; going on with batches of %d", self.largest)
        return results

    def _run(
        self, images: Sequence[np.ndarray], capacity: int, attention: bool
    ) -> list[tuple[Sequence[Trace], float]]:
        with GATE, self._running:
            with self._making:
                idle = self._idle[capacity]
                decoding = idle.pop() if idle else Decoding(self.backend, capacity, self.search)
            results = decoding.run(images, attention)
            idle.append(decoding)  # not after a failure, which may have left it in any state
            return results
