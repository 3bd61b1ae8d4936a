"""From frames to steady captions: when the model runs, and when its answer replaces the one on show."""

from collections import Counter, deque
from dataclasses import dataclass, field, replace

import numpy as np

from runtime.camera.observation import FAULT_TEXT, Fault, State
from runtime.camera.options import WatchOptions
from runtime.camera.scene import SMALLEST_SIDE, Scene
from runtime.captioner import Captioner
from runtime.video import ArrayPicture, Picture


@dataclass(frozen=True)
class Verdict:
    """Two verdicts are equal when a person would read the same words."""

    state: State
    text: str
    confidence: float = field(default=0.0, compare=False)
    attention: np.ndarray | None = field(default=None, compare=False)


class Steadier:
    """Keeps a verdict until it has not been proposed for `hold` seconds, then takes the commonest since."""

    def __init__(self, hold: float) -> None:
        self._hold = hold
        self._shown: Verdict | None = None
        self._confirmed = 0.0
        self._rivals: deque[Verdict] = deque(maxlen=1000)

    def choose(self, proposed: Verdict, time: float, at_once: bool = False) -> Verdict:
        if at_once or self._shown is None or proposed == self._shown:
            self._shown = proposed
        else:
            self._rivals.appendleft(proposed)  # newest first, so that it wins a tie
            if time - self._confirmed < self._hold - 1e-6:
                return self._shown
            self._shown = Counter(self._rivals).most_common(1)[0][0]
        self._confirmed = time
        self._rivals.clear()
        return self._shown


class Narrator:
    def __init__(self, captioner: Captioner, options: WatchOptions) -> None:
        self._captioner = captioner
        self._options = options
        self._steadier = Steadier(options.hold)
        self._fault: Fault | None = None
        # The last frame that the model saw. Comparing with it, not the previous frame, catches slow changes.
        self._seen: tuple[Scene, Verdict] | None = None

    def describe(self, picture: Picture | ArrayPicture, time: float, attention: bool) -> Verdict:
        side = self._captioner.size
        rgb = picture.rgb((side, side))
        scene = Scene.of(rgb if side >= SMALLEST_SIDE else picture.rgb((SMALLEST_SIDE, SMALLEST_SIDE)))
        self._fault = scene.fault(self._fault)
        if self._fault:
            return Verdict(self._fault, FAULT_TEXT[self._fault])
        cut = False
        if self._seen is None or scene.differs(self._seen[0]):
            cut = self._seen is not None and scene.is_cut_from(self._seen[0])
            self._seen = scene, self._caption(rgb, attention)
        elif attention and self._seen[1].attention is None:
            self._seen = scene, self._caption(rgb, attention)
        return self._steadier.choose(self._seen[1], time, at_once=cut)

    def _caption(self, rgb: np.ndarray, attention: bool) -> Verdict:
        caption = self._captioner.caption(rgb, attention=attention)
        if self._options.unsure_below is not None:
            caption = replace(caption, unsure_below=self._options.unsure_below)
        state: State = "unsure" if caption.unsure else "ok"
        return Verdict(state, caption.text, caption.confidence, caption.attention)
