"""What an evaluation finds."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from runtime.files import marked
from train.datasets import Example
from train.evaluation.calibration import Calibration
from train.evaluation.subjects import SubjectScores
from train.metrics import Scores

WITH_INTERVAL = ("bleu4", "cider")
BLEUS = ("bleu1", "bleu2", "bleu3", "bleu4")


def is_evaluation(path: Path) -> bool:
    """Whether a file is the JSON or the report of an earlier evaluation."""
    return marked(b'"split": "', b'"ill_formed": ')(path) or marked(b": edgecap report</title>")(path)


@dataclass(frozen=True)
class Row:
    """One caption for each image, and its scores. What does not apply, or was not asked for, is None or empty."""

    captions: tuple[str, ...]
    distinct: float
    ill_formed: float
    scores: Scores | None = None  # None for photos that have subjects and no references
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    subjects: SubjectScores | None = None
    confidence: tuple[float, ...] = ()
    java: dict[str, float] = field(default_factory=dict)  # METEOR and SPICE
    against: dict[str, tuple[float, float, float]] = field(default_factory=dict)  # difference, low, high
    beam: int | None = None
    direction: str | None = None  # for a two-way model
    cut_off: float | None = None
    calibration: Calibration | None = None
    rare_deleted: Scores | None = None  # against references without the words that the model lacks

    def as_dict(self) -> dict[str, Any]:
        fields = {
            "beam": self.beam,
            "direction": self.direction,
            **(self.scores.as_dict() if self.scores else {}),
            **self.java,
            **(self.subjects.as_dict() if self.subjects else {}),
            "distinct": self.distinct,
            "ill_formed": self.ill_formed,
            "cut_off": self.cut_off,
            "intervals": self.intervals,
            "confidence": self.calibration and asdict(self.calibration),
            "rare_deleted": self.rare_deleted and {name: getattr(self.rare_deleted, name) for name in BLEUS},
            "against": {
                name: dict(zip(("difference", "low", "high"), values, strict=True))
                for name, values in self.against.items()
            },
        }
        return {name: value for name, value in fields.items() if value not in (None, {})}


@dataclass(frozen=True)
class Evaluation:
    name: str  # of the checkpoint or the results file
    split: str
    examples: tuple[Example, ...]
    rows: tuple[Row, ...]  # by direction, then beam
    against: str | None = None  # the name of the results file that each row is compared with
    warnings: tuple[str, ...] = ()  # reasons not to take the scores at face value
    failures: tuple[str, ...] = ()  # what was asked for and could not be done

    @property
    def teachers(self) -> str:
        """The models that wrote any of the references. Empty if they are all people's."""
        return ", ".join(sorted({example.teacher for example in self.examples if example.teacher}))

    def as_json(self) -> dict[str, Any] | list[dict[str, Any]]:
        """One object, or a list of them for a sweep."""
        shared: dict[str, Any] = {"name": self.name, "split": self.split, "images": len(self.examples)}
        if self.teachers:
            shared |= {"references": "model-labelled", "teachers": self.teachers}
        elif self.rows[0].scores:
            shared["references"] = "people"
        notes = {"warnings": [*self.warnings, *self.failures]}
        objects = [shared | row.as_dict() | notes for row in self.rows]
        return objects if len(objects) > 1 else objects[0]
