"""`edgecap evaluate`: score a model, or a file of captions."""

from pathlib import Path
from typing import Literal

import click
from click.core import ParameterSource

from runtime.cli import command, printable, threads_option
from runtime.errors import EdgecapError
from runtime.files import guard_outputs, write_json
from runtime.options import DEFAULT_BEAM, DIRECTIONS, MAX_BEAM
from train.datasets import SPLITS, load_for_scoring
from train.datasets.options import data_option, images_option
from train.evaluation import Scoring, evaluate_results
from train.evaluation.outcome import is_evaluation
from train.evaluation.tables import describe

INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


def _beams(context: click.Context, option: click.Parameter, text: str) -> list[int]:
    width = click.IntRange(1, MAX_BEAM)
    return list(dict.fromkeys(width(part, option, context) for part in text.split(",")))


@command
@data_option()
@images_option
@click.option("--model", help="A checkpoint: a folder, or the name of a trained or shipped model.")
@click.option("--results", type=INPUT, help="Score this COCO results file instead of a model.")
@click.option("--split", type=click.Choice([*SPLITS, "all"]), help="[default: test, else val, else train]")
@click.option("--limit", type=click.IntRange(1), help="Score the first N images only.")
@click.option("--beam", default=str(DEFAULT_BEAM), callback=_beams, help="Beam widths, such as 1,3,5.")
@click.option(
    "--direction",
    type=click.Choice([*DIRECTIONS, "all"]),
    default="combined",
    help="Which decoder of a two-way model writes the captions.",
)
@click.option("--meteor", is_flag=True, help="Add METEOR; needs Java.")
@click.option("--spice", is_flag=True, help="Add SPICE; needs Java 11 or older.")
@click.option("--against", type=INPUT, help="A COCO results file to compare with, image by image.")
@click.option("--json", "json_file", type=OUTPUT, help="Write the scores here.")
@click.option(
    "--save",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Write the captions and the references into this folder, in COCO's format.",
)
@click.option("--report", type=OUTPUT, help="Write a self-contained HTML report here.")
@threads_option
def main(
    data: Path,
    images: Path | None,
    model: str | None,
    results: Path | None,
    split: str | None,
    limit: int | None,
    beam: list[int],
    direction: str,
    meteor: bool,
    spice: bool,
    against: Path | None,
    json_file: Path | None,
    save: Path | None,
    report: Path | None,
    threads: int | None,
) -> None:
    """Score a model, or a file of captions, against a data set's references or subjects."""
    for name in ("model", "beam", "direction"):
        if results and click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT:
            raise click.UsageError(f"--results scores captions that are already written; leave --{name} out")
    asked: dict[Literal["meteor", "spice"], bool] = {"meteor": meteor, "spice": spice}
    outputs = tuple(filter(None, [json_file, report]))
    scoring = Scoring(split, limit, tuple(name for name in asked if asked[name]), against, save, outputs)
    dataset, checkpoint = load_for_scoring(data, images), None
    guard_outputs(outputs, [*dataset.files, results, against], is_evaluation)
    if report:
        from train.report import write_report  # a missing extra should not have to wait for the scores
    if results:
        evaluation = evaluate_results(dataset, results, scoring)
    else:
        import torch

        from train.checkpoint import load_checkpoint
        from train.evaluation.sweep import evaluate_checkpoint

        torch.set_num_threads(threads or torch.get_num_threads())
        checkpoint = load_checkpoint(model)
        evaluation = evaluate_checkpoint(dataset, checkpoint, beam, direction, scoring)
    click.echo(printable(describe(evaluation)))
    if json_file:
        write_json(json_file, evaluation.as_json())
    if report:
        write_report(report, dataset, evaluation, checkpoint)
    if evaluation.failures:
        raise EdgecapError(" ".join(evaluation.failures))


if __name__ == "__main__":
    main()
