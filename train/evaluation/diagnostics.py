"""Whether a model's confidence means anything."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

BINS = 10


@dataclass(frozen=True)
class Calibration:
    """How well `Caption.confidence` foretells that a caption is fair: it names the subject."""

    cider_more_confident: float  # of each half of the images
    cider_less_confident: float
    mean: float  # confidence
    fair: float  # the share of captions that are
    error: float  # the gap between those two, averaged over equal-sized bins of rising confidence


def calibration_of(confidence: Sequence[float], cider: np.ndarray, fair: np.ndarray) -> Calibration:
    """Needs two images or more."""
    order = np.argsort(confidence, kind="stable")
    stated, cider = np.asarray(confidence)[order], cider[order]
    fair = fair[order]
    less, more = np.array_split(cider, 2)
    error = sum(abs(gaps.sum()) for gaps in np.array_split(stated - fair, BINS)) / len(cider)
    return Calibration(*map(float, (more.mean(), less.mean(), stated.mean(), fair.mean(), error)))
