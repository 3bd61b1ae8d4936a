"""`edgecap compare`: engines beside PyTorch and the peers."""

import logging
import sys
from dataclasses import asdict
from pathlib import Path

import click

from export.compare.contenders import PEERS
from runtime.cli import backend_option, beam_option, command, model_option, precision_option, threads_option
from runtime.errors import EdgecapError
from runtime.files import guard_outputs, marked, write_json
from runtime.locate import DEFAULT_MODEL
from train.datasets import SPLITS, load_dataset
from train.datasets.options import data_option, images_option

log = logging.getLogger("edgecap")
EXAMPLES = Path(__file__).parents[2] / "examples"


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
@click.option("--peers", is_flag=True, help="Also run this model on other engines.")
@click.option("--peer", type=click.Choice(PEERS), multiple=True, help="Also run this peer; may be repeated.")
@click.option("--vlm-limit", type=click.IntRange(1), default=40, help="The images that SmolVLM is given.")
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
    vlm_limit: int,
    photos: tuple[Path, ...],
    rounds: int,
    json_file: Path | None,
) -> None:
    """Compare each engine with PyTorch: scores, equal captions, latency and throughput.

    Without --data, an editable install uses the few photos in examples/.
    """
    from export.compare.comparison import Options, compare
    from export.compare.models import bundle_for
    from export.compare.table import table
    from train.checkpoint import load_checkpoint
    from train.evaluation.unseen import unseen

    if not (data or (EXAMPLES / "captions.csv").is_file()):
        raise EdgecapError("name a data set with --data, such as a clone's examples folder")
    dataset, checkpoint = load_dataset(data or EXAMPLES, images), load_checkpoint(model)
    guard_outputs([json_file], [*dataset.files, checkpoint.path], marked(b'"startup_s"', b'"cider_change"'))
    asked, split = split, split or (dataset.scoring_split if data else "all")
    examples, overlap = unseen(dataset.split(split), checkpoint, keep=asked in ("train", "all"))
    examples = examples[:limit]
    if overlap:
        log.warning("%s", overlap)
    elif data and not checkpoint.knows_its_photos and (split != "test" or dataset.seeded):
        log.warning("%s does not record all its training photos, and may have seen these", checkpoint.name)
    bundle = bundle_for(checkpoint, model or DEFAULT_MODEL, dataset if data else None)
    log.info("Comparing on %d images of %s (split: %s), beam %d", len(examples), dataset.source, split, beam)
    options = Options(backend, precision, beam, threads, peer, peers, photos, rounds, vlm_images=vlm_limit)
    rows, failures = compare(checkpoint, bundle, dataset, examples, options)
    if teachers := ", ".join(sorted({example.teacher for example in examples if example.teacher})):
        for row in rows:
            row.notes.append(f"scored against model-labelled captions ({teachers})")
    click.echo(table(rows))
    if json_file:
        write_json(json_file, [asdict(row) for row in rows])
    for failure in failures:
        log.error("%s", failure)
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
