"""Decoding a live stream: its looks fall on keyframes where they can, and it may not stay undecodable."""

import math
import time
from collections.abc import Iterable, Iterator

import av

from runtime.camera.device import SourceDown
from runtime.video.sampling import TICKS, Sampler

UNDECODABLE = "its frames cannot be decoded; check the camera's codec, and turn off its stream encryption"
# A decoder gives nothing before a keyframe, and with intra refresh nothing until the one after.
FAILED_KEYFRAMES = 3
KEYFRAME_SECONDS = 60.0  # the longest wait for them
SHORTEST_GOP = 0.25  # seconds; with less, any frame is cheap
SLACK = 0.1  # of the shorter of the two intervals, for a camera's uneven clock and the network


class LiveSampler(Sampler):
    """Raises `SourceDown` if packets keep coming for `timeout` seconds, and none gives a frame."""

    def __init__(self, codec: av.VideoCodecContext, every: float, ordered: bool, timeout: float) -> None:
        super().__init__(codec, every, ordered)
        self._every, self._timeout = every, timeout
        self._keyframe = math.inf  # the last one's time
        self._failing_since: float | None = None
        self._failed_keyframes = 0

    def frames(self, packets: Iterable[av.Packet]) -> Iterator[tuple[int, float, av.VideoFrame]]:
        return super().frames(map(self._aligned, packets) if self._skipping else packets)

    def _aligned(self, packet: av.Packet) -> av.Packet:
        """A look at a keyframe decodes one frame, and a look just before it decodes the whole GOP."""
        if packet.is_keyframe:
            now = (packet.pts or 0) / TICKS
            gop, self._keyframe = now - self._keyframe, now
            short, long = sorted((gop, self._every))
            # Unless one interval is a multiple of the other, following keyframes would change the rate of looks.
            in_step = gop > SHORTEST_GOP and abs(math.remainder(long, short)) < SLACK * short
            if in_step and 0 < self._schedule.due - now < short:
                self._schedule.restart(now, SLACK * short)
        return packet

    def _decode(self, packet: av.Packet | None) -> Iterator[tuple[int, float, av.VideoFrame]]:
        before = self._index
        yield from super()._decode(packet)
        if self._index != before:
            self._failing_since, self._failed_keyframes = None, 0
        elif packet is not None and (packet.pts or 0) / TICKS >= self._schedule.due:
            self._failing_since = self._failing_since or time.perf_counter()
            self._failed_keyframes += packet.is_keyframe
            patience = self._timeout + KEYFRAME_SECONDS * (self._failed_keyframes < FAILED_KEYFRAMES)
            if time.perf_counter() - self._failing_since > patience:
                raise SourceDown(UNDECODABLE)
