"""An evaluation as tables of text, for the terminal and the report alike."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from train.evaluation.outcome import BLEUS, WITH_INTERVAL, Evaluation, Row

LABELS = {
    **{name: f"BLEU-{name[-1]}" for name in BLEUS},
    **{"rouge_l": "ROUGE-L", "cider": "CIDEr", "meteor": "METEOR", "spice": "SPICE"},
}
FAIR = {"subject": "Fair (subject named)", "cider": "Fair (CIDEr 50 or more)"}


@dataclass(frozen=True)
class Table:
    title: str
    header: tuple[str, ...]
    lines: tuple[tuple[str, ...], ...]

    def __str__(self) -> str:
        lines = [self.header, *self.lines]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join([self.title, *("  ".join(map(str.rjust, line, widths)) for line in lines)])


def tables(evaluation: Evaluation) -> list[Table]:
    """The scores first. A table with nothing to show is left out."""
    against = f" against model-labelled captions ({evaluation.teachers})" if evaluation.teachers else ""
    kinds: dict[str, Callable[[Row], dict[str, str]]] = {
        f"Scores{against} x 100, with 95% intervals": _scores,
        f"Difference from {evaluation.against}{against} x 100, with paired 95% intervals": _differences,
        f"BLEU{against} x 100 with the words that the model lacks deleted from the references": _rare_deleted,
        "Subjects": _subjects,
        "Captions": _captions,
        f"Confidence{against}": _confidence,
    }
    return [
        _table(title, evaluation.rows, cells) for title, cells in kinds.items() if cells(evaluation.rows[0])
    ]


def describe(evaluation: Evaluation) -> str:
    heading = f"{evaluation.name} on {len(evaluation.examples)} images, split {evaluation.split}"
    return "\n\n".join([heading, *map(str, tables(evaluation))])


def _table(title: str, rows: Sequence[Row], cells: Callable[[Row], dict[str, str]]) -> Table:
    lines = []
    for row in rows:
        search = {"Direction": row.direction, "Beam": row.beam}
        lines.append({label: str(value) for label, value in search.items() if value} | cells(row))
    header = tuple(dict.fromkeys(label for line in lines for label in line))
    return Table(title, header, tuple(tuple(line.get(label, "-") for label in header) for line in lines))


def _scores(row: Row) -> dict[str, str]:
    if not row.scores:
        return {}
    values = row.scores.as_dict() | row.java
    cells = {label: f"{100 * values[name]:.1f}" for name, label in LABELS.items() if name in values}
    for name in WITH_INTERVAL:
        low, high = row.intervals[name]
        cells[LABELS[name]] += f" [{100 * low:.1f}, {100 * high:.1f}]"
    return cells | {"Sentence BLEU-4": f"{100 * row.scores.sentence_bleu:.1f}"}


def _differences(row: Row) -> dict[str, str]:
    return {
        LABELS[name]: f"{100 * difference:+.1f} [{100 * low:+.1f}, {100 * high:+.1f}]"
        for name, (difference, low, high) in row.against.items()
    }


def _rare_deleted(row: Row) -> dict[str, str]:
    return {
        LABELS[name]: f"{100 * getattr(row.rare_deleted, name):.1f}" for name in BLEUS if row.rare_deleted
    }


def _subjects(row: Row) -> dict[str, str]:
    if not (found := row.subjects):
        return {}
    return {"Photos": str(found.photos)} | _percent(
        {
            "Subject named": found.subject_named,
            "Person invented": found.person_invented,
            "Not unsure": found.sure,
            "Of those, subject named": found.sure_subject_named,
        }
    )


def _percent(shares: dict[str, float | None]) -> dict[str, str]:
    return {label: f"{share:.1%}" for label, share in shares.items() if share is not None}


def _captions(row: Row) -> dict[str, str]:
    return _percent({"Distinct": row.distinct, "Ill-formed": row.ill_formed, "Cut off": row.cut_off})


def _confidence(row: Row) -> dict[str, str]:
    if not (found := row.calibration):
        return {}
    return {
        "CIDEr, surer half": f"{100 * found.cider_more_confident:.1f}",
        "CIDEr, other half": f"{100 * found.cider_less_confident:.1f}",
        "Mean confidence": f"{found.mean:.1%}",
        FAIR[found.fair_by]: f"{found.fair:.1%}",
        "Calibration error": f"{found.error:.1%}",
    }
