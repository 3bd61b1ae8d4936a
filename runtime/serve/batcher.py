"""Concurrent requests' images, captioned in batches on a thread per core."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import NamedTuple

from runtime.captioner import Captioner
from runtime.errors import ImageError
from runtime.result import Caption

BATCH = 16

Outcome = Caption | Exception


class _Job(NamedTuple):
    image: bytes
    outcome: "asyncio.Future[Outcome]"


class Batcher:
    """The free threads share whatever is waiting, so a lone request never waits for company.

    `on_batch` is told each batch's size. Use the batcher from one event loop.
    """

    def __init__(self, captioner: Captioner, on_batch: Callable[[int], None]) -> None:
        self._captioner, self._on_batch = captioner, on_batch
        self._lock = threading.Lock()
        self._jobs: deque[_Job] = deque()
        # A stack, so that lone requests stay on one thread, whose core has the model in its caches.
        self._asleep: list[SimpleQueue[None]] = []
        self._free = captioner.threads  # those with no batch, asleep or waking
        self._closing = False
        self._threads = [
            threading.Thread(target=self._work, name="edgecap-batch") for _ in range(captioner.threads)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Finish what is waiting, and end the threads."""
        with self._lock:
            self._closing = True
            self._wake(len(self._threads))
        for thread in self._threads:
            thread.join()

    async def caption(self, images: Sequence[bytes]) -> list[Outcome]:
        loop = asyncio.get_running_loop()
        jobs = [_Job(image, loop.create_future()) for image in images]
        with self._lock:
            self._jobs += jobs
            self._wake(len(jobs))
        return [await job.outcome for job in jobs]

    def _wake(self, count: int) -> None:
        for _ in range(min(count, len(self._asleep))):
            self._asleep.pop().put(None)

    def _work(self) -> None:
        alarm: SimpleQueue[None] = SimpleQueue()
        while jobs := self._take(alarm):
            self._run(jobs)
            del jobs  # an idle thread holds no image

    def _take(self, alarm: "SimpleQueue[None]") -> list[_Job]:
        """Wait for this thread's share of the jobs. There are none once the batcher is closed."""
        while True:
            with self._lock:
                if self._jobs or self._closing:
                    share = min(math.ceil(len(self._jobs) / self._free), BATCH)
                    self._free -= 1
                    return [self._jobs.popleft() for _ in range(share)]
                self._asleep.append(alarm)
            alarm.get()

    def _run(self, jobs: list[_Job]) -> None:
        self._on_batch(len(jobs))
        outcomes = self._caption([job.image for job in jobs])
        for outcome in outcomes:
            if isinstance(outcome, ImageError):  # its frames would hold the batch until a full collection
                outcome.__traceback__ = outcome.__cause__ = outcome.__context__ = None
        with self._lock:
            self._free += 1
        with suppress(RuntimeError):  # a forced exit has closed the loop
            jobs[0].outcome.get_loop().call_soon_threadsafe(_settle, jobs, outcomes)

    def _caption(self, images: list[bytes]) -> Sequence[Outcome]:
        try:
            if len(images) == 1:
                return [self._captioner.caption(images[0])]
            return list(self._captioner.caption_many(images, len(images), errors="return"))
        except Exception as error:
            if len(images) == 1:
                return [error]
        # One client's image must not fail another's request.
        return [self._caption([image])[0] for image in images]


def _settle(jobs: Sequence[_Job], outcomes: Sequence[Outcome]) -> None:
    for job, outcome in zip(jobs, outcomes, strict=True):
        if not job.outcome.cancelled():
            job.outcome.set_result(outcome)
