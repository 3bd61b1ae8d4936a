"""A run's folder: the best checkpoint so far, and the state from which an interrupted run goes on."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from runtime.errors import EdgecapError
from runtime.locate import CHECKPOINT
from train import checkpoint
from train.loop import distributed
from train.models.model import Model

STATE = "resume.safetensors"


@dataclass
class Run:
    folder: Path
    options: dict[str, Any]  # everything that decides the result, the data's digest included
    history: list[dict[str, Any]] = field(default_factory=list)  # one entry an epoch
    extras: dict[str, Tensor] = field(default_factory=dict)  # the optimiser's and the loss's own tensors
    validation: dict[str, float] | None = None  # the final scores; None until the run has finished
    shortlist: list[int] | None = None  # see `train.finishing.shortlist`

    @property
    def best(self) -> Path:
        return self.folder / CHECKPOINT

    @property
    def record(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("options", "history", "validation", "shortlist")}

    def resume(self) -> Model | None:
        """Take up what the folder holds, if it is this run, and give the model as it last was."""
        path = self.folder / STATE if (self.folder / STATE).exists() else self.best
        if not path.exists():
            return None
        tensors, record = checkpoint.read_tensors(path)
        stored = record["training"]
        differences = [
            "the data (its images, captions or splits)"
            if key == "data"
            else f"{key} ({stored['options'][key]}, now {value})"
            for key, value in self.options.items()
            if stored["options"].get(key, value) != value
        ]
        if differences:
            raise EdgecapError(
                f"{self.folder} holds a run that differs in {'; '.join(differences)}. "
                "Choose another folder with --out, or delete this one"
            )
        if path == self.best and not stored["validation"] and len(stored["history"]) == 1:
            return None  # killed before the first state was written
        self.history, self.validation = stored["history"], stored["validation"]
        self.shortlist = stored.get("shortlist")
        self.extras = {name: tensors.pop(name) for name in list(tensors) if name.startswith("extra.")}
        return checkpoint.rebuild(tensors, record, path)

    def save(self, model: Model, is_best: bool) -> None:
        """The state is written last: killed in between, the epoch is simply run again."""
        if distributed.rank():
            return
        if is_best:
            checkpoint.save_checkpoint(self.best, model, self.record)
        tensors = checkpoint.trained_weights(model) | self.extras
        checkpoint.write_tensors(
            self.folder / STATE, tensors, {**checkpoint.describe(model), "training": self.record}
        )

    def best_model(self) -> Model:
        return checkpoint.rebuild(*checkpoint.read_tensors(self.best), self.best)

    def finish(self, model: Model, validation: dict[str, float]) -> None:
        self.validation = validation
        checkpoint.save_checkpoint(self.best, model, self.record)
        (self.folder / STATE).unlink(missing_ok=True)

    def clear_partial_files(self) -> None:
        for leftover in self.folder.glob(".*.safetensors.*.partial"):
            leftover.unlink()
