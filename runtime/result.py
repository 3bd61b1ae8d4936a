"""What captioning gives back."""

from dataclasses import dataclass, field

import numpy as np

from runtime.errors import ImageError, ModelError

UNSURE_BELOW = 0.5
# A model that states no threshold was calibrated on agreement with references' words, and scores lower.
UNSTATED_UNSURE_BELOW = 0.2
UNSURE_MARK = "unsure: "


@dataclass(frozen=True)
class Caption:
    text: str
    confidence: float  # calibrated: the probability that the caption is right
    score: float = 0.0  # summed log-probability, the stop word included
    cut_off: bool = False  # the model had not stopped when the step limit came
    words: tuple[str, ...] = ()
    attention: np.ndarray | None = field(default=None, compare=False)  # [words, grid, grid]
    grounding: np.ndarray | None = field(default=None, compare=False)  # [words]: 1 - beta, with a sentinel
    unsure_below: float = field(default=UNSURE_BELOW, repr=False)  # the model's own threshold

    @property
    def unsure(self) -> bool:
        """Whether this is only the model's best guess."""
        return self.confidence < self.unsure_below

    @property
    def marked(self) -> str:
        """The text for a person to read, which says if it is unsure."""
        return UNSURE_MARK + self.text if self.unsure else self.text

    def __str__(self) -> str:
        return self.text


Result = Caption | ImageError | ModelError  # of one image among many
