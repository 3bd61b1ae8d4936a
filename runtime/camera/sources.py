"""What a SOURCE names, how it is opened, and why it could not be. Every source gives BGR frames."""

import os
import re
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit

import cv2
import numpy as np

from runtime.errors import EdgecapError

DEFAULT_FPS = 30.0
NOT_A_VIDEO = "the file is damaged, or is not a video"
PORTS = {"http": 80, "https": 443, "rtsp": 554, "rtsps": 322, "rtmp": 1935}
FFMPEG_QUIET = "-8"

# OpenCV reads this once, when the process first reads or writes any video.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", FFMPEG_QUIET)


class SourceDown(EdgecapError):
    """A source gives no frames now, but may later."""


class Device(Protocol):
    fps: float
    duration: float | None  # seconds; None when live

    def read(self) -> np.ndarray | None: ...

    def position(self) -> float: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Source:
    name: str  # safe to print
    open: Callable[[], Device]  # raises SourceDown
    why_silent: str  # the likely cause when it opens and then gives no frame
    path: Path | None = None


def redact(text: str) -> str:
    """Hide whatever may be a password, also in an address that is mistyped."""
    text = re.sub(r"(://|:).*@", r"\1***@", text, count=1)
    return re.sub(r"(\?|(?:pass\w*|pwd?|token|key|secret|auth\w*|headers)\s*=).*", r"\1***", text, flags=re.I)


def find_source(spec: str | int | os.PathLike[str], timeout: float) -> Source:
    text = str(spec)
    name = redact(text)
    _silence_opencv(force=name != text)
    if re.fullmatch(r"[0-9]{1,3}", text) and not isinstance(spec, os.PathLike):
        return _webcam(int(text))
    if text.startswith(("/dev/video", "/dev/v4l/")):
        return _webcam(text)
    if match := re.fullmatch(r"picamera2?(?::([0-9]))?", text):
        return Source(text, partial(PiCamera, int(match[1] or 0), timeout), "check its ribbon cable")
    if os.path.isfile(text):
        return Source(text, partial(_open_file, Path(text)), NOT_A_VIDEO, Path(text))
    if re.match(r"[a-zA-Z][\w+]+://", text):
        return _stream(text, timeout)
    if re.search(r"\s!\s", text):
        return Source(name, partial(_open_pipeline, text), "try the pipeline with gst-launch-1.0")
    raise EdgecapError(
        f"{name}: no such video file; a source is a file, a camera number, a URL, picamera, "
        "or a GStreamer pipeline"
    )


def _silence_opencv(force: bool) -> None:
    """OpenCV and FFmpeg print the addresses that they fail on, so a password overrides debug settings."""
    if force:
        os.environ["OPENCV_FFMPEG_LOGLEVEL"] = FFMPEG_QUIET
    if force or "OPENCV_LOG_LEVEL" not in os.environ:
        # The function moved between OpenCV's versions.
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)


class Capture:
    """Anything that OpenCV opens."""

    def __init__(self, capture: cv2.VideoCapture, why_closed: Callable[[], str], file: bool = False) -> None:
        if not capture.isOpened():
            raise SourceDown(why_closed())
        self._capture = capture
        fps, frames = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.fps = fps if 0 < fps <= 240 else DEFAULT_FPS
        # A URL or a pipeline that knows its length is a recording, and is read through like a file.
        self.duration = max(frames, 0) / (fps if fps > 0 else self.fps) if file or frames > 1 else None

    def read(self) -> np.ndarray | None:
        ok, frame = self._capture.read()
        if not ok:
            return None
        return cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR) if frame.ndim == 2 else frame

    def position(self) -> float:
        return self._capture.get(cv2.CAP_PROP_POS_MSEC) / 1000

    def close(self) -> None:
        self._capture.release()


def _open_file(path: Path) -> Device:
    with path.open("rb"):  # names a denied read, which OpenCV would not
        capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    return Capture(capture, lambda: NOT_A_VIDEO, file=True)


def _webcam(camera: int | str) -> Source:
    busy = "another program is probably using it; close that one"

    def why_closed() -> str:
        if sys.platform != "linux":
            return "it is absent, in use, or denied to this program in the system's privacy settings"
        node = f"/dev/video{camera}" if isinstance(camera, int) else camera
        try:
            os.close(os.open(node, os.O_RDWR | os.O_NONBLOCK))
        except FileNotFoundError:
            return f"there is no {node}; plug the camera in, or name another source"
        except PermissionError:
            return f"no permission to use {node}; join the video group and log in again"
        except OSError as error:
            return f"{node}: {error.strerror}; close the program that uses it, or plug it in again"
        return f"{busy}, or try the next camera number"

    def open_webcam() -> Device:
        api = cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY
        return Capture(cv2.VideoCapture(camera, api), why_closed)

    return Source(f"camera {camera}", open_webcam, busy)


def _stream(url: str, timeout: float) -> Source:
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "", parts.port or PORTS.get(parts.scheme)
    except ValueError:
        # Opening it would send part of the password to whatever host has the user's name.
        raise EdgecapError(
            f"{redact(url)}: not a valid address; in a password, write / ? # [ ] as %2F %3F %23 %5B %5D"
        ) from None
    no_video = "it sends no video; check the path, the user name and the password"

    def why_closed() -> str:
        if parts.scheme in PORTS:
            try:
                socket.create_connection((host, port), timeout).close()
            except (OSError, UnicodeError) as error:
                cause = getattr(error, "strerror", None) or error
                return f"{cause}; check the address, and that the camera is on"
        return no_video

    def open_stream() -> Device:
        limit = max(1, round(timeout * 1000))
        settings = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, limit, cv2.CAP_PROP_READ_TIMEOUT_MSEC, limit]
        if hasattr(cv2, "CAP_PROP_N_THREADS"):  # OpenCV 4.7 and later
            settings += [cv2.CAP_PROP_N_THREADS, 2]  # each decoding thread holds a frame back
        return Capture(cv2.VideoCapture(url, cv2.CAP_FFMPEG, settings), why_closed)

    return Source(redact(url), open_stream, no_video)


def _open_pipeline(pipeline: str) -> Device:
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise EdgecapError(
            "this OpenCV was built without GStreamer, as pip's is; "
            "uninstall opencv-python and use the system's (python3-opencv, or JetPack's)"
        )
    if "appsink" not in pipeline:
        pipeline += " ! videoconvert ! video/x-raw,format=BGR ! appsink"
    capture = cv2.VideoCapture(pipeline, cv2.CAP_GSTREAMER)
    return Capture(capture, lambda: "the pipeline does not start; try it with gst-launch-1.0")


class PiCamera:
    """A Raspberry Pi camera module."""

    def __init__(self, index: int, timeout: float) -> None:
        try:
            from picamera2 import Picamera2
        except ImportError as error:
            raise EdgecapError(
                "picamera needs Picamera2: apt install python3-picamera2, "
                "and make the virtual environment with --system-site-packages"
            ) from error
        self.fps = DEFAULT_FPS
        self.duration: float | None = None
        self._timeout = timeout
        advice = "check it with rpicam-hello, and that no other program uses it"
        try:
            self._camera = Picamera2(index)
        except (IndexError, RuntimeError) as error:
            raise SourceDown(f"the camera is absent or busy; {advice}") from error
        try:
            # Picamera2's RGB888 is blue first in memory, which is OpenCV's order.
            main = {"format": "RGB888", "size": (640, 480)}
            self._camera.configure(self._camera.create_video_configuration(main=main))
            self._camera.start()
        except RuntimeError as error:
            self.close()
            raise SourceDown(f"{error}; {advice}") from error

    def read(self) -> np.ndarray | None:
        try:
            return self._camera.capture_array("main", wait=self._timeout)
        except (TimeoutError, RuntimeError):
            return None

    def position(self) -> float:
        return 0.0

    def close(self) -> None:
        self._camera.close()
