"""The window: each frame with its caption, the frame rate and the latency."""

import ctypes
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace

import cv2
import numpy as np

from runtime.camera.drawing import annotate
from runtime.camera.observation import NO_SIGNAL, Observation
from runtime.camera.watch import Step, Watch
from runtime.video import ArrayPicture

TITLE = "edgecap"
ESCAPE = 27
LARGEST = (1280, 720)  # of the window when it opens


def why_no_window() -> str | None:
    if sys.platform == "linux" and not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        return "there is no display"
    # Qt aborts the process when it cannot reach the display, so another process tries first.
    command = [sys.executable, "-c", "import cv2; print(flush=True); cv2.namedWindow('edgecap trial')"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as trial:
        assert trial.stdout
        trial.stdout.readline()  # the limit is the display's: on a busy machine, the import alone can pass it
        try:
            _, errors = trial.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            trial.kill()
            return "the display does not answer"
    if b"not implemented" in errors:
        return "this OpenCV is a headless build"
    return "the display cannot be opened" if trial.returncode else None


def _prefer_system_xlib() -> None:
    """Call this before the first window, which is when Qt connects to the X server.

    OpenCV's wheel brings a libX11-xcb that is older than the system's libX11, and sets "Qt reads the events" in the
    wrong field of it. Xlib then swallows some events; if one is the window's first exposure, it stays black for good.
    """
    with suppress(OSError):  # no X11 here
        ctypes.CDLL("libX11-xcb.so.1", ctypes.RTLD_GLOBAL)


def status_line(seen: Observation, fps: float, latency_ms: float, has_attention: bool) -> str:
    keys = "a: attention · q: quit" if has_attention else "q: quit"
    return f"{fps:.0f} fps · {latency_ms:.1f} ms · confidence {seen.confidence:.2f} · {keys}"


class Window:
    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._last: Observation | None = None
        self._zero: float | None = None  # the clock's reading at the file's time 0
        self._latencies: list[float] = []
        self._counted_from = time.perf_counter()
        self._figures = (0.0, 0.0)  # frames a second, and the worst latency among them
        self._has_autosize = False

    def update(self, step: Step) -> None:
        if self._last and self._closed():
            self._watch.stop()
            return
        if seen := step.observation:
            if self._last is None:
                self._open(seen)
            self._last = seen
            self._count(seen)
            status = status_line(seen, *self._figures, self._watch.captioner.has_attention)
            cv2.imshow(TITLE, annotate(seen, status, self._watch.attention))
        elif self._last and step.lost:
            dimmed = ArrayPicture(np.right_shift(self._last.bgr, 2))
            cv2.imshow(TITLE, annotate(replace(self._last, picture=dimmed, caption=NO_SIGNAL, state="lost")))
        if self._last:
            self._press(cv2.waitKey(self._pause_ms(step)) & 0xFF)

    def close(self) -> None:
        with suppress(cv2.error):  # the user may have closed it already
            cv2.destroyWindow(TITLE)

    def _open(self, seen: Observation) -> None:
        height, width = seen.bgr.shape[:2]
        scale = min(1.0, LARGEST[0] / width, LARGEST[1] / height)
        _prefer_system_xlib()
        cv2.namedWindow(TITLE, cv2.WINDOW_NORMAL | cv2.WINDOW_GUI_NORMAL)
        cv2.resizeWindow(TITLE, round(width * scale), round(height * scale))
        self._has_autosize = cv2.getWindowProperty(TITLE, cv2.WND_PROP_AUTOSIZE) >= 0  # never, in Cocoa
        self._counted_from = time.perf_counter()

    def _closed(self) -> bool:
        # Qt reports a closed window as invisible; GTK knows no visibility, and forgets the window.
        try:
            forgotten = self._has_autosize and cv2.getWindowProperty(TITLE, cv2.WND_PROP_AUTOSIZE) < 0
            return forgotten or cv2.getWindowProperty(TITLE, cv2.WND_PROP_VISIBLE) == 0
        except cv2.error:
            return True

    def _count(self, seen: Observation) -> None:
        self._latencies.append(seen.latency_ms)
        now = time.perf_counter()
        if now - self._counted_from >= 1:
            self._figures = len(self._latencies) / (now - self._counted_from), max(self._latencies)
            self._latencies, self._counted_from = [], now

    def _pause_ms(self, step: Step) -> int:
        """A file plays at its own speed; a live source is never waited for here."""
        if step.duration is None or step.observation is None:
            return 1
        now = time.perf_counter()
        if self._zero is None:
            self._zero = now - step.observation.time
        return int(np.clip((self._zero + step.observation.time - now) * 1000, 1, 1000))

    def _press(self, key: int) -> None:
        if key in (ord("q"), ord("Q"), ESCAPE):
            self._watch.stop()
        elif key in (ord("a"), ord("A")):
            self._watch.attention = not self._watch.attention
