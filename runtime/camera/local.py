"""Cameras attached to this machine: webcams and GStreamer pipelines through OpenCV, and Raspberry Pi modules."""

import concurrent.futures
import itertools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator

import cv2

from runtime.camera.device import Device, Source, SourceDown
from runtime.errors import EdgecapError
from runtime.video import ArrayPicture, Frame
from runtime.video.reader import DEFAULT_FPS
from runtime.video.sampling import Schedule


class Capture:
    """Anything that OpenCV opens."""

    def __init__(
        self, capture: cv2.VideoCapture, why_closed: Callable[[], str], closing: threading.Event
    ) -> None:
        if not capture.isOpened():
            raise SourceDown(why_closed())
        self._capture, self._closing = capture, closing
        fps, frames = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.fps = fps if 0 < fps <= 240 else DEFAULT_FPS
        # A pipeline that knows its length is a recording, and is read through like a file.
        self.live, self.duration = frames <= 1, max(frames, 0) / (fps if fps > 0 else self.fps)

    def frames(self, every: float) -> Iterator[Frame]:
        schedule, began, index = Schedule(every), time.perf_counter(), 0
        while not self._closing.is_set():
            seconds = time.perf_counter() - began if self.live else index / self.fps
            if schedule.take(seconds):
                ok, pixels = self._capture.read()
                if not ok:
                    return
                bgr = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR) if pixels.ndim == 2 else pixels
                yield Frame(index, seconds, ArrayPicture(bgr))
            elif not self._capture.grab():  # takes the frame from the driver, and leaves it undecoded
                return
            index += 1

    def close(self) -> None:
        self._capture.release()


def webcam(camera: int | str) -> Source:
    busy = "another program is probably using it; close that one"

    def why_closed() -> str:
        if sys.platform != "linux":
            return (
                "it is absent, in use, or denied to this program in the system's privacy settings; "
                "if the system asks, allow it and start again"
            )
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

    def open_webcam(closing: threading.Event) -> Device:
        api = cv2.CAP_V4L2 if sys.platform == "linux" else cv2.CAP_ANY
        return Capture(cv2.VideoCapture(camera, api), why_closed, closing)

    if sys.platform == "darwin" and threading.current_thread() is threading.main_thread():
        cv2.VideoCapture(camera).release()  # macOS asks for permission only on this thread, not on the feed's
    return Source(f"camera {camera}", open_webcam, busy)


def open_pipeline(pipeline: str, closing: threading.Event) -> Device:
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise EdgecapError(
            "this OpenCV was built without GStreamer, as pip's is; "
            "uninstall opencv-python and use the system's (python3-opencv, or JetPack's)"
        )
    if "appsink" not in pipeline:
        pipeline += " ! videoconvert ! video/x-raw,format=BGR ! appsink"
    capture = cv2.VideoCapture(pipeline, cv2.CAP_GSTREAMER)
    return Capture(capture, lambda: "the pipeline does not start; try it with gst-launch-1.0", closing)


class PiCamera:
    """A Raspberry Pi camera module."""

    live, fps, duration = True, DEFAULT_FPS, 0.0

    def __init__(self, index: int, timeout: float, closing: threading.Event) -> None:
        try:
            from picamera2 import Picamera2
        except (
            ImportError,
            ValueError,
        ) as error:  # the latter is how a module built for NumPy 1 meets NumPy 2
            if "numpy" in str(error).lower():
                raise EdgecapError(
                    'this Picamera2 was built for NumPy 1: pip install "numpy<2" "opencv-python<4.12"'
                ) from error
            raise EdgecapError(
                "picamera needs Picamera2: apt install python3-picamera2, "
                "and make the virtual environment with --system-site-packages"
            ) from error
        self._timeout, self._closing = timeout, closing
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

    def frames(self, every: float) -> Iterator[Frame]:
        schedule, began = Schedule(every), time.perf_counter()
        for index in itertools.takewhile(lambda _: not self._closing.is_set(), itertools.count()):
            try:
                bgr = self._camera.capture_array("main", wait=self._timeout)
            except (
                TimeoutError,
                concurrent.futures.TimeoutError,
                RuntimeError,
            ):  # two classes before Python 3.11
                self._camera.cancel_all_and_flush()  # or closing would wait behind the capture that is stuck
                return
            if schedule.take(seconds := time.perf_counter() - began):
                yield Frame(index, seconds, ArrayPicture(bgr))

    def close(self) -> None:
        self._camera.close()
