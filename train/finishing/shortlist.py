"""The words that a model ever says. They are a fraction of its vocabulary, and int8 engines offer no others."""

from collections.abc import Iterable, Iterator

import numpy as np
from torch import Tensor

from runtime.beams import winner
from train.evaluation.scored_split import ScoredSplit
from train.models.model import Model
from train.models.reference import ReferenceCaptioner

COMMONEST = 256  # words that are kept in any case
MOST_IMAGES = 20_000
MOST_MISSED = 0.005  # the share of validation captions that may need another word
HEAVIEST_GFLOPS = 1.0  # behind a larger encoder, the steps are too small a part of the time


def find_shortlist(
    model: Model, training: Iterable[Tensor], *validation: ScoredSplit, kept: Iterable[int] = ()
) -> list[int] | None:
    """Every word said of the `training` batches, and those in `kept`.

    None if that list would not pay, or fails validation.
    """
    if model.encoder.gflops() > HEAVIEST_GFLOPS or len(model.vocabulary) < 2 * COMMONEST:
        return None
    words = set(range(COMMONEST)).union(kept, *best_tokens(model, training))
    held_out = (features for split in validation for features in split.batches())
    missed = np.mean([not words.issuperset(tokens) for tokens in best_tokens(model, held_out)])
    return sorted(words) if missed <= MOST_MISSED and 2 * len(words) <= len(model.vocabulary) else None


def best_tokens(model: Model, batches: Iterable[Tensor]) -> Iterator[list[int]]:
    """Each decoder's caption of each image."""
    reference = ReferenceCaptioner(model)
    traces = (trace for features in batches for image in reference.traces(features) for trace in image)
    return (best.tokens for trace in traces if (best := winner([trace], model.config.length_penalty)))
