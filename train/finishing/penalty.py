"""Choosing the length penalty on validation."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from runtime.result import Caption
from train.evaluation.scored_split import ScoredSplit
from train.metrics import Scores
from train.models.model import Model
from train.models.reference import ReferenceCaptioner

log = logging.getLogger("edgecap")
PENALTY_COST = 0.005  # CIDEr that a length penalty must gain, since without one the search can stop sooner


def choose_penalty(model: Model, validation: ScoredSplit, penalties: Sequence[float]) -> tuple[float, Scores]:
    """The best of `penalties`, and its scores at the default beam."""
    reference = ReferenceCaptioner(model)
    reference.search = replace(
        reference.search, length_penalty=max(penalties)
    )  # every beam is run to its end
    traces = [image for features in validation.batches() for image in reference.traces(features)]
    scores = {}
    for penalty in penalties:
        postprocessor = replace(model.postprocessor(), length_penalty=penalty)
        captions = [postprocessor.caption(image, 0.0) for image in traces]
        scores[penalty] = validation.references.score(
            [c.text if isinstance(c, Caption) else "" for c in captions]
        )
    if len(scores) > 1:
        log.info(
            "CIDEr by length penalty: %s", ", ".join(f"{p:g}: {100 * s.cider:.1f}" for p, s in scores.items())
        )
    chosen = max(scores, key=lambda penalty: scores[penalty].cider - PENALTY_COST * bool(penalty))
    return chosen, scores[chosen]
