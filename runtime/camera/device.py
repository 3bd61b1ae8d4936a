"""What every kind of source gives the feed."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from runtime.errors import EdgecapError
from runtime.video import Frame


class SourceDown(EdgecapError):
    """A source gives no frames now, but may later."""


class Device(Protocol):
    live: bool
    fps: float
    duration: float  # seconds of a recording; 0 if it states none

    def frames(self, every: float) -> Iterator[Frame]:
        """One frame in every so many seconds, or with 0 all of them, until the source ends or fails."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Source:
    name: str  # safe to print
    open: Callable[
        [threading.Event], Device
    ]  # raises SourceDown; the device's frames end once the event is set
    why_silent: str  # the likely cause when it opens and then gives no frame
    path: Path | None = None
