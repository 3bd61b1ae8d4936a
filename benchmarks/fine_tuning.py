"""Does fine-tuning on a few photos teach new words, and keep what the model knew?

python -m benchmarks.fine_tuning HOUSES --data COCO [--model edge]

HOUSES is a folder of photos of rooms and house fronts. `edge-large` sorts them into four kinds, and each kind gets one
fixed caption with a word that no model knows.
"""

import tempfile
from pathlib import Path

import click
import numpy as np

from runtime.cli import command
from train.checkpoint import load_checkpoint
from train.datasets import Dataset, Example, load_dataset, load_photos
from train.datasets.options import data_option
from train.evaluation.scored_split import ScoredSplit
from train.metrics import is_ill_formed
from train.metrics.naming import names_subject
from train.training import Training, train

WORDS = {"bathroom": "washroom", "bedroom": "bedchamber", "kitchen": "scullery", "house": "bungalow"}
PHOTOS = 60


def relabelled(folder: Path, sorter: str, limit: int) -> list[Example]:
    photos = [Example(e.id, e.path, ("",)) for e in load_photos(folder).train[:limit]]
    split = ScoredSplit(load_checkpoint(sorter).model, photos, exact=False)
    kinds = ([word for word in caption.words if word in WORDS] for caption in split.captions())
    return [
        Example(example.id, example.path, (f"a {WORDS[found[0]]} for sale",))
        for example, found in zip(split.examples, kinds, strict=True)
        if len(found) == 1
    ]


@command
@click.argument("houses", type=click.Path(exists=True, file_okay=False, path_type=Path))
@data_option()
@click.option("--model", default="edge", help="The checkpoint to fine-tune.")
@click.option("--sorter", default="edge-large", help="The checkpoint that tells the kinds apart.")
@click.option("--split", default="test", help="Of --data.")
@click.option("--limit", default=300, help="Photos of HOUSES to read.")
def main(houses: Path, data: Path, model: str, sorter: str, split: str, limit: int) -> None:
    examples, general = relabelled(houses, sorter, limit), load_dataset(data).split(split)
    own = Dataset("houses", houses, tuple(examples[: PHOTOS - 6]), tuple(examples[PHOTOS - 6 : PHOTOS]))
    with tempfile.TemporaryDirectory() as out:
        models = {"Before": load_checkpoint(model), "After": train(own, Training(init=model, out=Path(out)))}
    click.echo("| | New word | Its confidence | CIDEr | Subject named | Mean confidence | Ill-formed |")
    for name, checkpoint in models.items():
        new, old = (ScoredSplit(checkpoint.model, part, exact=False) for part in (examples[PHOTOS:], general))
        ours, theirs = new.captions(), old.captions()
        shares = [
            [e.captions[0].split()[1] in c.words for c, e in zip(ours, new.examples, strict=True)],
            [caption.confidence for caption in ours],
            old.score(theirs).image_cider,
            [names_subject(c.text, e.captions) for c, e in zip(theirs, old.examples, strict=True)],
            [caption.confidence for caption in theirs],
            [is_ill_formed(caption.text) for caption in ours + theirs],
        ]
        click.echo(f"| {name} | " + " | ".join(f"{100 * np.mean(share):.1f}" for share in shares) + " |")


if __name__ == "__main__":
    main()
