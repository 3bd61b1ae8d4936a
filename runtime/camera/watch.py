"""The camera loop, as an iterator."""

import os
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

from runtime.camera.feed import Arrival, Feed
from runtime.camera.narrator import Narrator, Verdict
from runtime.camera.observation import NO_SIGNAL, Observation
from runtime.camera.options import WatchOptions
from runtime.camera.sources import find_source
from runtime.captioner import Captioner
from runtime.video.sampling import Schedule

PATIENCE = 0.1  # seconds that the loop waits for a frame before it looks at `stop` and the window again
BATCH = 12  # frames of a file that are captioned together, when every frame is and none is drawn
LOST = Verdict("lost", NO_SIGNAL)


@dataclass(frozen=True)
class Step:
    """One turn of the loop, for callers that draw every frame or must act while there is none."""

    observation: Observation | None  # None when no frame came in time
    sampled: bool  # False for a frame between two `every`s, which carries the earlier caption
    lost: bool  # whether a live source is down
    fps: float  # as the source states it
    duration: float | None  # seconds; None when live
    outage: Observation | None = None  # on the first step of an outage, its `lost` observation

    @property
    def reported(self) -> Observation | None:
        """What iterating a `Watch` gives for this step: a frame that was looked at, or the start of an outage."""
        return self.observation if self.sampled else self.outage


class Watch:
    """Captions of a camera, a stream or a video file, with one `lost` observation for each outage.

    The source is opened when iteration starts, and released when the loop is left.

        for seen in Watch(0, Captioner()):
            if seen.changed:
                print(seen.label)

    Args:
        source: A camera's number, an address, a GStreamer pipeline, `"picamera"` or a video file.
        captioner: Any number of watches, each on its own thread, may share one.
        options: How often to look, and how long to wait.
    """

    def __init__(
        self,
        source: str | int | os.PathLike[str],
        captioner: Captioner,
        options: WatchOptions | None = None,
    ) -> None:
        self.attention = False  # may be switched at any time; ignored if the model has none
        self.captioner = captioner
        self.options = options or WatchOptions()
        self._source = find_source(source, self.options)
        self.name = self._source.name  # without any password
        self.path = self._source.path  # None unless the source is a file
        self.stopped = False

    def stop(self) -> None:
        """End the iteration. Safe from another thread and from a signal handler."""
        self.stopped = True

    def __iter__(self) -> Generator[Observation, None, None]:
        with closing(self.steps(between=False)) as steps:
            yield from (step.reported for step in steps if step.reported)

    def steps(self, between: bool = True) -> Generator[Step, None, None]:
        """A step for each frame, and ten a second while none comes.

        Without `between`, the frames between two looks are left out, and decoded only where the codec needs them.
        """
        # Either this loop or the source picks the frames that are due.
        ours, theirs = (self.options.every, 0.0) if between else (0.0, self.options.every)
        batch = 1 if between or self.options.every else BATCH
        with closing(Feed(self._source, theirs, self.options.wait, batch)) as feed:
            before: Verdict | None = None
            for arrival, verdict, sampled in self._verdicts(feed, ours):
                if self.stopped:
                    return
                lost, changed, before = verdict is LOST, verdict != before, verdict
                seen = _observe(arrival, verdict, changed or lost, feed.live) if arrival and verdict else None
                observation, outage = (None, seen) if lost else (seen, None)
                yield Step(observation, sampled, lost, feed.fps, feed.duration, outage)

    def _verdicts(self, feed: Feed, every: float) -> Iterator[tuple[Arrival | None, Verdict | None, bool]]:
        """Each arrival, or None after a wait; the verdict that stands then; and whether the frame was looked at."""
        narrator, schedule, verdict = Narrator(self.captioner, self.options), Schedule(every), None
        while True:
            try:
                arrivals = feed.take(PATIENCE)
            except EOFError:
                return
            if not arrivals:
                yield None, verdict, False
            elif arrivals[0].cause:  # what comes back is captioned at once, whatever was seen before
                narrator, schedule, verdict = Narrator(self.captioner, self.options), Schedule(every), LOST
                yield arrivals[0], verdict, False
            elif schedule.take(arrivals[0].frame.time):  # several come only when all are due
                attention = self.attention and self.captioner.has_attention
                verdicts = narrator.describe([arrival.frame for arrival in arrivals], attention)
                for arrival, verdict in zip(arrivals, verdicts, strict=True):
                    yield arrival, verdict, True
            else:
                yield arrivals[0], verdict, False


def _observe(arrival: Arrival, verdict: Verdict, changed: bool, live: bool) -> Observation:
    return Observation(
        frame=arrival.frame.index,
        time=arrival.frame.time,
        caption=verdict.text,
        confidence=verdict.confidence,
        latency_ms=(time.perf_counter() - arrival.at) * 1000,
        state=verdict.state,
        changed=changed,
        clock=datetime.now().astimezone() if live else None,
        picture=arrival.frame.picture,
        attention=verdict.attention,
        cause=arrival.cause,
    )
