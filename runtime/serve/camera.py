"""One camera on its own thread: its latest picture, and an event for each change and outage."""

import io
import logging
import threading
import traceback
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from datetime import datetime

from runtime.camera.address import redact
from runtime.camera.observation import NO_SIGNAL, Observation
from runtime.camera.watch import Watch
from runtime.captioner import Captioner
from runtime.errors import EdgecapError
from runtime.serve.config import CameraConfig
from runtime.serve.events import Event, Outbox
from runtime.serve.metrics import Metrics
from runtime.video.picture import shown

log = logging.getLogger("edgecap")

RECENT = 20  # events kept for the page
PICTURE_SIDE = 960  # pixels, at most
RESTART = 10.0  # seconds before a camera whose loop has failed is opened again


class Camera:
    def __init__(
        self, config: CameraConfig, captioner: Captioner, outboxes: Sequence[Outbox], metrics: Metrics
    ) -> None:
        self.config, self._outboxes = config, outboxes
        try:
            self._watch = Watch(config.source, captioner, config.watch_options())
        except EdgecapError as error:
            raise EdgecapError(Names([config]).hide(f"camera {config.id}: {error}")) from None
        self._up = metrics.camera_up.labels(config.id)
        self._looks, self._events = metrics.looks.labels(config.id), metrics.events.labels(config.id)
        self._recent: deque[Event] = deque(maxlen=RECENT)
        self._seen: Observation | None = None
        self._pictures = 0
        self._encoded: tuple[int, bytes | None] = (0, None)
        self._stopping = threading.Event()
        self.thread = threading.Thread(target=self._run, name="edgecap-camera", daemon=True)

    def stop(self) -> None:
        self._stopping.set()
        self._watch.stop()

    def status(self) -> dict[str, object]:
        """`picture` counts the pictures so far, and `events` has the newest first."""
        events = [asdict(event) for event in self._recent.copy()]
        return {"id": self.config.id, "name": self.config.name, "picture": self._pictures, "events": events}

    def jpeg(self) -> bytes | None:
        """The last frame looked at. It is encoded only if someone asks, and then once."""
        number, seen = self._pictures, self._seen
        if seen and number != self._encoded[0]:
            shown(seen.picture, PICTURE_SIDE).save(file := io.BytesIO(), "JPEG", quality=80)
            self._encoded = number, file.getvalue()
        return self._encoded[1]

    def _run(self) -> None:
        while not self._stopping.is_set():
            cause, trace = "the video has ended", ""
            try:
                for seen in self._watch:
                    self._take(seen)
            except EdgecapError as error:
                cause = str(error)
            except Exception:  # one camera's failure is an outage, and ends nothing else
                cause, trace = "an unexpected failure; see the server's log", f"\n{traceback.format_exc()}"
            if not self._stopping.is_set() and self._report("lost", NO_SIGNAL, 0.0, cause):
                log.warning("%s: %s%s", self.config.name, cause, trace)  # as text, for `Names` to filter
            if self._watch.path:
                return
            self._stopping.wait(RESTART)

    def _take(self, seen: Observation) -> None:
        if seen.state != "lost":
            self._seen = seen
            self._pictures += 1
            self._looks.inc()
        self._report(seen.state, seen.caption, seen.confidence, seen.cause)

    def _report(self, state: str, caption: str, confidence: float, cause: str | None) -> bool:
        """Make an event, unless nothing has changed. Gives whether it did."""
        last = self._recent[0] if self._recent else None
        if last and (last.state, last.caption) == (state, caption):
            return False
        event = Event(
            camera=self.config.id,
            name=self.config.name,
            sequence=last.sequence + 1 if last else 1,
            clock=datetime.now().astimezone().isoformat(timespec="milliseconds"),
            state=state,
            caption=caption,
            confidence=round(confidence, 4),
            unsure=state == "unsure",
            cause=cause and Names([self.config]).hide(cause),
        )
        self._recent.appendleft(event)
        self._up.set(state != "lost")
        self._events.inc()
        for outbox in self._outboxes:
            outbox.put(event)
        return True


class Names(logging.Filter):
    """Puts a camera's name in place of its address, whose path too may be a secret."""

    def __init__(self, cameras: Sequence[CameraConfig]) -> None:
        super().__init__()
        self._names: defaultdict[str, list[str]] = defaultdict(list)
        for camera in cameras:
            if "://" in str(camera.source):
                for address in {str(camera.source), redact(str(camera.source))}:
                    self._names[address].append(camera.name)

    def hide(self, text: str) -> str:
        for address in sorted(self._names, key=len, reverse=True):
            text = text.replace(address, " or ".join(self._names[address]))
        return text

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = self.hide(record.getMessage()), None
        return True


@contextmanager
def watching(cameras: Sequence[Camera]) -> Iterator[None]:
    names = Names([camera.config for camera in cameras])
    log.addFilter(names)
    for camera in cameras:
        camera.thread.start()
    try:
        yield
    finally:
        for camera in cameras:
            camera.stop()
        for camera in cameras:
            camera.thread.join()
        log.removeFilter(names)
