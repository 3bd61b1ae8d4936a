"""From captions to scores: the part that a checkpoint and a results file share."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Literal

from runtime.errors import EdgecapError
from runtime.files import guard_outputs, marked
from train.datasets import Dataset, Example
from train.evaluation.coco import read_results, write_references, write_results
from train.evaluation.diagnostics import is_ill_formed
from train.evaluation.outcome import WITH_INTERVAL, Evaluation, Row
from train.metrics import References, intervals, java_score, paired_interval

log = logging.getLogger("edgecap")
FEW_DISTINCT = 0.1
FEW_IMAGES = 30


@dataclass(frozen=True)
class Scoring:
    """Which images to score, and what to do beyond the usual scores."""

    split: str | None = None  # by default, the data set's `scoring_split`
    limit: int | None = None  # the first images only
    java: tuple[Literal["meteor", "spice"], ...] = ()
    against: Path | None = None  # a results file to compare with
    save: Path | None = None  # a folder for the captions and the references, in COCO's format


class Scorer:
    """Scores any number of sets of captions of one split, and collects what a reader should be told."""

    def __init__(self, dataset: Dataset, scoring: Scoring, inputs: Sequence[Path] = ()) -> None:
        self.dataset, self.scoring = dataset, scoring
        self.split = scoring.split or dataset.scoring_split
        self.examples = dataset.split(self.split)[: scoring.limit]
        self.warnings: list[str] = []
        self.failures: list[str] = []
        self._inputs = [*dataset.files, *inputs, *filter(None, [scoring.against])]
        self._rival = read_results(scoring.against, dataset, self.examples) if scoring.against else None

    def warn(self, message: str) -> None:
        log.warning("Warning: %s", message)
        self.warnings.append(message)

    def warn_of_training_split(self) -> None:
        """For captions whose model's training images are not known."""
        if count := self.count_among(self.dataset.train if self.split != "val" else ()):
            self.warn(
                f"{count} of the {len(self.examples)} scored images are in the train split; "
                "a model trained on them scores too high, so pass --split val for held-out images"
            )

    def count_among(self, others: Sequence[Example]) -> int:
        paths = {example.path for example in others}
        return sum(example.path in paths for example in self.examples)

    def row(
        self,
        references: References,
        captions: Sequence[str],
        beam: int | None = None,
        direction: str | None = None,
    ) -> Row:
        if self.scoring.save:
            name = "-".join(filter(None, ["results", direction, f"beam{beam}" if beam else None]))
            results, annotations = self.scoring.save / f"{name}.json", self.scoring.save / "references.json"
            guard_outputs([results, annotations], self._inputs, marked(b'"image_id": ', b'"caption": '))
            write_references(annotations, self.examples)
            write_results(results, self.examples, captions)
        scores, against = references.score(captions), {}
        if self._rival is not None:
            theirs = references.score([self._rival[example.id] for example in self.examples])
            against = {metric: paired_interval(scores, theirs, metric) for metric in WITH_INTERVAL}
        ill_formed = fmean(map(is_ill_formed, captions))
        return Row(
            tuple(captions),
            scores,
            intervals(scores),
            ill_formed,
            against=against,
            beam=beam,
            direction=direction,
        )

    def finish(self, name: str, rows: Sequence[Row]) -> Evaluation:
        images = len(self.examples)
        fewest = round(images * min(row.scores.distinct for row in rows))
        if images > 1 and fewest <= max(1, FEW_DISTINCT * images):
            self.warn(
                f"only {fewest} distinct caption(s) for {images} images; the model may be ignoring the image"
            )
        if images < FEW_IMAGES:
            self.warn(f"only {images} image(s) scored: CIDEr's word weights and the intervals are unreliable")
        for metric in self.scoring.java:
            rows = self._with_java(metric, rows)
        against = self.scoring.against.name if self.scoring.against else None
        return Evaluation(
            name, self.split, self.examples, tuple(rows), against, tuple(self.warnings), tuple(self.failures)
        )

    def _with_java(self, metric: Literal["meteor", "spice"], rows: Sequence[Row]) -> list[Row]:
        scored, references = list(rows), [example.captions for example in self.examples]
        try:
            for index, row in enumerate(rows):
                log.info("%s, %d of %d", metric.upper(), index + 1, len(rows))
                scored[index] = replace(
                    row, java=row.java | {metric: java_score(metric, row.captions, references)}
                )
        except EdgecapError as error:
            self.failures.append(str(error))
        return scored


def evaluate_results(dataset: Dataset, path: Path, scoring: Scoring = Scoring()) -> Evaluation:
    """Score a COCO results file."""
    scorer = Scorer(dataset, scoring, [path])
    captions = read_results(path, dataset, scorer.examples)
    scorer.warn_of_training_split()
    references = References([example.captions for example in scorer.examples])
    return scorer.finish(path.name, [scorer.row(references, [captions[e.id] for e in scorer.examples])])
