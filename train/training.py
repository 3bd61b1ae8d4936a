"""Training from options to a finished checkpoint."""

import logging
from contextlib import nullcontext

import torch
from filelock import FileLock, Timeout

from runtime.errors import EdgecapError
from train import hardware
from train.checkpoint import Checkpoint
from train.datasets import Dataset
from train.evaluation.scoring import ScoredSplit
from train.finishing.confidence import ENOUGH, calibrate
from train.finishing.shortlist import find_shortlist
from train.inputs.features import cached_features
from train.loop import distributed
from train.loop.fit import Fitting
from train.loop.initial import initial_model
from train.loop.plan import Plan, Training, make_plan
from train.loop.run import Run

__all__ = ["Training", "train"]
log = logging.getLogger("edgecap")


def train(dataset: Dataset, training: Training) -> Checkpoint:
    """Train, or go on with the same run if its folder holds one. Under `torchrun`, call it in every process."""
    dataset = dataset.for_training()
    plan = make_plan(training, dataset)
    plan.folder.mkdir(parents=True, exist_ok=True)
    try:
        with (
            distributed.process_group(),
            nullcontext() if distributed.rank() else FileLock(plan.folder / ".lock", 0),
        ):
            return _train(plan, dataset)
    except Timeout as error:
        raise EdgecapError(
            f"another process is training in {plan.folder}; wait, or choose another --out"
        ) from error


def _train(plan: Plan, dataset: Dataset) -> Checkpoint:
    run = Run(plan.folder, plan.options)
    torch.manual_seed(plan.recipe.seed)
    with distributed.leader_first():
        run.clear_partial_files()
        model = run.resume() or initial_model(plan, dataset)
    if run.history:
        log.info(
            "%s after epoch %d in %s",
            "Finished" if run.validation else "Resuming",
            len(run.history),
            run.folder,
        )
    if run.validation:
        return Checkpoint(run.best, model, run.record)
    words = len(model.vocabulary.words)
    log.info("Training on %d images, with %d words, on %s", len(dataset.train), words, hardware.device())
    model = Fitting(run, model.to(hardware.device()), dataset, plan.recipe).fit()
    if not distributed.rank():
        validation = ScoredSplit(model, dataset.val)
        if few := len(validation.examples) < ENOUGH:
            result = "stay those of the --init model" if plan.init else "are rough"
            log.warning(
                "With under %d validation images, scores mean little; the confidence and length penalty %s",
                ENOUGH,
                result,
            )
        if few and plan.init:
            scores = validation.score(validation.captions())
        else:
            seen = cached_features(model.encoder, [example.path for example in dataset.train], exact=False)
            scores = calibrate(model, validation, seen, plan.recipe.length_penalties)
            # A model made with --init also knows photos that this data does not show.
            run.shortlist = None if few or plan.init else find_shortlist(model, seen, validation)
        run.finish(model, scores.as_dict())
    return Checkpoint(run.best, model, run.record)
