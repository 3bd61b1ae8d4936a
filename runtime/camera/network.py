"""Whatever has an address: live streams, recordings on a server, and snapshots."""

import errno
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import av

from runtime.camera.device import Device, SourceDown
from runtime.camera.live_sampler import LiveSampler
from runtime.video import Frame, Video, VideoError
from runtime.video.reader import LENIENT
from runtime.video.sampling import TICKS, Sampler, Schedule

NO_VIDEO = "it sends no video; check that this is the address of the stream, not of the camera's web page"
REFUSALS: dict[type[Exception], str] = {
    av.error.HTTPUnauthorizedError: "401 Unauthorized; check the user name and the password",
    av.error.HTTPForbiddenError: "403 Forbidden; check that this user may watch the camera",
    av.error.HTTPNotFoundError: "404 Not Found; check the path",
    av.error.ExitError: "no answer in time; check the address, and that the camera is on",
    av.error.ProtocolNotFoundError: "FFmpeg does not know this kind of address",
    av.error.InvalidDataError: NO_VIDEO,
    av.error.EOFError: NO_VIDEO,
}
OPTIONS = {
    "analyzeduration": "500000",  # microseconds; the decoder learns the rest from the stream
    "fpsprobesize": "0",
    "tls_verify": "1",
    "rtsp_flags": "prefer_tcp",
    "allowed_media_types": "video",
    "live_start_index": "-1",  # the newest segment of a playlist
    "pattern_type": "none",  # a %d in an address is no numbering
}
PLAYLISTS = ("hls", "dash")
# A playlist is silent until its next segment is whole, so it is allowed this much more.
SEGMENT_SECONDS = 15.0
CATCH_UP = 1.02  # the speed at which bursts are played, so that a delay does not last
SNAPSHOT_SECONDS = 1.0  # between two requests, when every frame is asked for


def open_address(url: str, name: str, timeout: float, every: float, closing: threading.Event) -> Device:
    container = _connect(url, timeout)
    if container.format.name in PLAYLISTS:
        container.close()
        container = _connect(url, timeout + SEGMENT_SECONDS)
    elif container.format.name == "image2":  # chosen by the name's suffix, and lost without a Content-Length
        kind = f"{container.streams.video[0].codec_context.name.replace('mjpeg', 'jpeg')}_pipe"
        container.close()
        container = _connect(url, timeout, kind if kind in av.formats_available else None)
    stream = Stream(container, name, timeout, closing)
    if not stream.stills:
        return stream
    kind = container.format.name
    return Snapshots(
        stream,
        lambda: Stream(_connect(url, timeout, kind), name, timeout, closing),
        every or SNAPSHOT_SECONDS,
        closing,
    )


def _connect(url: str, timeout: float, format: str | None = None) -> av.container.InputContainer:
    trusted = ssl.get_default_verify_paths().cafile  # the system's certificates, or SSL_CERT_FILE
    options = OPTIONS | ({"ca_file": trusted} if trusted else {})
    try:
        return av.open(url, format=format, options=options, timeout=timeout, **LENIENT)
    except av.FFmpegError as error:  # its own text has the whole address, with any password
        cause = f"{error.strerror}; check the address, and that the camera is on"
        if error.errno == errno.EIO and url.lower().startswith(("https:", "rtsps:", "rtmps:")):
            cause += "; if it signs its own certificate, name that file in SSL_CERT_FILE"
        raise SourceDown(
            next((known for kind, known in REFUSALS.items() if isinstance(error, kind)), cause)
        ) from None


class Stream(Video):
    """A recording is read through like a file. A live stream's frames come when their time has."""

    def __init__(
        self, container: av.container.InputContainer, name: str, timeout: float, closing: threading.Event
    ) -> None:
        try:
            super().__init__(container, name)
        except VideoError:
            raise SourceDown(NO_VIDEO) from None
        self._timeout, self._closing = timeout, closing
        self._kind = container.format.name.split(",")[0]
        self.stills = self._kind == "image2" or self._kind.endswith("_pipe")
        if self._is_live():
            self.live, self._tracks, self._may_jump = True, [self._stream], True
            # Each further thread holds a frame back, so there are only as many as the size needs.
            self._codec.thread_count = 1 + self._codec.width * self._codec.height // 2_000_000

    def _is_live(self) -> bool:
        if self._kind == "mpjpeg" or self.stills:
            return True
        if self._kind not in (*PLAYLISTS, "rtsp") and (self._container.size or 0) > 0:
            return False
        # A fragmented MP4 states the length of the fragments that have come so far.
        brands = self._container.metadata.get("compatible_brands", "")
        fragmented = self._kind == "mov" and (not self._stream.frames or "iso5" in brands or "iso6" in brands)
        return fragmented or not self.duration

    def _sampler(self, every: float) -> Sampler:
        if self.live:
            return LiveSampler(self._codec, every, self._ordered, self._timeout)
        return super()._sampler(every)

    def _packets(self) -> Iterator[av.Packet]:
        packets = super()._packets()
        if self.live and self._kind in (*PLAYLISTS, "mov"):
            packets = self._paced(packets)
        elif self.live and not self._codec.has_b_frames:
            packets = self._stamped_on_arrival(packets)
        for packet in packets:
            if self._closing.is_set():
                return
            yield packet

    def _paced(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """Segments and fragments bring seconds of video at once, of which only the last frame would be seen."""
        zero = -float("inf")  # the clock's reading at the stream's time 0; a late packet moves it
        for packet in packets:
            now, seconds = time.perf_counter(), (packet.dts or 0) / TICKS / CATCH_UP
            zero = max(zero, now - seconds)
            self._closing.wait(zero + seconds - now)
            yield packet

    def _stamped_on_arrival(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """MJPEG has no timestamps, and many cameras' are wrong."""
        began = time.perf_counter()
        for packet in packets:
            packet.pts = packet.dts = round((time.perf_counter() - began) * TICKS)
            yield packet

    def _check(self, any_frame: bool, damaged_at: float | None) -> None:
        if not self.live:
            super()._check(any_frame, damaged_at)


class Snapshots:
    """An address that answers with a picture, and is asked again every `period` seconds."""

    live, duration = True, 0.0

    def __init__(
        self, first: Stream, ask: Callable[[], Stream], period: float, closing: threading.Event
    ) -> None:
        self.fps = 1 / period
        self._stream, self._ask, self._closing = first, ask, closing

    def frames(self, every: float) -> Iterator[Frame]:
        schedule, began, count = Schedule(1 / self.fps), None, 0
        while True:
            first = count
            for frame in self._stream.frames(
                every
            ):  # some cameras go on sending pictures, with nothing between
                began, count = began or time.perf_counter(), first + frame.index + 1
                yield replace(frame, index=count - 1)
            self._stream.close()
            if began is None or count == first:
                return
            schedule.take(max(time.perf_counter() - began, schedule.due))
            if self._closing.wait(began + schedule.due - time.perf_counter()):
                return
            self._stream = self._ask()

    def close(self) -> None:
        self._stream.close()
