"""Concurrent requests' images, captioned in batches on a thread per core."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from queue import Empty, SimpleQueue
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
    """A free thread takes whatever is waiting, so a lone request never waits for company.

    `on_batch` is told each batch's size. Use the batcher from one event loop.
    """

    def __init__(self, captioner: Captioner, on_batch: Callable[[int], None]) -> None:
        self._captioner, self._on_batch = captioner, on_batch
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._threads = [
            threading.Thread(target=self._work, name="edgecap-batch") for _ in range(captioner.threads)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Finish what is waiting, and end the threads."""
        self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    async def caption(self, images: Sequence[bytes]) -> list[Outcome]:
        loop = asyncio.get_running_loop()
        jobs = [_Job(image, loop.create_future()) for image in images]
        for job in jobs:
            self._jobs.put(job)
        return [await job.outcome for job in jobs]

    def _work(self) -> None:
        while self._run_batch():
            pass

    def _run_batch(self) -> bool:
        """Give whether to go on. As a function of its own, it holds no image while the thread is idle."""
        taken = [self._jobs.get()]
        with suppress(Empty):
            while len(taken) < BATCH:
                taken.append(self._jobs.get_nowait())
        if jobs := [job for job in taken if job]:
            self._on_batch(len(jobs))
            outcomes = self._caption([job.image for job in jobs])
            for outcome in outcomes:
                if isinstance(outcome, ImageError):  # its frames would hold the batch until a full collection
                    outcome.__traceback__ = outcome.__cause__ = outcome.__context__ = None
            with suppress(RuntimeError):  # a forced exit has closed the loop
                jobs[0].outcome.get_loop().call_soon_threadsafe(_settle, jobs, outcomes)
        if None in taken:
            self._jobs.put(None)  # for the next thread
        return None not in taken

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
