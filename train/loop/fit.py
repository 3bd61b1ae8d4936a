"""A recipe's stages, epoch by epoch: progress, saving, validation, and which epoch is kept."""

import logging
import math
import time
from typing import Any

import torch
from tqdm import tqdm

from runtime.errors import EdgecapError
from train import hardware
from train.evaluation.scored_split import ScoredSplit
from train.inputs.loader import load
from train.loop import distributed
from train.loop.recipe import CROSS_ENTROPY, SELF_CRITICAL, Stage
from train.loop.run import Run
from train.loop.stages import Material, StageRun, check_readable
from train.models.model import Model

log = logging.getLogger("edgecap")
# Self-critical epochs also mend repeats and names, so they may trail the stage before by this much CIDEr.
NOISE = 0.02
EPOCH_VALIDATION = 5000  # images, at most; the final scores take them all
SAVE_EVERY = 120.0  # seconds
LOOK_EVERY = 20  # updates between two looks at the loss, each of which waits for a GPU


def fit(run: Run, model: Model, material: Material) -> Model:
    """Run what is left of the stages, and give the best model."""
    stages = material.corpus.recipe.stages
    updates = [material.updates(stage) for stage in stages]
    total = sum(stage.epochs * count for stage, count in zip(stages, updates, strict=True))
    done = sum(updates[entry["stage_index"]] for entry in run.history) + run.progress.updates
    quiet = True if distributed.rank() else None
    with tqdm(total=total, initial=done, desc="Training", unit="update", disable=quiet, leave=False) as bar:
        for index, stage in enumerate(stages):
            if _is_over(stage, run.epochs_of(index)):
                continue
            if not run.epochs_of(index) and not run.progress.updates:
                run.extras = {}
                model = _best(run) if run.history and not run.history[-1]["kept"] else model
            staged = StageRun(model, material, stage, len(run.history) - len(run.epochs_of(index)))
            staged.trainer.restore(run.extras)
            bar.unpause()
            while not _is_over(stage, run.epochs_of(index)):
                entry = _epoch(run, staged, index, bar)
                if not distributed.rank():
                    bar.clear()
                    log.info(_describe(entry, run, stages))
    return _best(run)


def _best(run: Run) -> Model:
    with distributed.leader_first():
        return run.best_model().to(hardware.device())


def _is_over(stage: Stage, epochs: list[dict[str, Any]]) -> bool:
    stalled = stage.patience and epochs and not any(entry["kept"] for entry in epochs[-stage.patience :])
    return len(epochs) >= stage.epochs or bool(stalled)


def _epoch(run: Run, staged: StageRun, index: int, bar: tqdm) -> dict[str, Any]:
    stage, model, material = staged.stage, staged.trainer.model, staged.material
    began, number = time.monotonic() - run.progress.seconds, len(run.epochs_of(index))
    figure = _updates(run, staged, number, bar)
    entry: dict[str, Any] = {"stage": stage.objective, "stage_index": index, "epoch": len(run.history) + 1}
    entry["reward" if stage.objective == SELF_CRITICAL else "train_loss"] = figure
    last = stage.anneal and number + 1 == stage.epochs
    entry |= distributed.from_leader({} if distributed.rank() else _validate(model, material, stage, last))
    entry |= {"kept": _is_best(entry, stage, run), "seconds": round(time.monotonic() - began, 1)}
    run.end_epoch(entry, model, staged.trainer.state())
    return entry


def _updates(run: Run, staged: StageRun, number: int, bar: tqdm) -> float:
    """Go on with the stage's epoch `number`, and give its mean figure."""
    trainer, progress, batches = staged.trainer, run.progress, staged.batches(number)
    saved, figures, unreadable = time.monotonic(), [], 0
    seed = staged.material.corpus.recipe.seed, len(run.history), distributed.rank()
    for batch in load(staged.reader, batches[progress.updates :], staged.views(number)):
        torch.manual_seed(hash((*seed, progress.updates)))  # so that a resumed run is the same run
        done = (number + (progress.updates + 0.5) / len(batches)) / staged.stage.epochs
        figures.append(trainer.update(batch, done))
        unreadable += batch.unreadable
        progress.updates += 1
        bar.update()
        if progress.updates % LOOK_EVERY and progress.updates < len(batches):
            continue
        progress.total, figures = progress.total + torch.stack(figures).sum().item(), []
        if not math.isfinite(progress.total):
            raise EdgecapError(
                f"the loss stopped being a number in epoch {len(run.history) + 1}; "
                "the best checkpoint so far is kept. Try a lower --learning-rate, with another --out"
            )
        bar.set_postfix_str(f"epoch {len(run.history) + 1}: {progress.total / progress.updates:.3f}", False)
        if (since := time.monotonic() - saved) >= SAVE_EVERY:
            progress.seconds += since
            run.save_state(trainer.model, trainer.state())
            saved = time.monotonic()
    check_readable(1 - unreadable / sum(len(rows.images) for rows in batches), staged.material.mixture)
    if unreadable and not number:
        log.warning("Skipped %d unreadable image(s)", unreadable)
    return progress.total / len(batches)


@torch.no_grad()
def _validate(model: Model, material: Material, stage: Stage, last: bool) -> dict[str, float]:
    split, found = ScoredSplit(model, material.mixture.val[:EPOCH_VALIDATION]), {}
    if stage.objective == CROSS_ENTROPY:
        found["val_loss"] = split.loss(material.corpus.recipe)
    if last or stage.objective == SELF_CRITICAL or stage.encoder_rate:
        found["val_cider"] = split.score(split.captions(beam=1)).cider
    if stage.encoder_rate:
        split.features.discard()  # the next epoch changes the encoder
    return found


def _is_best(entry: dict[str, Any], stage: Stage, run: Run) -> bool:
    """An annealed stage is best at its end. Otherwise validation decides."""
    rivals = run.epochs_of(entry["stage_index"])
    if stage.objective == CROSS_ENTROPY:
        return stage.anneal or all(entry["val_loss"] < rival["val_loss"] for rival in rivals)
    before = run.history[-len(rivals) - 1].get("val_cider", 0) if len(run.history) > len(rivals) else 0
    # With a reward for names, CIDEr is not all that the later epochs gain.
    leeway = NOISE if stage.naming else 0
    return entry["val_cider"] >= max([before - NOISE, *(rival["val_cider"] - leeway for rival in rivals)])


def _describe(entry: dict[str, Any], run: Run, stages: tuple[Stage, ...]) -> str:
    labels = {"train_loss": "training loss", "reward": "reward", "val_loss": "validation loss"}
    parts = [f"{label} {entry[key]:.3f}" for key, label in labels.items() if key in entry]
    if "val_cider" in entry:
        against = " against model-labelled captions" if run.facts["validation_teacher"] else ""
        parts.append(f"validation CIDEr {100 * entry['val_cider']:.1f} at beam 1{against}")
    index, total = entry["stage_index"], sum(stage.epochs for stage in stages)
    line = (
        f"Epoch {entry['epoch']} of {total} ({entry['stage']}): {', '.join(parts)}, {entry['seconds']:.0f} s"
    )
    left = (stages[index].epochs - len(run.epochs_of(index))) * entry["seconds"]
    return line + (
        f"; {tqdm.format_interval(left)} left in this stage" if left and stages[index].anneal else ""
    )
