"""Do features, training, export and the report grow no faster than the data?

python -m benchmarks.scale --data FLICKR8K [--model showtell] [--times 1,10] [--small]
"""

import csv
import io
import os
import sys
import tempfile
from pathlib import Path

import click
from PIL import Image

from benchmarks.process import measure
from runtime.cli import command
from runtime.images import prepare
from train.datasets import SPLITS, Dataset, load_dataset
from train.datasets.options import data_option

SMALL = 32  # pixels a side, and units in a layer
SHRINK = f"""
from dataclasses import replace
from train.models import DESIGNS

for name, design in DESIGNS.items():
    encoder = replace(design.encoder, size={SMALL}, grid=1)
    DESIGNS[name] = replace(design, encoder=encoder, embedding={SMALL}, hidden={SMALL})
"""
TRAINING = """
from train.__main__ import main

main()
"""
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


def repeat(dataset: Dataset, times: int, folder: Path, small: bool) -> None:
    """Write a data set in which each image comes so many times, under other names.

    Bytes after its end make each copy a new file to the feature cache.
    """
    folder.mkdir()
    with (folder / "captions.csv").open("w", encoding="utf-8", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["image", "caption", "split"])
        for split in SPLITS:
            for index, example in enumerate(dataset.split(split)):
                content = shrunk(example.path) if small else example.path.read_bytes()
                for copy in range(times):
                    name = f"{split}{index}-{copy}{example.path.suffix}"
                    (folder / name).write_bytes(content + name.encode())
                    rows.writerows([name, caption, split] for caption in example.captions)


def shrunk(photo: Path) -> bytes:
    Image.fromarray(prepare(photo, SMALL)).save(file := io.BytesIO(), "JPEG")
    return file.getvalue()


@command
@data_option()
@click.option("--model", default="showtell", help="The design to train.")
@click.option("--times", default="1,10", help="Multiples of the data set to compare.")
@click.option("--work", default="Features,Training,Export,Report", help="Which of these to run.")
@click.option(
    "--small",
    is_flag=True,
    help=f"{SMALL}-pixel photos, {SMALL} units a layer and the commoner words: fast, and what grows stands out.",
)
def main(data: Path, model: str, times: str, work: str, small: bool) -> None:
    """Time each command from an empty cache. Training is an epoch of each stage on one view, and finishing."""
    dataset, setup = load_dataset(data), SHRINK if small else ""
    click.echo("| Images | Work | Seconds | Peak MB |\n| --- | --- | --- | --- |")
    for multiple in map(int, times.split(",")):
        with tempfile.TemporaryDirectory() as temporary:
            repeated, run = (os.path.join(temporary, name) for name in ("data", "run"))
            os.environ["EDGECAP_CACHE"] = os.path.join(temporary, "cache")
            repeat(dataset, multiple, Path(repeated), small)
            # The threshold rises with the data, so that the vocabulary stays the same.
            words = f"--min-count {(50 if small else 4) * multiple}"
            recipe = (
                f"--model {model} --epochs 1 --self-critical 1 --views 1 --encoder-rate 0 {words}".split()
            )
            given = ["--model", run, "--data", repeated]
            jobs = {
                "Features": ["-c", setup + FEATURES, repeated, model],
                "Training": ["-c", setup + TRAINING, *recipe, "--data", repeated, "--out", run],
                "Export": ["-m", "export.onnx", *given, "--out", f"{run}-bundle"],
                "Report": ["-m", "train.evaluate", *given, "--report", f"{run}.html"],
            }
            for name in work.split(","):
                seconds, peak = measure([sys.executable, *jobs[name]])
                images = multiple * len(dataset.split("all"))
                click.echo(f"| {images} | {name} | {seconds:.0f} | {peak:.0f} |")


if __name__ == "__main__":
    main()
