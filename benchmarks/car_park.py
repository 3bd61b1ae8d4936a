"""From a clip with no captions to a model of its view: label the first half, fine-tune, export, and score the rest.

python -m benchmarks.car_park car-detection.mp4 [--model edge] [--work DIR]

The clip is from github.com/intel-iot-devkit/sample-videos.
"""

import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from statistics import fmean

import av
import click
from PIL import Image, ImageDraw, ImageFont

from benchmarks.quality import CARS, NO_CAR, SECOND_HALF, WITH_CAR, has_creature, within
from runtime import Captioner
from runtime.cli import command
from runtime.video import read_frames
from train.evaluation.subjects import mentions

MIDDLE = 15  # seconds
# All of a half, its frames with a car, and those without: model-labelled, leaving out cars that come or go.
HALVES = {
    "first": (((0, MIDDLE),), ((4.8, 8),), ((0, 4.2), (9.1, 14.2))),
    "second": (SECOND_HALF, WITH_CAR, NO_CAR),
}
WIDTH, HEIGHT, COLUMNS = 224, 126, 8  # of a sheet's frames


def cut(video: Path, first_half: Path) -> None:
    with av.open(video) as source, av.open(first_half, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.pts is None or packet.pts * packet.time_base >= MIDDLE:
                break
            packet.stream = stream
            target.mux(packet)


def cpu_seconds(module: str, *arguments: str | Path) -> float:
    before = os.times()
    if subprocess.run([sys.executable, "-m", module, *arguments], stdout=sys.stderr, check=False).returncode:
        raise SystemExit(1)
    after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def draw_sheet(file: Path, captioner: Captioner, video: Path, start: float, stop: float) -> None:
    cells = []
    for frame in read_frames(video, every=0.4):
        if start <= frame.time <= stop:
            cells.append(cell := Image.new("RGB", (WIDTH, HEIGHT + 36), "white"))
            cell.paste(Image.fromarray(frame.picture.rgb((WIDTH, WIDTH))).resize((WIDTH - 4, HEIGHT)))
            caption = captioner.caption(frame.picture.rgb((captioner.size, captioner.size)))
            text = textwrap.fill(f"{frame.time:.1f} {caption.marked}", 32)
            ImageDraw.Draw(cell).text((0, HEIGHT), text, "black", ImageFont.load_default(14))
    sheet = Image.new("RGB", (COLUMNS * WIDTH, -(-len(cells) // COLUMNS) * cells[0].height), "white")
    for place, cell in enumerate(cells):
        sheet.paste(cell, (place % COLUMNS * WIDTH, place // COLUMNS * cell.height))
    sheet.save(file)


@command
@click.argument("video", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", default="edge", help="The checkpoint to fine-tune, which also has a bundle.")
@click.option("--half", type=click.Choice(list(HALVES)), default="second", help="The one to score.")
@click.option(
    "--work",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder in which to keep the labels, the model, and sheet.jpg with frames and their captions.",
)
def main(video: Path, model: str, half: str, work: Path | None) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        (folder := work or Path(temporary)).mkdir(parents=True, exist_ok=True)
        clip, labels, run, bundle = (folder / name for name in ("first.mp4", "labels.jsonl", "run", "bundle"))
        cut(video, clip)
        seconds = {
            "label": cpu_seconds("train.label", clip, "--out", labels),
            "train": cpu_seconds("train", "--init", model, "--data", labels, "--out", run),
            "export": cpu_seconds("export.onnx", "--model", run, "--data", labels, "--out", bundle),
        }
        click.echo("CPU seconds: " + ", ".join(f"{step} {count:.0f}" for step, count in seconds.items()))
        click.echo(
            "| | Car named | Person or animal invented | Car invented | Unsure |\n" + "| --- " * 5 + "|"
        )
        for name, captioner in (("Before", Captioner(model)), ("After", Captioner(bundle))):
            every, with_car, without = within(captioner, video, *HALVES[half])
            shares = [
                [mentions(caption.text, CARS) for caption in with_car],
                [has_creature(caption) for caption in every],
                [mentions(caption.text, CARS) for caption in without],
                [caption.unsure for caption in every],
            ]
            click.echo(f"| {name} | " + " | ".join(f"{fmean(share):.0%}" for share in shares) + " |")
        if work:
            draw_sheet(work / "sheet.jpg", captioner, video, *HALVES[half][0][0])


if __name__ == "__main__":
    main()
