"""`python -m train`"""

import logging
from pathlib import Path
from typing import Any

import click

from runtime.cli import command, threads_option
from train.datasets import Dataset, NoCaptions, load_dataset, load_photos
from train.datasets.options import images_option
from train.datasets.sentences import load_sentences
from train.loop.recipe import EMBEDDINGS, LOSSES

log = logging.getLogger("edgecap")
COUNT, RATE = click.IntRange(1), click.FloatRange(0)


@command
@click.option("--model", help="showtell, bilstm, adaptive, consensus, merge, edge or edge-large.")
@click.option(
    "--data",
    type=click.Path(exists=True, path_type=Path),
    required=True,
    multiple=True,
    help="A data set, labels or, with --teacher, a folder of photos. Repeat it to mix; the first is validated on.",
)
@click.option(
    "--sentences",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="Also learn from captions that have no photos: JSON lines, each with several about one scene.",
)
@click.option(
    "--weight",
    type=click.FloatRange(0, 100, min_open=True),
    multiple=True,
    help="For each --data and then each --sentences, how often an epoch shows it.  [default: 1]",
)
@images_option
@click.option("--recipe", type=click.Choice(["tuned", "published", "general", "further"]), default="tuned")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="[default: runs/NAME]")
@click.option("--init", help="Fine-tune this checkpoint: a folder or a name.")
@click.option("--limit", type=COUNT, help="Train on each source's first N images only.")
@click.option("--encoder", help="Another timm or SigLIP encoder: a hub name or a folder.")
@click.option(
    "--glove",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Word vectors: GloVe's, fastText's or word2vec's.",
)
@click.option("--epochs", type=COUNT, help="Cross-entropy epochs. This and the rest override the recipe.")
@click.option("--batch", type=COUNT, help="Images per update, in each process.")
@click.option("--min-count", type=COUNT, help="How often a word must occur to be learnt.")
@click.option("--loss", type=click.Choice(LOSSES))
@click.option("--embedding", type=click.Choice(EMBEDDINGS))
@click.option("--learning-rate", type=RATE)
@click.option("--dropout", type=click.FloatRange(0, 0.9))
@click.option("--views", type=COUNT, help="Views of each image: itself, its mirror, then crops.")
@click.option("--flips", is_flag=True, default=None, help="Use horizontal and vertical flips as the views.")
@click.option("--self-critical", type=click.IntRange(0), help="Epochs on CIDEr-D afterwards.")
@click.option("--self-critical-rate", type=RATE, help="Their learning rate.")
@click.option("--teacher", help="Distil this checkpoint, which also captions photos that have no captions.")
@click.option("--encoder-rate", type=RATE, help="Fine-tune the encoder at this learning rate; 0 freezes it.")
@click.option("--seed", type=click.IntRange(0))
@threads_option
def main(
    model: str | None,
    data: tuple[Path, ...],
    sentences: tuple[Path, ...],
    weight: tuple[float, ...],
    images: Path | None,
    recipe: str,
    out: Path | None,
    init: str | None,
    limit: int | None,
    encoder: str | None,
    glove: Path | None,
    threads: int | None,
    **changes: Any,
) -> None:
    """Train a captioning model. Run it again to resume."""
    if len(weight) not in (0, count := len(data) + len(sentences)):
        raise click.UsageError(f"give a --weight for each of the {count} sources, or none")
    if images and len(data) > 1:
        log.info("--images goes with the first --data, %s", data[0])
    import torch

    from train.training import Source, Training, train

    torch.set_num_threads(threads or torch.get_num_threads())
    datasets = [
        _load(path, None if index else images, limit, changes["teacher"]) for index, path in enumerate(data)
    ]
    datasets += map(load_sentences, sentences)
    sources = [Source(*pair, limit) for pair in zip(datasets, weight or [1.0] * count, strict=True)]
    chosen = {name: value for name, value in changes.items() if value is not None}
    result = train(sources, Training(model, recipe, out, init, encoder, glove, chosen))
    if scores := result.training["validation"]:
        kept = [entry for entry in result.training["history"] if entry["kept"] and "val_loss" in entry][-1]
        click.echo(f"Checkpoint: {result.path}")
        click.echo(f"Training loss {kept['train_loss']:.3f}, validation loss {kept['val_loss']:.3f}")
        teacher = result.training.get("validation_teacher")
        label = f"Agreement with model-labelled captions ({teacher})" if teacher else "Validation"
        click.echo(
            f"{label} at beam 3: BLEU-4 {100 * scores['bleu4']:.1f}, CIDEr {100 * scores['cider']:.1f}"
        )


def _load(path: Path, images: Path | None, limit: int | None, teacher: str | None) -> Dataset:
    try:
        return load_dataset(path, images, limit)
    except NoCaptions:
        if not teacher:
            raise
    return load_photos(path)


if __name__ == "__main__":
    main()
