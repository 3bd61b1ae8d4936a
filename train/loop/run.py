"""A run's folder: the best checkpoint so far, and the state from which an interrupted run goes on."""

from dataclasses import asdict, dataclass, field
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
class Progress:
    """Within the epoch under way."""

    updates: int = 0
    total: float = 0.0  # of their figures
    seconds: float = 0.0
    processes: int = field(default_factory=distributed.world)  # that each made so many updates


@dataclass
class Run:
    folder: Path
    options: dict[str, Any]  # everything that decides the result, the data's digest included
    facts: dict[str, Any] = field(default_factory=dict)  # of the data: its sources, and the photos trained on
    history: list[dict[str, Any]] = field(default_factory=list)  # one entry an epoch
    progress: Progress = field(default_factory=Progress)
    extras: dict[str, Tensor] = field(default_factory=dict)  # the optimisers' and the objective's own tensors
    validation: dict[str, float] | None = None  # the final scores; None until the run has finished
    shortlist: list[int] | None = None  # see `train.finishing.shortlist`

    @property
    def best(self) -> Path:
        return self.folder / CHECKPOINT

    @property
    def record(self) -> dict[str, Any]:
        names = ("options", "history", "validation", "shortlist")
        return {name: getattr(self, name) for name in names} | self.facts

    def epochs_of(self, stage: int) -> list[dict[str, Any]]:
        return [entry for entry in self.history if entry["stage_index"] == stage]

    def resume(self) -> Model | None:
        """Take up what the folder holds, if it is this run, and give the model as it last was."""
        path = self.folder / STATE if (self.folder / STATE).exists() else self.best
        if not path.exists():
            return None
        tensors, record = checkpoint.read_tensors(path)
        stored = record["training"]
        differences = _differences(stored["options"], self.options)
        if "stages" not in stored["options"]:
            differences = ["the version of edgecap that began it"]
        if differences:
            raise EdgecapError(
                f"{self.folder} holds a run that differs in {'; '.join(differences)}. "
                "Choose another folder with --out, or delete this one"
            )
        if path == self.best and not stored["validation"] and len(stored["history"]) == 1:
            return None  # killed before the first state was written
        self.history, self.validation = stored["history"], stored["validation"]
        self.progress, self.shortlist = Progress(**record.get("progress", {})), stored.get("shortlist")
        if self.progress.updates and self.progress.processes != distributed.world():
            raise EdgecapError(
                f"{self.folder} stopped in an epoch of {self.progress.processes} process(es); resume with as many"
            )
        self.progress.processes = distributed.world()
        self.extras = {name: tensors.pop(name) for name in list(tensors) if name.startswith("extra.")}
        return checkpoint.rebuild(tensors, record, path)

    def save_state(self, model: Model, extras: dict[str, Tensor]) -> None:
        if not distributed.rank():
            record = {
                **checkpoint.describe(model),
                "training": self.record,
                "progress": asdict(self.progress),
            }
            checkpoint.write_tensors(self.folder / STATE, checkpoint.trained_weights(model) | extras, record)

    def end_epoch(self, entry: dict[str, Any], model: Model, extras: dict[str, Tensor]) -> None:
        """The state is written last: killed in between, the epoch's end is simply run again."""
        self.history.append(entry)
        self.progress = Progress()
        if entry["kept"] and not distributed.rank():
            checkpoint.save_checkpoint(self.best, model, self.record)
        self.save_state(model, extras)

    def best_model(self) -> Model:
        return checkpoint.rebuild(*checkpoint.read_tensors(self.best), self.best)

    def finish(self, model: Model, validation: dict[str, float]) -> None:
        self.validation = validation
        checkpoint.save_checkpoint(self.best, model, self.record)
        (self.folder / STATE).unlink(missing_ok=True)

    def clear_partial_files(self) -> None:
        for leftover in self.folder.glob(".*.safetensors.*.partial"):
            leftover.unlink()


def _differences(stored: dict[str, Any], wanted: dict[str, Any]) -> list[str]:
    found = []
    for key, value in wanted.items():
        if (before := stored.get(key, value)) == value:
            continue
        if key in ("data", "other_data"):
            found.append("the data (its images, captions, splits or weights)")
        elif key == "stages":
            found += [one for pair in zip(before, value, strict=False) for one in _differences(*pair)]
            found += [f"its stages ({len(before)}, now {len(value)})"] * (len(before) != len(value))
        else:
            found.append(f"{key} ({before}, now {value})")
    return list(dict.fromkeys(found))
