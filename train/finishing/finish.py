"""Everything that follows the last epoch."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import torch

from train.evaluation.scored_split import ScoredSplit
from train.finishing.confidence import ENOUGH, fit_confidence, make_familiar
from train.finishing.penalty import choose_penalty
from train.finishing.shortlist import MOST_IMAGES, find_shortlist
from train.inputs.features import FeatureCache
from train.inputs.imagined import Pairing
from train.loop.stages import Material
from train.metrics import Scores
from train.models.model import Model
from train.models.rehearsal_set import RehearsalSet

log = logging.getLogger("edgecap")
MOST_FITTED = 2000  # validation photos that the confidence is fitted on
MOST_HELD_OUT = 1500  # and photos of the later sources


def finish(
    model: Model,
    material: Material,
    source: Model | None,
    history: Sequence[dict[str, Any]],
    inherited: Iterable[int],
) -> tuple[Scores, list[int] | None]:
    """Complete `model`, which was fine-tuned from `source`. Gives its validation scores and its shortlist.

    The shortlist keeps the `inherited` words.
    """
    mixture, recipe = material.mixture, material.corpus.recipe
    validation = ScoredSplit(model, mixture.val)
    # The last epochs' photos, whose features are at hand.
    last = history[-1]["stage_index"]
    epochs = sum(entry["stage_index"] == last for entry in history)
    rows = material.shown(recipe.stages[last], len(history) - epochs, epochs)
    rows = np.random.default_rng(0).permutation(rows[rows < mixture.photos])[:MOST_IMAGES]
    seen = FeatureCache(model.encoder, exact=False).features(
        [e.path for e in mixture.train], 0, rows.tolist()
    )
    model.rehearsal = _rehearsal_set(model, torch.cat(list(seen.sample(_room(model)))), material.source)

    few = len(validation.examples) < ENOUGH
    if few:
        log.warning("With under %d validation images, scores mean little", ENOUGH)
    # A source's length penalty is never kept: it would put the longest of a user's captions on every photo.
    penalty, scores = choose_penalty(model, validation, (0.0,) if source and few else recipe.length_penalties)
    model.config = replace(model.config, length_penalty=penalty)
    # The source's confidence was fitted on photos that this data does not show.
    if source and (few or material.source):
        make_familiar(model, seen, [example.path for example in validation.examples], material.source)
        return scores, None
    others = [mixture.held_out[row] for row in np.random.default_rng(0).permutation(len(mixture.held_out))]
    some = (
        validation
        if len(mixture.val) <= MOST_FITTED
        else ScoredSplit(model, mixture.val[:: len(mixture.val) // MOST_FITTED + 1])
    )
    splits = [some, *([ScoredSplit(model, others[:MOST_HELD_OUT], exact=False)] if others else [])]
    fit_confidence(model, splits, seen)
    if few or source:
        return scores, None
    training = chain(seen.sample(MOST_IMAGES), _imagined(model, material))
    return scores, find_shortlist(model, training, *splits, kept=_taught(material).union(inherited))


def _imagined(model: Model, material: Material) -> Iterator[torch.Tensor]:
    """Some scenes that have no photo, and whose words no photo may draw out."""
    mixture = material.mixture
    rows = np.random.default_rng(0).permutation(np.arange(mixture.photos, len(mixture.train)))[:MOST_IMAGES]
    if len(rows):
        pairing, paths = Pairing(mixture, rows, 0), [example.path for example in mixture.train]
        real = FeatureCache(model.encoder, exact=False).features(paths, 0, pairing.photos.tolist())
        features = pairing.imagine(real)
        rows = rows[features.readable[rows]]
        for start in range(0, len(rows), 64):
            yield features.stored(rows[start : start + 64]).to(model.device).float()


def _taught(material: Material) -> set[int]:
    """The words of the teacher's best guesses."""
    captions = material.corpus.captions
    rows = (row for part in material.mixture.parts if part.kind == "taught" for row in part.rows)
    tokens = (token for row in rows for ids in captions.of(row)[:1] for token in ids)
    return {token for token in tokens if token < captions.vocabulary.unknown}


def _room(model: Model) -> int:
    return RehearsalSet.room(model.encoder.regions, model.encoder.channels)


def _rehearsal_set(model: Model, features: torch.Tensor, source: Model | None) -> RehearsalSet:
    """After fine-tuning, up to a quarter of the set goes to the new photos."""
    if source is None or (old := source.rehearsal) is None:
        return RehearsalSet.of(features)
    codes = torch.cat([old.encode(features[: _room(model) // 4].cpu()), old.codes])
    return RehearsalSet(codes[: _room(model)], old.centroids)
