"""What the loop reports about one frame."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Literal

import numpy as np

from runtime.result import UNSURE_MARK
from runtime.video import ArrayPicture, Picture

Fault = Literal["dark", "blank", "blurred"]
State = Literal["ok", "unsure", "lost"] | Fault

FAULT_TEXT: dict[Fault, str] = {
    "dark": "too dark to see",
    "blank": "the picture is blank",
    "blurred": "too blurred to see",
}
NO_SIGNAL = "no signal"


@dataclass(frozen=True)
class Observation:
    frame: int  # counts every frame that the source gave, so skipped frames leave gaps
    time: float  # seconds from the start of a clip, or since a live source's first frame
    caption: str
    confidence: float
    latency_ms: float  # from the decoded frame's arrival to this observation
    state: State
    changed: bool  # whether `label` differs from the previous observation's
    clock: datetime | None  # the time of day; None for a file
    picture: Picture | ArrayPicture = field(repr=False, compare=False)  # in an outage, the last one or black
    attention: np.ndarray | None = field(default=None, repr=False, compare=False)  # [words, grid, grid]
    cause: str | None = None  # why the source is lost

    @property
    def image(self) -> np.ndarray:
        """The frame in RGB: uint8 `[height, width, 3]`."""
        return self.picture.rgb()

    @cached_property
    def bgr(self) -> np.ndarray:
        """The frame in OpenCV's order."""
        return self.picture.bgr()

    @property
    def unsure(self) -> bool:
        """Whether the caption is only the model's best guess."""
        return self.state == "unsure"

    @property
    def label(self) -> str:
        """The caption as people see and hear it."""
        return UNSURE_MARK + self.caption if self.unsure else self.caption

    def record(self) -> dict[str, object]:
        """The fields of a JSON line."""
        return {
            "frame": self.frame,
            "time": round(self.time, 3),
            "caption": self.caption,
            "confidence": round(self.confidence, 4),
            "unsure": self.unsure,
            "latency_ms": round(self.latency_ms, 2),
            "state": self.state,
            "changed": self.changed,
            **({"clock": self.clock.isoformat(timespec="milliseconds")} if self.clock else {}),
            **({"cause": self.cause} if self.cause else {}),
        }
