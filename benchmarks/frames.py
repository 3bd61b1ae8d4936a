"""What real inputs cost beyond prepared pixels: python -m benchmarks.frames PHOTOS [--model NAME]"""

import time
from collections import defaultdict
from itertools import islice
from pathlib import Path

import click
import numpy as np
from PIL import Image

from runtime import Captioner
from runtime.cli import command, model_option
from runtime.errors import EdgecapError
from runtime.folders.walk import Walk
from runtime.images import Source, prepare, upright

PREPARED = "Prepared pixels"


def inputs_of(path: str, size: int) -> dict[str, Source]:
    """One photo as each kind of input. All but the file prepare to nearly the same pixels, so to one caption."""
    photo = upright(path)
    frame = np.array(photo.resize((1920, 1080), Image.Resampling.BICUBIC))
    return {
        PREPARED: prepare(frame, size),
        "1080p array": frame,
        "1080p BGR view": frame[..., ::-1].copy()[..., ::-1],
        "720p array": np.array(photo.resize((1280, 720), Image.Resampling.BICUBIC)),
        "The photo's file": Path(path),
    }


@command
@click.argument("photos", type=click.Path(exists=True))
@model_option
@click.option("--count", default=32, help="Photos to take.")
@click.option("--rounds", default=10, help="Times that each input is captioned.")
@click.option("--cpu-time", is_flag=True, help="Count the process's CPU time, on a machine that is busy.")
def main(photos: str, model: str | None, count: int, rounds: int, cpu_time: bool) -> None:
    """Time `Captioner.caption` on the CPU, one image at a time, on each kind of input in turns."""
    captioner, clock = Captioner(model, "cpu"), time.process_time if cpu_time else time.perf_counter
    seconds: defaultdict[str, list[float]] = defaultdict(list)
    for photo in islice(Walk([photos]), count):
        inputs = inputs_of(photo.path, captioner.size)
        for _ in range(rounds):
            for name, image in inputs.items():
                began = clock()
                captioner.caption(image)
                seconds[name].append(clock() - began)
    if not seconds:
        raise EdgecapError(f"found no images in {photos}")
    click.echo("| Input | Median ms to text | Over prepared pixels |\n| --- | --- | --- |")
    for name, times in seconds.items():
        median = np.median(times)
        click.echo(f"| {name} | {1000 * median:.2f} | {median / np.median(seconds[PREPARED]):.2f}x |")


if __name__ == "__main__":
    main()
