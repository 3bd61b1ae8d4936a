"""`python -m export.compare`"""

import logging
import math
import sys
from dataclasses import asdict
from pathlib import Path

import click

from runtime.cli import backend_option, beam_option, command, model_option, precision_option, threads_option
from runtime.errors import EdgecapError
from runtime.files import guard_outputs, marked, write_json
from runtime.locate import DEFAULT_MODEL
from train.datasets import SPLITS, load_dataset
from train.datasets.options import data_option, images_option

log = logging.getLogger("edgecap")
EXAMPLES = Path(__file__).parents[2] / "examples"
PEERS = ["torch-compile", "onnx-plain", "openvino", "torch-cuda-graph"]


@command
@model_option
@data_option(required=False)
@images_option
@click.option("--split", type=click.Choice([*SPLITS, "all"]), help="[default: test, else val]")
@click.option("--limit", type=click.IntRange(1), help="Only the first N images.")
@backend_option
@precision_option
@beam_option
@threads_option
@click.option("--peers", is_flag=True, help="Also run what one would use instead.")
@click.option("--peer", type=click.Choice(PEERS), multiple=True, help="Only this peer; may be repeated.")
@click.option(
    "--photos",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    multiple=True,
    help="Also time captioning this folder's files; may be repeated.",
)
@click.option("--rounds", type=click.IntRange(1), default=5, help="Turns that each contender is timed for.")
@click.option(
    "--json", "json_file", type=click.Path(dir_okay=False, path_type=Path), help="Write the rows here."
)
def main(
    model: str | None,
    data: Path | None,
    images: Path | None,
    split: str | None,
    limit: int | None,
    backend: str,
    precision: str,
    beam: int,
    threads: int | None,
    peers: bool,
    peer: tuple[str, ...],
    photos: tuple[Path, ...],
    rounds: int,
    json_file: Path | None,
) -> None:
    """Compare each engine with PyTorch: scores, equal captions, latency and throughput.

    Without --data, the few photos in examples/ are used.
    """
    from export.compare.comparison import Options, compare, current_bundle
    from export.compare.table import table
    from train.checkpoint import load_checkpoint

    if not (data or EXAMPLES.is_dir()):
        raise EdgecapError("the example photos come with a clone only; name a data set with --data")
    dataset, checkpoint = load_dataset(data or EXAMPLES, images), load_checkpoint(model)
    guard_outputs([json_file], [*dataset.files, checkpoint.path], marked(b'"startup_s"', b'"cider_change"'))
    split = split or (dataset.scoring_split if data else "all")
    examples = dataset.split(split)[:limit]
    bundle = current_bundle(checkpoint, model or DEFAULT_MODEL, dataset if data else None)
    log.info("Comparing on %d images of %s (split: %s), beam %d", len(examples), dataset.source, split, beam)
    options = Options(backend, precision, beam, threads, peer or (None if peers else ()), photos, rounds)
    rows, failures = compare(checkpoint, bundle, examples, options)
    click.echo(table(rows))
    if json_file:
        records = [asdict(row) | ({"memory_mb": None} if math.isnan(row.memory_mb) else {}) for row in rows]
        write_json(json_file, records)
    for failure in failures:
        log.error("%s", failure)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
