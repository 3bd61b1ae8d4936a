"""Estimating which of Show and Tell's four classes a caption is in, from its CIDEr-D.

The thresholds are fitted on the ratings that Hodosh, Young and Hockenmaier (2013) published with Flickr8k.
"""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from statistics import median

import numpy as np

from train.datasets import Dataset, Example
from train.datasets.text import read_lines
from train.metrics import score

log = logging.getLogger("edgecap")
CLASSES = {
    4: "Describes without errors",
    3: "Describes with minor errors",
    2: "Somewhat related to the image",
    1: "Unrelated to the image",
}
RATINGS_FILE = "ExpertAnnotations.txt"
FEWEST_IMAGES = 100
_LINE = re.compile(r"(\S+)\s+(\S+)#(\d+)((?:\s+[1-4]){3})")  # image, caption's image#number, three ratings


@dataclass(frozen=True)
class Rater:
    """Shares are of the pairs left out of the fit, whose rating is the median of three people's."""

    thresholds: tuple[float, ...]  # the CIDEr-D above which a caption is in class 2, 3 and 4
    fitted_pairs: int
    held_out_pairs: int
    exact: float
    within_one: float
    commonest: float  # the agreement that always naming the commonest class would have
    recall: tuple[float, ...]  # for classes 1 to 4, the share of its pairs that is estimated exactly

    def rate(self, cider: float) -> int:
        return 1 + int(np.searchsorted(self.thresholds, cider))


# What `rater_for` gives on Flickr8k; a test derives it again.
FLICKR8K = Rater(
    thresholds=(0.0459, 0.2511, 0.5653),
    fitted_pairs=2871,
    held_out_pairs=2951,
    exact=0.6513,
    within_one=0.9610,
    commonest=0.5754,
    recall=(0.8080, 0.4564, 0.3333, 0.5325),
)


@dataclass(frozen=True)
class _Pair:
    caption: str
    references: tuple[str, ...]
    rating: int


def rater_for(dataset: Dataset) -> Rater:
    """Fitted on the data set's own ratings if it has them, else Flickr8k's stored thresholds."""
    folder = dataset.source if dataset.source.is_dir() else dataset.source.parent
    if path := next(chain(folder.glob(RATINGS_FILE), folder.glob(f"*/{RATINGS_FILE}")), None):
        rated = _read(path, dataset)
        if len(rated) >= FEWEST_IMAGES:
            return _fit(rated)
        log.warning("%s rates only %d of these images; using Flickr8k's stored thresholds", path, len(rated))
    return FLICKR8K


def _read(path: Path, dataset: Dataset) -> dict[Example, list[_Pair]]:
    examples = {example.path.name: example for example in dataset.split("all")}
    rated = defaultdict(list)
    for found in filter(None, map(_LINE.fullmatch, read_lines(path))):
        image, origin, number = examples.get(found[1]), examples.get(found[2]), int(found[3])
        if image and origin and number < len(origin.captions):
            # A rated caption can be one of the image's own references, which a model's caption never is.
            others = tuple(text for n, text in enumerate(image.captions) if (image, n) != (origin, number))
            if others:
                rating = int(median(map(int, found[4].split())))
                rated[image].append(_Pair(origin.captions[number], others, rating))
    return rated


def _fit(rated: dict[Example, list[_Pair]]) -> Rater:
    """Every second image is left out. The thresholds give the others' classes the sizes that people gave them."""
    rows = []
    # One pair of each image at a time, so that CIDEr-D weighs words as it does when the split is scored.
    for pairs in zip_longest(*rated.values()):
        references = [pair.references if pair else e.captions for e, pair in zip(rated, pairs, strict=True)]
        scores = score([pair.caption if pair else "" for pair in pairs], references).image_cider
        rows += [(index % 2, scores[index], pair.rating) for index, pair in enumerate(pairs) if pair]
    side, cider, rating = np.array(rows).T
    fit = side == 0
    thresholds = np.quantile(cider[fit], [np.mean(rating[fit] < level) for level in (2, 3, 4)])
    truth = rating[~fit].astype(int)
    error = np.abs(1 + np.searchsorted(thresholds, cider[~fit]) - truth)
    sizes = np.bincount(truth, minlength=5)[1:]
    return Rater(
        thresholds=tuple(thresholds.tolist()),
        fitted_pairs=int(fit.sum()),
        held_out_pairs=len(truth),
        exact=float(np.mean(error == 0)),
        within_one=float(np.mean(error <= 1)),
        commonest=float(sizes.max() / len(truth)),
        recall=tuple((np.bincount(truth, error == 0, 5)[1:] / sizes.clip(1)).tolist()),
    )
