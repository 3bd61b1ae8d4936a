"""A video's packets on one clock that starts with the clip, and whether the clip is whole."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import av
from av.format import Flags
from av.stream import Discard, Disposition

from runtime.errors import EdgecapError
from runtime.folders.formats import one_line
from runtime.video.picture import ArrayPicture, Picture
from runtime.video.sampling import TICKS, Sampler

SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".h264", ".h265", ".m2ts", ".m4v", ".mjpeg", ".mkv", ".mov", ".mp4"}
    | {".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv"}
)
NOT_A_VIDEO = "the file is damaged, or is not a video"
DEFAULT_FPS = 30.0
LONGEST_STEP = 10.0  # seconds between two packets of a broadcast; more means that its clock was reset
LATE_START = 0.25  # seconds; a picture that starts later than this after the sound does not start at 0
# PyAV 17 stops at a title that is not UTF-8 unless it is told otherwise; later releases have no such option.
LENIENT: dict[str, Any] = (
    {"metadata_errors": "replace"} if hasattr(av.container.Container, "metadata_errors") else {}
)


class VideoError(EdgecapError):
    """A video cannot be read, or not to its end."""


@dataclass(frozen=True)
class Frame:
    index: int  # among all frames, from 0, so those that were left out leave gaps
    time: float  # seconds from the start of the clip
    picture: Picture | ArrayPicture = field(repr=False)


def read_frames(path: str | os.PathLike[str], every: float = 0.0) -> Generator[Frame, None, None]:
    """A file's frames: all, or the first at or after each multiple of `every` seconds.

    Raises `VideoError` at once for a file that is no video, and after its last frame for one that is damaged.
    """
    with closing(open_file(path)) as video:
        yield from video.frames(every)


def open_file(path: str | os.PathLike[str]) -> "Video":
    name = one_line(os.fspath(path))
    try:
        # A name is never taken for an address, and a playlist cannot send us to one.
        options = {"protocol_whitelist": "file", "pattern_type": "none"}
        return Video(av.open(f"file:{os.path.abspath(path)}", options=options, **LENIENT), name)
    except av.FFmpegError as error:
        unopened = isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError)
        raise VideoError(f"cannot read {name}: {error.strerror if unopened else NOT_A_VIDEO}") from None


def timestamp(seconds: float, decimal: str = ".") -> str:
    """`01:02:03.456`, as subtitles and messages write a place in a video."""
    whole, milliseconds = divmod(round(seconds * 1000), 1000)
    return f"{whole // 3600:02}:{whole // 60 % 60:02}:{whole % 60:02}{decimal}{milliseconds:03}"


class Video:
    """The picture track of an open container, to be read once.

    Args:
        container: It is closed with this video, or at once if it has no picture.
        name: What messages call it.

    Attributes:
        fps: Frames a second, on average.
        duration: Seconds, as the container states them; 0 if it does not.
    """

    live = False

    def __init__(self, container: av.container.InputContainer, name: str) -> None:
        self._container, self._name = container, name
        moving = [one for one in container.streams.video if not one.disposition & Disposition.attached_pic]
        readable = [one for one in moving if one.codec_context is not None]
        if not readable or container.format.name == "tty":  # FFmpeg would draw a text file as a terminal does
            container.close()
            cause = "FFmpeg has no decoder for its codec" if moving and not readable else "it holds no video"
            raise VideoError(f"cannot read {name}: {cause}")
        best = container.streams.best("video")
        self._stream = next((one for one in readable if best and one.index == best.index), readable[0])
        self._codec = self._stream.codec_context
        self._codec.thread_type = "AUTO"
        self._untimed = bool(container.format.flags & Flags.no_timestamps.value)
        self._may_jump = bool(container.format.flags & Flags.ts_discont.value)
        # These containers store only the order of decoding.
        self._ordered = not (
            self._codec.has_b_frames and (self._untimed or container.format.name in ("avi", "asf"))
        )
        self._tick = float(self._stream.time_base or 0)
        self._end = 0.0  # of the latest packet read, in any track, on the container's clock
        self._torn = False  # whether the last packet was cut through
        self.fps = float(self._stream.average_rate or self._stream.guessed_rate or DEFAULT_FPS)
        # An AVI's duration is worked out from the file's size, but its count of frames is the header's.
        ticks = self._stream.frames if container.format.name == "avi" else self._stream.duration
        self.duration = max(ticks * self._tick if ticks else (container.duration or 0) / av.time_base, 0.0)
        # Where only the whole file's length is stated, the sound may be what lasts that long.
        self._tracks: list[av.stream.Stream] = (
            list(container.streams) if self.duration and not ticks else [self._stream]
        )

    def frames(self, every: float = 0.0) -> Iterator[Frame]:
        """As `read_frames`."""
        sampler, frame = self._sampler(every), None
        aspect = float(self._stream.sample_aspect_ratio or 1)
        for index, time, decoded in sampler.frames(self._packets()):
            yield (frame := Frame(index, time, Picture(decoded, aspect)))
        self._check(frame is not None, sampler.damaged_at)

    def close(self) -> None:
        self._container.close()

    def _sampler(self, every: float) -> Sampler:
        return Sampler(self._codec, every, self._ordered)

    def _packets(self) -> Iterator[av.Packet]:
        """The picture's packets, with their timestamps in `TICKS` from the start of the clip."""
        zero, expected = self._start(), None  # seconds, on the container's clock
        previous: float | None = None
        for packet in self._demux():
            length = (packet.duration or 0) * self._tick or 1 / self.fps
            stamps = [stamp * self._tick for stamp in (packet.dts, packet.pts) if stamp is not None]
            decoded = stamps[0] if stamps else expected or 0.0
            shown = stamps[-1] if stamps and self._ordered else decoded
            if zero is None:
                zero = shown
            if self._may_jump and packet.dts is not None:
                if (
                    previous is not None
                    and expected is not None
                    and not previous <= decoded <= expected + LONGEST_STEP
                ):
                    zero += decoded - expected
                previous = decoded
            expected = decoded + length
            self._end, self._torn = max(self._end, max(stamps, default=shown) + length), packet.is_corrupt
            packet.dts, packet.pts = round((decoded - zero) * TICKS), round((shown - zero) * TICKS)
            packet.duration = round(length * TICKS)
            yield packet

    def _start(self) -> float | None:
        if self._stream.start_time is None or not self._ordered:
            return None
        picture, whole = (
            self._stream.start_time * self._tick,
            (self._container.start_time or 0) / av.time_base,
        )
        return whole if picture - whole > LATE_START and not self._untimed else picture

    def _demux(self) -> Iterator[av.Packet]:
        for stream in self._container.streams:
            if stream not in self._tracks:
                stream.discard = Discard.all
        try:
            for packet in self._container.demux(*self._tracks):
                if packet.stream_index != self._stream.index:
                    ticks = (packet.pts or 0) + (packet.duration or 0)
                    self._end = max(self._end, ticks * float(packet.time_base or 0))
                elif packet.size:
                    yield packet
        except av.FFmpegError:  # a broken file or connection, or the end of an answer that states no length
            self._torn, self._may_jump = not 0 < self.duration < self._end + 1 / self.fps, False

    def _check(self, any_frame: bool, damaged_at: float | None) -> None:
        if not any_frame:
            raise VideoError(f"cannot read {self._name}: {NOT_A_VIDEO}")
        # A broadcast or a raw stream may stop anywhere, and its stated length is an estimate.
        stated = not (self._may_jump or self._untimed)
        if stated and (self._torn or self._end + max(1.0, 2 / self.fps) < self.duration):
            length = f" of {timestamp(self.duration)}" if self.duration else ""
            raise VideoError(
                f"{self._name} ends at {timestamp(self._end)}{length}; it is cut short or damaged"
            )
        if damaged_at is not None:
            raise VideoError(
                f"{self._name} is damaged after {timestamp(damaged_at)}; some frames were left out"
            )
