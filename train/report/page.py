"""Filling in the report's template."""

import base64
import logging
from pathlib import Path
from typing import TYPE_CHECKING

from jinja2 import Environment, PackageLoader, StrictUndefined

from runtime.files import guard_outputs, writing
from train.datasets import Dataset
from train.evaluation import Evaluation
from train.evaluation.corpus_statistics import corpus_statistics
from train.evaluation.outcome import is_evaluation
from train.evaluation.tables import tables
from train.loop.recipe import Recipe
from train.metrics import is_ill_formed
from train.report.charts import beam_chart, history_chart
from train.report.ratings import CLASSES, rater_for
from train.report.samples import attention_sheets, draw_samples, worst_cases

if TYPE_CHECKING:
    from train.checkpoint import Checkpoint

log = logging.getLogger("edgecap")


def write_report(
    path: Path, dataset: Dataset, evaluation: Evaluation, checkpoint: "Checkpoint | None" = None
) -> None:
    """The images are shown with the captions of the evaluation's first row."""
    guard_outputs([path], dataset.files, is_evaluation)
    row, rater = evaluation.rows[0], rater_for(dataset)
    training = checkpoint.training if checkpoint else {}
    options, history = training.get("options", {}), training.get("history", [])
    kept = [entry for entry in history if entry["kept"] and "val_loss" in entry]
    samples = draw_samples(evaluation.examples, row)
    # The classes were fitted on scores against people's captions, and say nothing of others.
    rated = row.scores is not None and not evaluation.teachers
    ranked = sorted(samples, key=lambda sample: -(sample.cider or 0))
    classes = [(n, name, [s for s in ranked if rater.rate(s.cider or 0) == n]) for n, name in CLASSES.items()]
    faults = (
        {"Subject not named": row.subjects.missed, "Person invented": row.subjects.invented}
        if row.subjects
        else {}
    )
    swept = row.scores and len({one.beam for one in evaluation.rows}) > 1

    environment = Environment(
        loader=PackageLoader("train.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.filters |= {
        "base64": lambda data: base64.b64encode(data).decode(),
        "percent": "{:.1%}".format,
    }
    environment.tests["ill_formed"] = is_ill_formed
    page = environment.get_template("page.html").render(
        evaluation=evaluation,
        dataset=dataset,
        options=options,
        row=row,
        tables=tables(evaluation),
        beam_chart=swept and beam_chart(evaluation.rows, bool(evaluation.teachers)),
        history_chart=history and history_chart(history),
        final=kept and kept[-1],
        corpus=row.scores and corpus_statistics(dataset, options.get("min_count", Recipe.min_count)),
        rater=rater,
        samples=samples,
        classes=rated and classes,
        worst=[
            (name, len(wrong), worst_cases(evaluation.examples, row, wrong)) for name, wrong in faults.items()
        ],
        sheets=checkpoint and attention_sheets(checkpoint.model, samples, row),
    )
    with writing(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")
    log.info("Report: %s", path)
