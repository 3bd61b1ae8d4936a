"""SRT and WebVTT, written cue by cue, so that a killed run keeps what it had."""

import html
import math
from pathlib import Path
from typing import TextIO

from runtime.camera.watch import Step
from runtime.errors import EdgecapError
from runtime.files import is_stream
from runtime.folders.formats import one_line
from runtime.video import timestamp


class Subtitles:
    def __init__(self, path: Path, every: float = 0.0) -> None:
        if path.suffix.lower() not in (".srt", ".vtt"):
            raise EdgecapError(f"cannot write subtitles to {path}; end its name with .srt or .vtt")
        self._path, self._every = path, every
        self._file: TextIO | None = None
        self._web = path.suffix.lower() == ".vtt"
        self._cues = 0
        self._text: str | None = None
        self._start = self._end = 0.0

    def update(self, step: Step) -> None:
        if step.outage:
            self._end = min(self._end, step.outage.time)
            self._end_cue()
        if not (seen := step.observation):
            return
        if seen.label != self._text:
            self._end = seen.time
            self._end_cue()
            if not self._file:  # only now, so that a source that fails leaves an earlier file alone
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._file = self._path.open("a" if is_stream(self._path) else "w", encoding="utf-8")
                self._file.write("WEBVTT\n\n" if self._web else "")
            self._text, self._start = seen.label, seen.time
        if step.sampled:  # a caption stands until the next look
            self._end = min(seen.time + self._every, step.duration or math.inf)
        self._end = max(self._end, seen.time + 1 / step.fps)

    def close(self) -> None:
        if self._file:
            with self._file:
                self._end_cue()

    def _end_cue(self) -> None:
        if self._text is None:
            return
        text, self._text = one_line(" ".join(self._text.split())), None
        self._cues += 1
        times = " --> ".join(timestamp(time, "." if self._web else ",") for time in (self._start, self._end))
        text = html.escape(text, quote=False) if self._web else text
        print(f"{self._cues}\n{times}\n{text}\n", file=self._file, flush=True)
