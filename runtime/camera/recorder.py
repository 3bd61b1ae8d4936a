"""An annotated video that plays at the speed at which things happened, in a browser too."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from runtime.camera.drawing import annotate
from runtime.camera.watch import Step
from runtime.errors import EdgecapError
from runtime.files import is_stream

H264 = ("libx264", "yuv420p", {"preset": "superfast", "tune": "zerolatency", "crf": "24"})
VP9 = (
    "libvpx-vp9",
    "yuv420p",
    {"deadline": "realtime", "cpu-used": "8", "lag-in-frames": "0", "crf": "34", "b": "0"},
)
MJPEG = ("mjpeg", "yuvj420p", {"qmin": "3", "qmax": "3"})
FORMATS = {
    ".mp4": ("mp4", *H264),
    ".mov": ("mov", *H264),
    ".mkv": ("matroska", *H264),
    ".webm": ("webm", *VP9),
    ".avi": ("avi", *MJPEG),
}
LONGEST_GAP = 2.0  # seconds of a live source's outage that are kept, as a frozen frame
KEYFRAME_SECONDS = 2.0
BT601 = 6  # the matrix with which PyAV converts untagged frames


def stamped(path: Path, clock: datetime) -> Path:
    """`door-20250131-235959.mp4` for `door.mp4`, with a number after it if that name is taken."""
    stem = f"{path.stem}-{clock:%Y%m%d-%H%M%S}"
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(free for name in names if not os.path.lexists(free := path.with_stem(name)))


class Recorder:
    """Writes to `path` or, with `segment`, to a new timestamped file beside it after each so many seconds."""

    def __init__(self, path: Path, segment: float | None = None) -> None:
        if path.suffix.lower() not in FORMATS:
            raise EdgecapError(f"cannot record to {path}; end its name with one of {', '.join(FORMATS)}")
        self._path, self._segment = path, segment
        self._file: VideoFile | None = None
        self._zero = 0.0  # the source's time at the start of the file, plus the outages that were left out
        self._last = 0.0
        self._interrupted = False

    def update(self, step: Step) -> None:
        self._interrupted |= step.lost
        if not (seen := step.observation):
            return
        if self._file and self._segment and seen.time - self._zero >= self._segment - 1e-6:
            self.close()
        if not self._file:
            path = stamped(self._path, seen.clock or datetime.now()) if self._segment else self._path
            self._file = VideoFile(path, seen.picture.size, seen.picture.pixel_aspect, step.fps)
            self._zero = seen.time
        elif self._interrupted:
            self._zero += max(seen.time - self._last - LONGEST_GAP, 0)
        self._last, self._interrupted = seen.time, False
        self._file.write(annotate(seen), seen.time - self._zero)

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()


class VideoFile:
    """Frames go to the disk within a second, so that a kill or a full disk leaves a video that plays."""

    def __init__(self, path: Path, size: tuple[int, int], pixel_aspect: float, fps: float) -> None:
        container, codec, pixels, settings = FORMATS[path.suffix.lower()]
        self._path, self._failed = path, False
        self._size = (size[0] + size[0] % 2, size[1] + size[1] % 2)  # 4:2:0 needs even sizes
        rate = Fraction(min(fps, 1000)).limit_denominator(1001) or Fraction(1, 1000)
        self._tick = (
            1 / rate if container == "avi" else Fraction(1, 90_000)
        )  # an AVI has one rate, and no times
        self._length = max(round(1 / rate / self._tick), 1)
        self._stamp, self._keyframe = -1, -KEYFRAME_SECONDS
        options = {"flush_packets": "1"}
        if container in ("mp4", "mov"):
            # Fragments while it is written; a hybrid file becomes an ordinary one when it is closed.
            flags = "empty_moov" if is_stream(path) else "hybrid_fragmented"
            options |= {"movflags": f"{flags}+default_base_moof", "frag_duration": "1000000"}
        elif container != "avi":
            options["cluster_time_limit"] = "1000"
        if codec not in av.codecs_available:
            raise EdgecapError(
                f"cannot record to {path}, as this PyAV has no {codec}; record to .webm or .avi"
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._naming_the_cause():
            self._container = av.open(f"file:{path.absolute()}", "w", container, options=options)
            stream = self._container.add_stream(codec, rate, settings)
            assert isinstance(stream, av.VideoStream)
            self._stream, encoder = stream, stream.codec_context
            encoder.width, encoder.height = self._size
            encoder.pix_fmt, encoder.time_base, encoder.colorspace = pixels, self._tick, BT601
            encoder.sample_aspect_ratio = Fraction(pixel_aspect).limit_denominator(255)

    def write(self, bgr: np.ndarray, seconds: float) -> None:
        if (stamp := round(seconds / self._tick)) <= self._stamp:
            return
        if bgr.shape[1::-1] != self._size:  # a camera may come back at another size
            bgr = cv2.resize(bgr, self._size)
        frame = av.VideoFrame.from_ndarray(bgr, "bgr24")
        frame.pts, frame.time_base, self._stamp = stamp, self._tick, stamp
        if seconds - self._keyframe >= KEYFRAME_SECONDS:
            frame.pict_type, self._keyframe = av.video.frame.PictureType.I, seconds
        self._encode(frame)

    def close(self) -> None:
        if self._failed:  # the first failure is the one to report
            with suppress(av.FFmpegError):
                self._container.close()
            return
        with self._naming_the_cause(), self._container:
            self._encode(None)

    def _encode(self, frame: av.VideoFrame | None) -> None:
        with self._naming_the_cause():
            for packet in self._stream.encode(frame):
                packet.duration = self._length
                self._container.mux(packet)

    @contextmanager
    def _naming_the_cause(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            self._failed = True
            raise EdgecapError(f"cannot record to {self._path}: {error.strerror}") from error
