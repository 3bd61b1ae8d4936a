"""Training from options to a finished checkpoint."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from filelock import FileLock, Timeout

from runtime.errors import EdgecapError
from train import hardware
from train.checkpoint import Checkpoint, load_checkpoint, pack_photos
from train.datasets import Dataset, identities
from train.datasets.sources import Mixture, Source, mix
from train.finishing.finish import finish
from train.inputs.batches import TokenisedCaptions
from train.inputs.features import FeatureCache
from train.inputs.taught import taught
from train.loop import distributed
from train.loop.fit import fit
from train.loop.initial import initial_model
from train.loop.plan import Plan, Training, make_plan
from train.loop.run import Run
from train.loop.stages import Material

__all__ = ["Source", "Training", "train"]
log = logging.getLogger("edgecap")


def train(data: Dataset | Sequence[Source], training: Training) -> Checkpoint:
    """Train, or go on with the same run if its folder holds one. Under `torchrun`, call it in every process.

    Of several sources, the first one is validated on.
    """
    mixture = mix([Source(data)] if isinstance(data, Dataset) else data)
    plan = make_plan(training, mixture)
    plan.folder.mkdir(parents=True, exist_ok=True)
    try:
        with (
            distributed.process_group(),
            nullcontext() if distributed.rank() else FileLock(plan.folder / ".lock", 0),
        ):
            return _train(plan, mixture)
    except Timeout as error:
        raise EdgecapError(
            f"another process is training in {plan.folder}; wait, or choose another --out"
        ) from error


def _train(plan: Plan, mixture: Mixture) -> Checkpoint:
    run, device = Run(plan.folder, plan.options), hardware.device()
    with distributed.leader_first():
        run.clear_partial_files()
        model = run.resume()
        if model and run.validation:
            log.info("Finished after epoch %d in %s", len(run.history), run.folder)
            return load_checkpoint(run.best)
        if model:
            log.info("Resuming in epoch %d in %s", len(run.history) + 1, run.folder)
        init, teacher = (path and load_checkpoint(path) for path in (plan.init, plan.teacher))
        source, teaching = (found.model.to(device) if found else None for found in (init, teacher))
        if teacher:
            splits = mixture.train, mixture.val, mixture.held_out
            examples, val, held_out = (taught(split, teacher.model, teacher.name) for split in splits)
            mixture = replace(mixture, train=examples, val=val, held_out=held_out)
        torch.manual_seed(plan.recipe.seed)
        model = (model or initial_model(plan, mixture, source, teaching)).to(device)
    run.facts = _facts(mixture, [found for found in (init, teacher) if found])
    words = len(model.vocabulary.words)
    log.info("Training on %d images, with %d words, on %s", mixture.photos, words, device)
    source = None if plan.recipe.continues else source
    frozen = not any(stage.encoder_rate for stage in plan.recipe.stages)
    material = Material(
        mixture,
        TokenisedCaptions(mixture.train, model.vocabulary, plan.recipe),
        teaching,
        source if source and source.rehearsal and frozen else None,
        len(source.vocabulary.words) if source and plan.few else 0,
    )
    model = fit(run, model, material)
    if not distributed.rank():
        inherited = (init and init.training.get("shortlist")) or ()
        scores, run.shortlist = finish(model, material, source, run.history, inherited)
        run.finish(model, scores.as_dict())
        if not frozen:  # no other run has this encoder
            FeatureCache(model.encoder, exact=False).shards.discard()
    return Checkpoint(run.best, model, run.record)


def _facts(mixture: Mixture, parents: list[Checkpoint]) -> dict[str, Any]:
    sources = [
        {"name": part.name, "captions": part.kind, "photos": len(part.rows), "weight": part.weight}
        for part in mixture.parts
    ]
    return {
        "sources": sources,
        "validation_teacher": next((one.teacher for one in mixture.val if one.teacher), None),
        "photos": pack_photos(identities(mixture.train[: mixture.photos]), parents),
        "all_photos": all(parent.knows_its_photos for parent in parents),
    }
