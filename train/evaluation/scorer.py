"""From captions to scores: the part that a checkpoint and a results file share."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Literal

from runtime.errors import EdgecapError
from runtime.files import guard_outputs
from train.datasets import Dataset, Example
from train.evaluation.coco import is_saved, read_results, write_references, write_results
from train.evaluation.outcome import WITH_INTERVAL, Evaluation, Row, is_evaluation
from train.evaluation.subjects import score_subjects
from train.metrics import References, intervals, is_ill_formed, java_score, paired_interval

log = logging.getLogger("edgecap")
FEW_DISTINCT = 0.1
FEW_IMAGES = 30
REFERENCES = "references.json"


@dataclass(frozen=True)
class Scoring:
    """Which images to score, and what to do beyond the usual scores."""

    split: str | None = None  # by default, the data set's `scoring_split`
    limit: int | None = None  # the first images only
    java: tuple[Literal["meteor", "spice"], ...] = ()
    against: Path | None = None  # a results file to compare with
    save: Path | None = None  # a folder for the captions and the references, in COCO's format
    outputs: tuple[Path, ...] = ()  # the caller's own, which `save` must keep clear of


class Scorer:
    """Scores any number of sets of captions of one split, and collects what a reader should be told."""

    def __init__(
        self, dataset: Dataset, scoring: Scoring, examples: Sequence[Example], inputs: Sequence[Path] = ()
    ) -> None:
        """`examples` are those of the split that may be scored, before the limit."""
        self.dataset, self.scoring = dataset, scoring
        self.split = scoring.split or dataset.scoring_split
        self.examples = tuple(examples[: scoring.limit])
        self.has_references = all(example.captions for example in self.examples)
        self.warnings: list[str] = []
        self.failures: list[str] = []
        if not self.has_references and (scoring.java or scoring.against):
            raise EdgecapError(f"{dataset.source} has no captions; leave out --against, --meteor and --spice")
        self._inputs = [*dataset.files, *inputs, scoring.against]
        self._baseline = read_results(scoring.against, dataset, self.examples) if scoring.against else None

    def warn(self, message: str) -> None:
        log.warning("Warning: %s", message)
        self.warnings.append(message)

    def warn_of_training_split(self) -> None:
        """For captions whose model's training images are not known."""
        paths = {example.path for example in self.dataset.train if self.split != "val"}
        if count := sum(example.path in paths for example in self.examples):
            self.warn(
                f"{count} of the {len(self.examples)} scored images are in the train split; "
                "a model trained on them scores too high, so pass --split val for held-out images"
            )

    def guard_saving(self, searches: Iterable[tuple[int | None, str | None]]) -> None:
        """Refuse, before the work, a `save` folder in which a row of such a beam and direction would replace a file."""
        if folder := self.scoring.save:
            results = [folder / _results_name(*search) for search in searches]
            guard_outputs([folder / REFERENCES, *results, *self.scoring.outputs], self._inputs, _is_ours)

    def row(
        self,
        references: References,
        captions: Sequence[str],
        beam: int | None = None,
        direction: str | None = None,
        unsure: Sequence[bool] | None = None,
    ) -> Row:
        if self.scoring.save:
            write_references(self.scoring.save / REFERENCES, self.examples)
            write_results(self.scoring.save / _results_name(beam, direction), self.examples, captions, unsure)
        scores, against = references.score(captions), {}
        if self._baseline is not None:
            theirs = references.score([self._baseline[example.id].caption for example in self.examples])
            against = {metric: paired_interval(scores, theirs, metric) for metric in WITH_INTERVAL}
        return Row(
            tuple(captions),
            scores.distinct,
            fmean(map(is_ill_formed, captions)),
            scores if self.has_references else None,
            intervals(scores) if self.has_references else {},
            score_subjects(self.examples, captions, unsure),
            against=against,
            beam=beam,
            direction=direction,
        )

    def finish(self, name: str, rows: Sequence[Row]) -> Evaluation:
        images = len(self.examples)
        fewest = round(images * min(row.distinct for row in rows))
        if images > 1 and fewest <= max(1, FEW_DISTINCT * images):
            self.warn(
                f"only {fewest} distinct caption(s) for {images} images; the model may be ignoring the image"
            )
        if labelled := sum(example.teacher is not None for example in self.examples):
            self.warn(
                f"the references of {labelled} of the {images} images are model-labelled: the scores measure "
                "agreement with that model, and are not comparable with scores against people's captions"
            )
        if images < FEW_IMAGES and self.has_references:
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


def _results_name(beam: int | None, direction: str | None) -> str:
    return "-".join(filter(None, ["results", direction, f"beam{beam}" if beam else None])) + ".json"


def _is_ours(path: Path) -> bool:
    return is_saved(path) or is_evaluation(path)


def evaluate_results(dataset: Dataset, path: Path, scoring: Scoring = Scoring()) -> Evaluation:
    """Score a COCO results file."""
    scorer = Scorer(dataset, scoring, dataset.split(scoring.split or dataset.scoring_split), [path])
    scorer.guard_saving([(None, None)])
    found = read_results(path, dataset, scorer.examples)
    results = [found[example.id] for example in scorer.examples]
    marks = [result.unsure for result in results]
    unsure = None if None in marks else list(map(bool, marks))
    scorer.warn_of_training_split()
    references = References([example.captions or [""] for example in scorer.examples])
    row = scorer.row(references, [result.caption for result in results], unsure=unsure)
    return scorer.finish(path.name, [row])
