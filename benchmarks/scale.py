"""Do features, training, export and the report grow no faster than the data?

python -m benchmarks.scale --data FLICKR8K [--model showtell] [--times 1,10]
"""

import csv
import os
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.process import measure
from runtime.cli import command
from train.datasets import SPLITS, Dataset, load_dataset
from train.datasets.options import data_option

FEATURES = """
import pathlib, sys
from train.datasets import load_dataset
from train.inputs.features import cached_features
from train.models import DESIGNS
from train.models.encoders import Encoder

dataset, encoder = load_dataset(pathlib.Path(sys.argv[1])), Encoder(DESIGNS[sys.argv[2]].encoder.pinned())
for split in (dataset.train, dataset.val, dataset.test):
    cached_features(encoder, [example.path for example in split], exact=split is not dataset.train)
"""


def repeat(dataset: Dataset, times: int, folder: Path) -> None:
    """Write a data set in which each image comes so many times, under other names.

    Bytes after its end make each copy a new file to the feature cache.
    """
    folder.mkdir()
    with (folder / "captions.csv").open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "caption", "split"])
        for split in SPLITS:
            for index, example in enumerate(dataset.split(split) * times):
                name = f"{split}{index}{example.path.suffix}"
                (folder / name).write_bytes(example.path.read_bytes() + name.encode())
                rows.writerows([name, caption, split] for caption in example.captions)


@command
@data_option()
@click.option("--model", default="showtell", help="The design to train.")
@click.option("--times", default="1,10", help="Multiples of the data set to compare.")
@click.option("--work", default="Features,Training,Export,Report", help="Which of these to run.")
def main(data: Path, model: str, times: str, work: str) -> None:
    """Time each command from an empty cache. Training is one epoch on one view, and what follows the last epoch."""
    dataset = load_dataset(data)
    click.echo("| Images | Work | Seconds | Peak MB |\n| --- | --- | --- | --- |")
    for multiple in map(int, times.split(",")):
        with tempfile.TemporaryDirectory() as temporary:
            repeated, run = (os.path.join(temporary, name) for name in ("data", "run"))
            os.environ["EDGECAP_CACHE"] = os.path.join(temporary, "cache")
            repeat(dataset, multiple, Path(repeated))
            # The threshold rises with the data, so that the vocabulary stays the same.
            recipe = f"--model {model} --epochs 1 --encoder-rate 0 --min-count {4 * multiple}".split()
            given = ["--model", run, "--data", repeated]
            jobs = {
                "Features": ["-c", FEATURES, repeated, model],
                "Training": ["-m", "train", *recipe, "--data", repeated, "--out", run],
                "Export": ["-m", "export.onnx", *given, "--out", f"{run}-bundle"],
                "Report": ["-m", "train.evaluate", *given, "--report", f"{run}.html"],
            }
            for name in work.split(","):
                seconds, peak = measure([sys.executable, *jobs[name]])
                images = multiple * len(dataset.split("all"))
                click.echo(f"| {images} | {name} | {seconds:.0f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
