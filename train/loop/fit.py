"""The epochs: cross-entropy first, then self-critical ones if the recipe has any."""

import logging
import time
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from runtime.errors import EdgecapError
from train import hardware
from train.checkpoint import load_checkpoint
from train.datasets import Dataset
from train.evaluation.scoring import ScoredSplit
from train.inputs.batches import Corpus, views_of
from train.inputs.features import CachedViews, LiveFeatures
from train.loop import distributed
from train.loop.muon import Muon
from train.loop.recipe import Recipe
from train.loop.run import Run
from train.loop.stage import Stage, adam, hidden_matrices, new_word_optimiser
from train.models.model import Model
from train.objectives.cross_entropy import WordLoss
from train.objectives.distillation import Distillation
from train.objectives.self_critical import SelfCritical

log = logging.getLogger("edgecap")
WORDS, SELF_CRITICAL = "cross-entropy", "self-critical"
# Self-critical epochs also mend repeats and endings, so they may trail the first stage by this much CIDEr.
NOISE = 0.02
EPOCH_VALIDATION = 5000  # images, at most; the final scores take them all


class Fitting:
    def __init__(self, run: Run, model: Model, dataset: Dataset, recipe: Recipe) -> None:
        self.run, self.model, self.dataset, self.recipe = run, model, dataset, recipe
        self.paths, self.views = [example.path for example in dataset.train], views_of(recipe)

    def fit(self) -> Model:
        """Run the epochs that are left, and give the best model."""
        if not self._done(WORDS, self.recipe.epochs):
            self._fit_words()
        if not self._done(SELF_CRITICAL, self.recipe.self_critical):
            if not self._history(SELF_CRITICAL):
                self.model, self.run.extras = self.model if self.run.history[-1]["kept"] else self._best(), {}
            self._fit_reward()
        return self._best()

    def _best(self) -> Model:
        with distributed.leader_first():
            return self.run.best_model().to(hardware.device())

    def _history(self, stage: str) -> list[dict[str, Any]]:
        return [entry for entry in self.run.history if entry["stage"] == stage]

    def _done(self, stage: str, epochs: int) -> bool:
        history, patience = self._history(stage), self.recipe.patience
        stalled = stage == WORDS and patience and history and not any(e["kept"] for e in history[-patience:])
        return len(history) >= epochs or bool(stalled)

    def _optimisers(
        self, loss: nn.Module, rate: float, muon_rate: float, decay: float, anneal: bool
    ) -> list[Optimizer]:
        """For the decoders, and for any weights of the loss's own."""
        for decoder in self.model.decoders:
            decoder.embed.requires_grad_(self.recipe.embedding == "learnt")
        special: list[Optimizer] = [Muon(hidden_matrices(self.model), muon_rate, decay)] if muon_rate else []
        if self.recipe.settled_words:
            special.append(new_word_optimiser(self.model, self.recipe.settled_words))
        taken = {p for optimiser in special for group in optimiser.param_groups for p in group["params"]}
        trained = [
            p for module in (*self.model.decoders, loss) for p in module.parameters() if p.requires_grad
        ]
        return [adam([p for p in trained if p not in taken], rate, decay, anneal), *special]

    def _fit_words(self) -> None:
        model, recipe = self.model, self.recipe
        with distributed.leader_first():
            cached = CachedViews(model.encoder, self.paths, [0] if recipe.encoder_rate else self.views)
            teacher = load_checkpoint(recipe.teacher).model.to(model.device) if recipe.teacher else None
            distillation = Distillation(model, teacher, self.paths, self.views) if teacher else None
        loss = WordLoss(recipe.label_smoothing, distillation)
        optimisers = self._optimisers(
            loss, recipe.learning_rate, recipe.muon_rate, recipe.weight_decay, recipe.anneal
        )
        if recipe.encoder_rate:
            model.tune_encoder()
            optimisers.append(adam(list(model.encoder.parameters()), recipe.encoder_rate, 0.0, recipe.anneal))
        stage = Stage(model, loss, optimisers, recipe.epochs, recipe.anneal)
        self._run(
            WORDS,
            stage,
            self._corpus(cached),
            LiveFeatures(model.encoder, self.paths) if recipe.encoder_rate else cached,
        )

    def _fit_reward(self) -> None:
        with distributed.leader_first():
            cached = CachedViews(self.model.encoder, self.paths, self.views)
        corpus = self._corpus(cached)
        loss, rate = SelfCritical(self.model, corpus), self.recipe.self_critical_rate
        optimisers = self._optimisers(loss, rate, rate if self.recipe.muon_rate else 0.0, 0.0, anneal=True)
        stage = Stage(self.model, loss, optimisers, self.recipe.self_critical, anneal=True)
        self._run(SELF_CRITICAL, stage, corpus, cached)
        if self.recipe.encoder_rate:  # no other run has this encoder. Calibration still reads the first view
            with distributed.leader_first():
                for view in self.views[1:]:
                    cached.views[view].discard()

    def _corpus(self, cached: CachedViews) -> Corpus:
        if cached.readable.mean() < 0.5:
            raise EdgecapError(
                f"most of the training images cannot be read; check the files of {self.dataset.source}"
            )
        return Corpus(self.dataset.train, cached.readable, self.model.vocabulary, self.recipe)

    def _run(self, name: str, stage: Stage, corpus: Corpus, source: CachedViews | LiveFeatures) -> None:
        stage.restore(self.run.extras)
        while not self._done(name, stage.epochs):
            began, epoch, number = time.monotonic(), len(self.run.history), len(self._history(name))
            # Seeded by the epoch, so that a resumed run is the same run.
            torch.manual_seed(hash((self.recipe.seed, epoch, distributed.rank())))
            batches = corpus.batches(epoch, self.views, per_row=None if name == WORDS else 1 << 30)
            figure = stage.epoch(number, distributed.share_of(batches), source)
            entry = {"stage": name, "epoch": epoch + 1, "train_loss" if name == WORDS else "reward": figure}
            scored = name == SELF_CRITICAL or (self.recipe.anneal and number + 1 == stage.epochs)
            entry |= distributed.from_leader(
                {} if distributed.rank() else self._validate(name == WORDS, scored)
            )
            entry |= {"kept": self._is_best(entry), "seconds": round(time.monotonic() - began, 1)}
            self.run.history.append(entry)
            self.run.extras = stage.tensors()
            self.run.save(self.model, bool(entry["kept"]))
            if not distributed.rank():
                log.info(_describe(entry))

    @torch.no_grad()
    def _validate(self, with_loss: bool, with_cider: bool) -> dict[str, float]:
        split, found = ScoredSplit(self.model, self.dataset.val[:EPOCH_VALIDATION]), {}
        if with_loss:
            found["val_loss"] = split.loss(self.recipe)
        if with_cider:
            found["val_cider"] = split.score(split.captions(beam=1)).cider
        if with_loss and self.recipe.encoder_rate:
            split.features.discard()  # the next epoch changes the encoder
        return found

    def _is_best(self, entry: dict[str, Any]) -> bool:
        """An annealed stage is best at its end. Otherwise validation decides."""
        if entry["stage"] == SELF_CRITICAL:
            return all(
                entry["val_cider"] >= earlier.get("val_cider", 0) - NOISE * (earlier["stage"] == WORDS)
                for earlier in self.run.history
            )
        return self.recipe.anneal or all(
            entry["val_loss"] < earlier["val_loss"] for earlier in self.run.history
        )


def _describe(entry: dict[str, Any]) -> str:
    labels = {"train_loss": "training loss", "reward": "reward", "val_loss": "validation loss"}
    parts = [f"{label} {entry[key]:.3f}" for key, label in labels.items() if key in entry]
    if "val_cider" in entry:
        parts.append(f"validation CIDEr {100 * entry['val_cider']:.1f} at beam 1")
    return f"Epoch {entry['epoch']} ({entry['stage']}): {', '.join(parts)}, {entry['seconds']:.0f} s"
