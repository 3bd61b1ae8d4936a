"""Whether a model's confidence means anything."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

BINS = 10
FAIR_CIDER = 0.5


@dataclass(frozen=True)
class Calibration:
    """How well `Caption.confidence` foretells that a caption is fair, in the sense that it was fitted to."""

    cider_more_confident: float  # of each half of the images
    cider_less_confident: float
    mean: float  # confidence
    fair: float  # the share of captions that are
    error: float  # the gap between those two, averaged over equal-sized bins of rising confidence
    fair_by: Literal["subject", "cider"]


def calibration_of(
    confidence: Sequence[float], cider: np.ndarray, named: Sequence[bool] | None
) -> Calibration:
    """Needs two images or more.

    `named` tells which captions name their subject. It is None for a confidence that foretells `FAIR_CIDER`.
    """
    order = np.argsort(confidence, kind="stable")
    stated, cider = np.asarray(confidence)[order], cider[order]
    fair = cider >= FAIR_CIDER if named is None else np.asarray(named)[order]
    less, more = np.array_split(cider, 2)
    error = sum(abs(gaps.sum()) for gaps in np.array_split(stated - fair, BINS)) / len(cider)
    return Calibration(
        cider_more_confident=float(more.mean()),
        cider_less_confident=float(less.mean()),
        mean=float(stated.mean()),
        fair=float(fair.mean()),
        error=float(error),
        fair_by="cider" if named is None else "subject",
    )
