"""What a model says through its default engine: the figures of the model card.

python -m benchmarks.quality MODEL [--data PATH]... [--room VIDEO] [--cars VIDEO] [--sheets DIR]

The videos are one-by-one-person-detection.mp4 and car-detection.mp4 from github.com/intel-iot-devkit/sample-videos.
"""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

import click
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from runtime import Captioner
from runtime.cli import command
from runtime.images import prepare
from runtime.result import Caption
from runtime.video import read_frames
from train.datasets import Example, load_for_scoring
from train.evaluation import score_subjects
from train.evaluation.subjects import mentions
from train.metrics import is_ill_formed, score
from train.metrics.naming import PERSON, names_in

# Seconds, model-labelled from the frames. Those on which someone is entering or leaving are in neither list.
OCCUPIED = ((7, 19), (23, 44), (51, 69), (75, 86), (93, 119), (124, 135))
EMPTY = ((0, 5), (21, 22), (46, 50), (71, 74), (88, 92), (121, 123), (137, 139))
SECOND_HALF, WITH_CAR, NO_CAR = ((15.1, 31),), ((15.1, 18.6), (25.4, 27.6)), ((19.3, 25), (28, 31))
CARS = ("car", "vehicle", "truck", "van", "suv")
ANIMALS = (
    "dog",
    "puppy",
    "cat",
    "kitten",
    "bird",
    "horse",
    "cow",
    "sheep",
    "bear",
    "elephant",
    "fish",
    "animal",
)
INPUT = click.Path(exists=True, path_type=Path)
CELL, COLUMNS, ROWS = 190, 10, 5


def within(captioner: Captioner, video: Path, *groups: Sequence[tuple[float, float]]) -> list[list[Caption]]:
    """For each group of spans, the captions of its frames."""
    size = captioner.size, captioner.size
    frames = [(f.time, captioner.caption(f.picture.rgb(size))) for f in read_frames(video, every=0.2)]
    return [[c for time, c in frames if any(a <= time <= b for a, b in spans)] for spans in groups]


def has_person(caption: Caption) -> bool:
    return PERSON in names_in(caption.words)


def has_creature(caption: Caption) -> bool:
    return has_person(caption) or mentions(caption.text, ANIMALS)


def shares(label: str, found: dict[str, Sequence[float] | float | None]) -> None:
    values = {name: fmean(value) if isinstance(value, list) else value for name, value in found.items()}
    click.echo(
        f"{label}: " + ", ".join(f"{name} {100 * v:.1f}" for name, v in values.items() if v is not None)
    )


def draw_sheet(file: Path, examples: Sequence[Example], captions: Sequence[Caption]) -> None:
    """A seeded choice of the photos, with their captions."""
    sheet, font = Image.new("RGB", (COLUMNS * CELL, ROWS * (CELL + 50)), "white"), ImageFont.load_default(14)
    for place, row in enumerate(np.random.default_rng(0).permutation(len(examples))[: COLUMNS * ROWS]):
        left, top = place % COLUMNS * CELL, place // COLUMNS * (CELL + 50)
        sheet.paste(Image.fromarray(prepare(examples[row].path, CELL - 4)), (left, top))
        ImageDraw.Draw(sheet).text(
            (left, top + CELL - 4), textwrap.fill(captions[row].marked, 27), "black", font
        )
    file.parent.mkdir(parents=True, exist_ok=True)
    sheet.save(file)


@command
@click.argument("model")
@click.option("--data", type=INPUT, multiple=True, help="A data set, whose test split is scored.")
@click.option("--room", type=INPUT)
@click.option("--cars", type=INPUT, help="Its second half is scored.")
@click.option(
    "--sheets", type=click.Path(file_okay=False, path_type=Path), help="Draw 50 photos of each here."
)
def main(
    model: str, data: tuple[Path, ...], room: Path | None, cars: Path | None, sheets: Path | None
) -> None:
    captioner = Captioner(model)
    for path in data:
        dataset = load_for_scoring(path)
        examples = dataset.split(dataset.scoring_split)
        captions = list(captioner.caption_many(example.path for example in examples))
        texts, unsure = [c.text for c in captions], [c.unsure for c in captions]
        if subjects := score_subjects(examples, texts, unsure):
            found = subjects.as_dict()
        else:
            scores = score(texts, [example.captions for example in examples])
            found = {"CIDEr": scores.cider, "BLEU-4": scores.bleu4, "distinct": scores.distinct}
        shares(path.name, {**found, "ill-formed": list(map(is_ill_formed, texts)), "unsure": unsure})
        if sheets:
            draw_sheet(sheets / f"{path.name}.jpg", examples, captions)
    if room:
        occupied, empty = within(captioner, room, OCCUPIED, EMPTY)
        found = {"occupied, person named": list(map(has_person, occupied))}
        shares(room.name, {**found, "empty, no person or animal": [not has_creature(c) for c in empty]})
    if cars:
        every, with_car, without = within(captioner, cars, SECOND_HALF, WITH_CAR, NO_CAR)
        found = {
            "car named": [mentions(c.text, CARS) for c in with_car],
            "person or animal invented": list(map(has_creature, every)),
            "car invented": [mentions(c.text, CARS) for c in without],
            "and not unsure": [mentions(c.text, CARS) and not c.unsure for c in without],
        }
        shares(cars.name, found)


if __name__ == "__main__":
    main()
