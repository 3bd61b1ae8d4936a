"""`python -m train`"""

from pathlib import Path
from typing import Any

import click

from runtime.cli import command
from train.datasets import load_dataset
from train.datasets.options import data_option, images_option
from train.loop.recipe import EMBEDDINGS, LOSSES

COUNT, RATE = click.IntRange(1), click.FloatRange(0)


@command
@click.option("--model", help="showtell, bilstm, adaptive, consensus, merge, edge or edge-large.")
@data_option()
@images_option
@click.option("--recipe", type=click.Choice(["tuned", "published"]), default="tuned")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="[default: runs/NAME]")
@click.option("--init", help="Fine-tune this checkpoint: a folder or a name.")
@click.option("--limit", type=COUNT, help="Train on the first N images only.")
@click.option("--encoder", help="Another timm encoder: a hub name or a folder.")
@click.option(
    "--glove", type=click.Path(exists=True, dir_okay=False, path_type=Path), help="GloVe's text file."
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
@click.option("--teacher", help="Distil this checkpoint.")
@click.option("--encoder-rate", type=RATE, help="Fine-tune the encoder at this learning rate; 0 freezes it.")
@click.option("--seed", type=click.IntRange(0))
def main(
    model: str | None,
    data: Path,
    images: Path | None,
    recipe: str,
    out: Path | None,
    init: str | None,
    limit: int | None,
    encoder: str | None,
    glove: Path | None,
    **changes: Any,
) -> None:
    """Train a captioning model. Run it again to resume."""
    from train.training import Training, train

    chosen = {name: value for name, value in changes.items() if value is not None}
    result = train(
        load_dataset(data, images, limit), Training(model, recipe, out, init, encoder, glove, chosen)
    )
    if scores := result.training["validation"]:
        kept = [entry for entry in result.training["history"] if entry["kept"] and "val_loss" in entry][-1]
        click.echo(f"Checkpoint: {result.path}")
        click.echo(f"Training loss {kept['train_loss']:.3f}, validation loss {kept['val_loss']:.3f}")
        click.echo(
            f"Validation at beam 3: BLEU-4 {100 * scores['bleu4']:.1f}, CIDEr {100 * scores['cider']:.1f}"
        )


if __name__ == "__main__":
    main()
