"""Reads a source on its own thread, so that no stalled camera can hold up the loop or Ctrl-C."""

import logging
import threading
import time
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from runtime.camera.device import Device, Source, SourceDown
from runtime.video import ArrayPicture, Frame
from runtime.video.reader import DEFAULT_FPS

log = logging.getLogger("edgecap")

FIRST_RETRY = 0.25  # seconds; doubles after each failure
LAST_RETRY = 8.0


@dataclass(frozen=True)
class Arrival:
    """A frame or, with a `cause`, the start of an outage; the frame is then the last one before it."""

    frame: Frame
    at: float  # time.perf_counter()
    cause: str | None = None


class Feed:
    """Holds a live source's newest frame, or the next `batch` frames of a file, which waits until they are taken.

    With `every`, only one frame in so many seconds is fetched. With `wait`, a live source may be down at the start.
    """

    def __init__(self, source: Source, every: float = 0.0, wait: bool = False, batch: int = 1) -> None:
        self.live = source.path is None  # a URL or a pipeline may yet turn out to be a recording
        self.fps = DEFAULT_FPS
        self.duration: float | None = None
        self._source, self._every, self._wait, self._batch = source, every, wait, batch
        self._lost = False
        self._last: Frame | None = None
        self._began = 0.0
        self._arrivals: list[Arrival] = []  # when live, at most a frame, an outage and a frame
        self._error: Exception | None = None
        self._ended = False
        self._closing = threading.Event()
        self._turn = threading.Condition()
        self._thread = threading.Thread(target=self._run, name="edgecap-feed", daemon=True)
        self._thread.start()

    def take(self, timeout: float) -> list[Arrival]:
        """What came in time: one arrival, or up to `batch` of a file's. Raises `EOFError` after a file's last frame."""
        with self._turn:
            self._turn.wait_for(lambda: self._ready() or self._ended, timeout)
            if self._ended and not self._arrivals:
                raise self._error or EOFError
            taken = self._arrivals[: 1 if self.live else self._batch]
            del self._arrivals[: len(taken)]
            self._turn.notify_all()
        # A file's frames were decoded ahead, and their wait is nobody's lag.
        return taken if self.live else [replace(arrival, at=time.perf_counter()) for arrival in taken]

    def _ready(self) -> bool:
        return len(self._arrivals) >= (1 if self.live else self._batch)

    def close(self) -> None:
        """Release the source. A stalled one is left to its timeout, and released then."""
        if self._closing.is_set():
            return
        self._closing.set()
        with self._turn:
            self._turn.notify_all()
        self._thread.join(1.0)

    def _run(self) -> None:
        try:
            self._reconnect_until_closed()
        except Exception as error:  # raised again by take(), on the caller's thread
            self._error = error
        finally:
            with self._turn:
                self._ended = True
                self._turn.notify_all()

    def _reconnect_until_closed(self) -> None:
        pause, reported = FIRST_RETRY, None
        while not self._closing.is_set():
            before, began = self._count, time.perf_counter()
            try:
                with closing(self._source.open(self._closing)) as device:
                    self._read(device)
                cause = "the frames stopped" if self._count > before else self._source.why_silent
            except SourceDown as error:
                cause = str(error)
            if self._closing.is_set() or (self._last and not self.live):
                return
            if not self._last and not (self._wait and self.live):
                raise SourceDown(f"cannot read {self._source.name}: {cause}")
            if self._count > before and time.perf_counter() - began > 1.0:
                pause = FIRST_RETRY  # not for a source that drops as soon as it connects
            if cause != reported or not self._lost:
                log.warning("%s: %s. Trying again", self._source.name, cause)
            if not self._lost:
                self._report_outage(cause)
            self._lost, reported = True, cause
            self._closing.wait(pause)
            pause = min(2 * pause, LAST_RETRY)

    @property
    def _count(self) -> int:
        """The frames so far. Keeping an earlier connection's last frame would keep its decoder's memory."""
        return self._last.index + 1 if self._last else 0

    def _read(self, device: Device) -> None:
        if self._last and not device.live:  # its playlist is now a recording of what was seen
            raise SourceDown("the broadcast has ended")
        self.live, self.fps, self.duration = device.live, device.fps, None if device.live else device.duration
        earlier = self._count
        for frame in device.frames(self._every):
            now = time.perf_counter()
            if self.live:
                self._began = self._began or now
                frame = Frame(earlier + frame.index, now - self._began, frame.picture)
            if self._lost:
                self._lost = False
                log.info("%s: connected", self._source.name)
            with self._turn:
                self._turn.wait_for(lambda: self.live or not self._ready() or self._closing.is_set())
                if self._closing.is_set():
                    return
                if self.live and self._arrivals and not self._arrivals[-1].cause:
                    self._arrivals.pop()
                self._arrivals.append(Arrival(frame, now))
                self._last = frame
                if self._ready():
                    self._turn.notify_all()

    def _report_outage(self, cause: str) -> None:
        now = time.perf_counter()
        if self._last:
            frame = replace(self._last, time=now - self._began)
        else:
            frame = Frame(0, 0.0, ArrayPicture(np.zeros((360, 640, 3), np.uint8)))
        with self._turn:
            if any(arrival.cause for arrival in self._arrivals):  # a reader this slow sees the two as one
                self._arrivals.clear()
            self._arrivals.append(Arrival(frame, now, cause))
            self._turn.notify_all()
