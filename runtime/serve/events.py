"""A camera's changes and outages, and their delivery: in order, at least once, and never in a camera's way."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

from runtime.errors import EdgecapError
from runtime.serve.metrics import Metrics

log = logging.getLogger("edgecap")

MAX_WAITING = 10_000  # events for one receiver; past that the oldest are dropped
FIRST_RETRY, LAST_RETRY = 0.25, 30.0  # seconds; the pause doubles after each failure
FLUSH = 5.0  # seconds that waiting events get when the server stops


@dataclass(frozen=True)
class Event:
    camera: str  # its id
    name: str
    sequence: int  # counts this camera's events since the server started, from 1
    clock: str  # ISO 8601
    state: str
    caption: str
    confidence: float
    unsure: bool
    cause: str | None  # of an outage


class Undelivered(EdgecapError):
    """The receiver did not take the event, but may later."""


class Rejected(EdgecapError):
    """The receiver will never take this event."""


class Receiver(Protocol):
    name: str

    def open(self) -> None: ...

    def deliver(self, event: Event) -> None:
        """Return once the event has been acknowledged, or raise `Undelivered` or `Rejected`."""

    def close(self) -> None: ...


class Outbox:
    """One receiver's waiting events, and the thread that delivers them."""

    def __init__(self, receiver: Receiver, metrics: Metrics) -> None:
        self._receiver = receiver
        self._events: deque[Event] = deque(maxlen=MAX_WAITING)
        self._changed, self._closing = threading.Condition(), threading.Event()
        self._overflowed = False
        self._dropped = metrics.dropped.labels(receiver.name)
        metrics.waiting.labels(receiver.name).set_function(lambda: len(self._events))
        self._thread = threading.Thread(target=self._run, name="edgecap-outbox", daemon=True)

    def open(self) -> None:
        self._receiver.open()
        self._thread.start()

    def put(self, event: Event) -> None:
        with self._changed:
            if len(self._events) == self._events.maxlen:
                self._dropped.inc()
                if not self._overflowed:
                    log.warning("%s: too many events are waiting; dropping the oldest", self._receiver.name)
                self._overflowed = True
            self._events.append(event)
            self._changed.notify()

    def flush(self) -> None:
        """Make one last attempt at what is waiting."""
        with self._changed:
            self._closing.set()
            self._changed.notify()

    def close(self, deadline: float) -> None:
        self._thread.join(max(deadline - time.monotonic(), 0))
        if self._events:
            log.warning("%s: %d events were not delivered", self._receiver.name, len(self._events))
        self._receiver.close()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._events or self._closing.is_set())
                if not self._events:
                    return
                event = self._events[0]
            if not self._deliver(event):
                return
            with self._changed:
                if self._events[0] is event:  # unless newer ones have pushed it out
                    self._events.popleft()
                self._overflowed &= bool(self._events)

    def _deliver(self, event: Event) -> bool:
        """Try until it is settled. Gives False if the server stopped first."""
        name, pause, reported = self._receiver.name, FIRST_RETRY, None
        while True:
            last_attempt = self._closing.is_set()
            try:
                self._receiver.deliver(event)
            except Rejected as error:
                log.warning("%s: %s. Dropping that event", name, error)
                self._dropped.inc()
                return True
            except Undelivered as error:
                if last_attempt:
                    return False
                if str(error) != reported:
                    log.warning("%s: %s. Trying again", name, error)
                reported = str(error)
            else:
                if reported:
                    log.info("%s: delivering again", name)
                return True
            self._closing.wait(pause)
            pause = min(2 * pause, LAST_RETRY)


@contextmanager
def delivering(outboxes: Sequence[Outbox]) -> Iterator[None]:
    for outbox in outboxes:
        outbox.open()
    try:
        yield
    finally:
        for outbox in outboxes:
            outbox.flush()
        deadline = time.monotonic() + FLUSH
        for outbox in outboxes:
            outbox.close(deadline)
