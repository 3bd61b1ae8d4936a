"""Decoding one frame in every so many seconds, and as few others as the codec allows."""

import heapq
import math
from collections.abc import Iterable, Iterator

import av

TICKS = 1_000_000  # a second, in the timestamps of the packets and frames here
LONGEST_BACKLOG = 1000  # packets, for a stream with few keyframes or none
# In these, a frame that is marked as no reference is needed by no other. HEVC's marks promise less.
DROPPABLE = ("h264", "mpeg2video")


class Schedule:
    """The first frame at or after each multiple of `every` seconds is due. With 0, all are."""

    def __init__(self, every: float) -> None:
        self._every = every
        self._origin = 0.0
        self.due = -math.inf  # seconds

    def take(self, time: float) -> bool:
        """Whether a frame at this time is due. If it is, the schedule moves on."""
        if time < self.due:
            return False
        if self._every:  # the microsecond makes a frame at 0.3 s due at 3 x 0.1 s
            passed = max(time - self._origin + 2e-6, 0) // self._every
            self.due = self._origin + (passed + 1) * self._every - 1e-6
        return True

    def restart(self, time: float, delay: float) -> None:
        """Make a frame at `time` due, and count the multiples from `delay` seconds after it."""
        self.due, self._origin = time, time + delay


class Sampler:
    """Turns packets into the frames that are due, each with its index among all frames and its time.

    Args:
        codec: The stream's decoder.
        every: Seconds between frames; 0 gives them all.
        ordered: Whether a packet's timestamp is its own frame's. If not, every frame has to be decoded.
    """

    def __init__(self, codec: av.VideoCodecContext, every: float, ordered: bool) -> None:
        self.damaged_at: float | None = None  # the time of the first packet that the decoder refused
        self._codec = codec
        self._ordered = ordered
        self._skipping = ordered and every > 0
        self._schedule = Schedule(every)
        self._unshown: list[int] = []  # a heap of timestamps, whose frames have not come out of the decoder
        self._index = -1
        self._time = 0.0

    def frames(self, packets: Iterable[av.Packet]) -> Iterator[tuple[int, float, av.VideoFrame]]:
        """Packets wait undecoded until one is due, and a keyframe that comes first makes them needless."""
        backlog: list[av.Packet] = []
        newest, fed = -math.inf, False
        for packet in packets:
            assert packet.pts is not None
            if packet.is_keyframe and self._idle(newest) and self._starts_afresh(packet, newest):
                backlog.clear()
                if fed:
                    self._codec.flush_buffers()
                    fed = False
            backlog.append(packet)
            if not packet.is_discard:  # an edit list hides it
                newest = max(newest, packet.pts / TICKS)
                if self._skipping or not self._ordered:
                    heapq.heappush(self._unshown, packet.pts)
            if not self._idle(newest) or len(backlog) >= LONGEST_BACKLOG:
                for waiting in backlog:
                    yield from self._decode(waiting)
                backlog.clear()
                fed = True
        if not self._idle(newest):
            yield from self._decode(None)

    def _idle(self, newest: float) -> bool:
        """Whether no packet so far holds a frame that is still wanted."""
        return self._skipping and newest < self._schedule.due

    def _starts_afresh(self, keyframe: av.Packet, newest: float) -> bool:
        """In an open GOP, frames shown just before a keyframe are stored after it, and need the earlier GOP."""
        time, length = (keyframe.pts or 0) / TICKS, (keyframe.duration or 0) / TICKS
        return time <= self._schedule.due or not self._codec.has_b_frames or time - newest < 1.5 * length

    def _decode(self, packet: av.Packet | None) -> Iterator[tuple[int, float, av.VideoFrame]]:
        if packet is not None and self._skipping and self._codec.name in DROPPABLE:
            early = (packet.pts or 0) / TICKS < self._schedule.due
            self._codec.skip_frame = "NONREF" if early else "DEFAULT"
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            # A recording may begin between two keyframes, which is no damage.
            if self._index >= 0 and self.damaged_at is None:
                self.damaged_at = self._time
            return
        for frame in frames:
            self._place(frame)
            if self._schedule.take(self._time):
                yield self._index, self._time, frame

    def _place(self, frame: av.VideoFrame) -> None:
        stamp, passed = frame.pts or 0, 0
        if not self._ordered and self._unshown:
            stamp = heapq.heappop(self._unshown)
        while self._skipping and self._unshown and self._unshown[0] <= stamp:
            heapq.heappop(self._unshown)
            passed += 1
        self._index += max(passed, 1) if self._index >= 0 else 1
        self._time = max(stamp / TICKS, self._time)
