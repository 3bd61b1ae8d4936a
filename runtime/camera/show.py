"""Runs a `Watch` into everything that a person asked for: text, a window, a voice and files."""

import json
import logging
import re
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Protocol

from runtime.camera.collection import Collection
from runtime.camera.observation import Observation
from runtime.camera.options import SAVE_LIMIT
from runtime.camera.recorder import Recorder, stamped
from runtime.camera.speech import Speaker
from runtime.camera.subtitles import Subtitles
from runtime.camera.watch import Step, Watch
from runtime.camera.window import Window, why_no_window
from runtime.files import guard_outputs, is_stream
from runtime.folders.formats import one_line
from runtime.video import timestamp

log = logging.getLogger("edgecap")


@dataclass(frozen=True)
class Outputs:
    format: str = "text"
    frames: int | None = None  # stop after looking at this many
    headless: bool = False
    speak: bool = False
    record: Path | None = None
    subtitles: Path | None = None
    overwrite: bool = False
    segment: float | None = None  # seconds in each file of the recording
    save_frames: Path | None = None
    save_limit: int = SAVE_LIMIT


class Sink(Protocol):
    def update(self, step: Step) -> None: ...

    def close(self) -> None: ...


def show(watch: Watch, outputs: Outputs) -> None:
    """Run until the source ends, the window is closed or a signal comes; then finish every file."""
    with ExitStack() as stack:
        stack.enter_context(_stopping_on_signals(watch.stop))
        sinks = [stack.enter_context(closing(sink)) for sink in _sinks(watch, outputs)]
        count = 0
        with closing(
            watch.steps(between=any(isinstance(sink, Recorder | Window) for sink in sinks))
        ) as steps:
            for step in steps:
                count += step.sampled
                if step.reported:
                    _print(step.reported, outputs.format)
                for sink in sinks:
                    sink.update(step)
                if count == outputs.frames:
                    break
        for sink in sinks:
            if isinstance(sink, Speaker) and not watch.stopped:
                sink.finish()


def _sinks(watch: Watch, outputs: Outputs) -> Iterator[Sink]:
    record, subtitles = outputs.record, outputs.subtitles
    if (
        watch.path is None and not outputs.overwrite
    ):  # a service that restarts must not find its own files in the way
        now = datetime.now()
        record = record if outputs.segment else _beside_earlier(record, now)
        subtitles = _beside_earlier(subtitles, now)
    first = stamped(record, datetime.now()) if record and outputs.segment else record
    guard_outputs([first, subtitles], [watch.path], overwrite=outputs.overwrite)
    if record:
        yield Recorder(record, outputs.segment)
    if subtitles:
        yield Subtitles(subtitles, watch.options.every)
    if outputs.save_frames:
        yield Collection(outputs.save_frames, outputs.save_limit, watch.path.stem if watch.path else "frame")
    if outputs.speak:
        yield Speaker()
    if not outputs.headless:
        if reason := why_no_window():
            log.warning("no window, because %s; carrying on as text (--headless hides this)", reason)
        else:
            yield Window(watch)


def _beside_earlier(path: Path | None, now: datetime) -> Path | None:
    if not path or not path.is_file() or not path.stat().st_size or is_stream(path):
        return path
    free = stamped(path, now)
    log.info("%s exists, so this run goes to %s", path, free.name)
    return free


def _print(seen: Observation, form: str) -> None:
    if form == "jsonl":
        line = json.dumps(seen.record(), ensure_ascii=False)  # which leaves the 8-bit terminal escapes raw
        print(re.sub("[\x7f-\x9f]", lambda match: f"\\u{ord(match[0]):04x}", line), flush=True)
    elif seen.changed:
        when = f"{seen.clock:%Y-%m-%d %H:%M:%S}" if seen.clock else timestamp(seen.time)
        print(f"{when}  {one_line(seen.label)}", flush=True)


@contextmanager
def _stopping_on_signals(stop: Callable[[], None]) -> Iterator[None]:
    """A signal ends the loop between two frames; a second Ctrl-C interrupts whatever is running."""
    names = ("SIGINT", "SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    usual = {number: signal.getsignal(number) for number in numbers}

    def handle(number: int, _: object) -> None:
        stop()
        if number == signal.SIGINT:  # a closing terminal or a supervisor may send the others twice
            signal.signal(number, signal.default_int_handler)

    for number, handler in usual.items():
        if number == signal.SIGINT or handler != signal.SIG_IGN:  # nohup's wish is kept
            signal.signal(number, handle)
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
