"""Captioning a split with a checkpoint, at several beams and in each direction."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import torch

from runtime.options import DEFAULT_BEAM, DIRECTIONS
from runtime.result import Caption
from train import hardware
from train.checkpoint import Checkpoint
from train.datasets import Dataset
from train.evaluation.calibration import calibration_of
from train.evaluation.outcome import Evaluation, Row
from train.evaluation.scored_split import ScoredSplit
from train.evaluation.scorer import Scorer, Scoring
from train.evaluation.unseen import unseen
from train.metrics import References, tokenize
from train.metrics.naming import names_subject
from train.models.reference import ReferenceCaptioner

log = logging.getLogger("edgecap")
ALL = "all"


def evaluate_checkpoint(
    dataset: Dataset,
    checkpoint: Checkpoint,
    beams: Sequence[int] = (DEFAULT_BEAM,),
    direction: str = "combined",
    scoring: Scoring = Scoring(),  # noqa: B008
) -> Evaluation:
    """One row for each beam. With `direction="all"`, a two-way model gets three."""
    model, record = checkpoint.model.to(hardware.device()), checkpoint.training
    two_way = len(set(model.reversed)) > 1
    directions = (DIRECTIONS if two_way else ("combined",)) if direction == ALL else (direction,)
    for beam in beams:  # a wrong option should not have to wait for the features
        model.search(beam, directions[0]).decoders(model.reversed)

    scorer = _scorer(dataset, checkpoint, scoring)
    scorer.guard_saving((beam, name if two_way else None) for beam in beams for name in directions)
    split = ScoredSplit(model, [replace(one, captions=one.captions or ("",)) for one in scorer.examples])
    if unreadable := len(scorer.examples) - len(split.examples):
        scorer.failures.append(f"{unreadable} image(s) could not be read and are left out of the scores.")
        readable = {example.path for example in split.examples}
        scorer.examples = tuple(example for example in scorer.examples if example.path in readable)
    finished = record.get("validation") is not None
    if not finished:
        scorer.warn("this checkpoint's training has not finished: it has no length penalty or confidence yet")
    deletes_rare = scorer.has_references and record.get("options", {}).get("delete_rare")
    common = _without_rare_words(split) if deletes_rare else None

    rows: dict[str, list[Row]] = {name: [] for name in directions}
    for beam in beams:
        found = _every_direction(split, beam) if len(rows) > 1 else [split.captions(beam, directions[0])]
        for name, captions in zip(directions, found, strict=True):
            texts, confidence = [one.text for one in captions], [one.confidence for one in captions]
            unsure = [bool(one.unsure) for one in captions] if finished else None
            row = scorer.row(split.references, texts, beam, name if two_way else None, unsure)
            row = replace(row, cut_off=fmean(one.cut_off for one in captions), confidence=tuple(confidence))
            if finished and row.scores and len(captions) > 1:
                named = _subjects_named(split, texts)
                row = replace(row, calibration=calibration_of(confidence, row.scores.image_cider, named))
            rows[name].append(replace(row, rare_deleted=common.score(texts) if common else None))
    return scorer.finish(checkpoint.name, [row for table in rows.values() for row in table])


def _scorer(dataset: Dataset, checkpoint: Checkpoint, scoring: Scoring) -> Scorer:
    """Leave out the photos that were trained on, unless they are what was asked for."""
    split = scoring.split or dataset.scoring_split
    examples, overlap = unseen(dataset.split(split), checkpoint, keep=scoring.split in ("train", ALL))
    scorer = Scorer(dataset, scoring, examples, [checkpoint.path])
    if overlap:
        scorer.warn(overlap)
    if not checkpoint.knows_its_photos:
        scorer.warn_of_training_split()
        unknown = f"{checkpoint.name} does not record all its training photos"
        if dataset.seeded or (split == "val" and not dataset.train):
            scorer.warn(f"{unknown}; if it learnt from this data, it may have seen the scored ones")
        else:
            log.info("%s, so any overlap with these is unknown", unknown)
    return scorer


@torch.inference_mode()
def _every_direction(split: ScoredSplit, beam: int) -> list[list[Caption]]:
    """Captions for each of `DIRECTIONS`. The decoders search independently, so one search serves all."""
    model, reference = split.model, ReferenceCaptioner(split.model, beam)
    chosen = [model.search(beam, direction).decoders(model.reversed) for direction in DIRECTIONS]
    captions: list[list[Caption]] = [[] for _ in chosen]
    for features in split.batches(beam):
        traces, priors = reference.traces(features), model.confidence(features)[:, 0].tolist()
        for decoders, found in zip(chosen, captions, strict=True):
            found += reference.postprocessor.captions(
                ([image[i] for i in decoders] for image in traces), priors
            )
    return captions


def _subjects_named(split: ScoredSplit, captions: Sequence[str]) -> list[bool] | None:
    """None for a model whose confidence is not about the subject."""
    if split.model.config.unsure_below is None:
        return None
    return [names_subject(text, one.captions) for text, one in zip(captions, split.examples, strict=True)]


def _without_rare_words(split: ScoredSplit) -> References:
    known = split.model.vocabulary.ids
    return References(
        [
            [" ".join(word for word in tokenize(text) if word in known) for text in example.captions]
            for example in split.examples
        ]
    )
