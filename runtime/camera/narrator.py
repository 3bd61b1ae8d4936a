"""From frames to steady captions: when the model runs, and when its answer replaces the one on show."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from runtime.camera.observation import FAULT_TEXT, Fault, State
from runtime.camera.options import WatchOptions
from runtime.camera.scene import SMALLEST_SIDE, Scene
from runtime.captioner import Captioner
from runtime.result import Caption
from runtime.video import ArrayPicture, Frame, Picture


@dataclass(frozen=True)
class Verdict:
    """Two verdicts are equal when a person would read the same words."""

    state: State
    text: str
    confidence: float = field(default=0.0, compare=False)
    attention: np.ndarray | None = field(default=None, compare=False)


@dataclass(frozen=True)
class FrameCheck:
    """What is known of a frame before the model runs."""

    fault: Fault | None
    rgb: np.ndarray | None = None  # the model's input, if the frame needs a caption of its own
    cut: bool = False


class Debouncer:
    """Keeps a verdict until it has not been proposed for `hold` seconds, then takes the commonest since."""

    def __init__(self, hold: float) -> None:
        self._hold = hold
        self._shown: Verdict | None = None
        self._confirmed = 0.0
        self._candidates: deque[Verdict] = deque(maxlen=1000)

    def choose(self, proposed: Verdict, time: float, at_once: bool = False) -> Verdict:
        if at_once or self._shown is None or proposed == self._shown:
            self._shown = proposed
        else:
            self._candidates.appendleft(proposed)  # newest first, so that it wins a tie
            if time - self._confirmed < self._hold - 1e-6:
                return self._shown
            self._shown = Counter(self._candidates).most_common(1)[0][0]
        self._confirmed = time
        self._candidates.clear()
        return self._shown


class Narrator:
    def __init__(self, captioner: Captioner, options: WatchOptions) -> None:
        self._captioner = captioner
        self._options = options
        self._debouncer = Debouncer(options.hold)
        self._fault: Fault | None = None
        # The last frame that the model saw. Comparing with it, not the previous frame, catches slow changes.
        self._seen: Scene | None = None
        self._answer: Verdict | None = None

    def describe(self, frames: Sequence[Frame], attention: bool = False) -> list[Verdict]:
        """Which frames need the model depends on their pixels alone, so those of one call share a batch."""
        unanswered = attention and self._answer is not None and self._answer.attention is None
        side = self._captioner.size
        # All are scaled first, since each whole frame pushes the checks' code and tables out of the caches.
        scaled = [(frame.picture, frame.picture.rgb((side, side))) for frame in frames]
        checks = [self._check(picture, rgb, unanswered) for picture, rgb in scaled]
        captions = self._caption([check.rgb for check in checks if check.rgb is not None], attention)
        verdicts = []
        for frame, check in zip(frames, checks, strict=True):
            if check.rgb is not None:
                self._answer = self._verdict(next(captions))
            if check.fault:
                verdicts.append(Verdict(check.fault, FAULT_TEXT[check.fault]))
            else:
                assert self._answer is not None
                verdicts.append(self._debouncer.choose(self._answer, frame.time, at_once=check.cut))
        return verdicts

    def _check(self, picture: Picture | ArrayPicture, rgb: np.ndarray, again: bool) -> FrameCheck:
        scene = Scene.of(rgb if len(rgb) >= SMALLEST_SIDE else picture.rgb((SMALLEST_SIDE, SMALLEST_SIDE)))
        self._fault = scene.fault(self._fault)
        if self._fault or not (again or self._seen is None or scene.differs(self._seen)):
            return FrameCheck(self._fault)
        before, self._seen = self._seen, scene
        return FrameCheck(None, rgb, cut=before is not None and scene.is_cut_from(before))

    def _caption(self, images: list[np.ndarray], attention: bool) -> Iterator[Caption]:
        if len(images) > 1 and not attention:
            return iter(list(self._captioner.caption_many(images, len(images))))
        return (self._captioner.caption(rgb, attention=attention) for rgb in images)

    def _verdict(self, caption: Caption) -> Verdict:
        if self._options.unsure_below is not None:
            caption = replace(caption, unsure_below=self._options.unsure_below)
        return Verdict(
            "unsure" if caption.unsure else "ok", caption.text, caption.confidence, caption.attention
        )
