"""Time labelling beside transformers' batched `generate`: python -m benchmarks.labelling --data PATH"""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch

from runtime.cli import command
from train.datasets import load_dataset
from train.datasets.options import data_option
from train.labelling import answers, hub
from train.labelling.asking import ask
from train.labelling.teacher import DEFAULT_MODEL, Teacher
from train.metrics import score


def measure(teacher: Teacher, photos: Sequence[str]) -> tuple[float, list[str]]:
    """CPU seconds a photo, from its file to its caption; and the captions, with "" for one that is dropped."""
    start = time.process_time()
    texts = [texts for batch in ask(teacher, photos) for texts in batch.values()]
    captions = [answers.caption(each[0]) or "" if isinstance(each, list) and each else "" for each in texts]
    return (time.process_time() - start) / len(photos), captions


def remembered(
    file: Path | None, load: Callable[[], Teacher], photos: Sequence[str]
) -> tuple[float, list[str]]:
    if file and file.exists():
        return json.loads(file.read_bytes())
    result = measure(load(), photos)
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(result, indent=0))
    return result


def generating(attention: str, batch: int) -> Teacher:
    """One 512-pixel tile a photo, with our prompt, and stopping as we do at the end of the first sentence."""
    model, processor = hub.load_model(DEFAULT_MODEL)
    model.set_attn_implementation(attention)
    teacher = hub.Generating(DEFAULT_MODEL, model, processor, hub.PROMPT)
    teacher.batch_size = batch
    return teacher


@command
@data_option()
@click.option(
    "--photos", "count", type=click.IntRange(2), default=96, help="The first of the validation split."
)
@click.option(
    "--size", "sizes", type=int, multiple=True, help="Also run edgecap at this multiple of 64 pixels."
)
@click.option("--attention", type=click.Choice(["sdpa", "eager"]), default="sdpa", help="For generate.")
@click.option("--batch", type=click.IntRange(1), default=16, help="For generate.")
@click.option(
    "--saved",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder for each row's time and captions. A row that is there is not run again.",
)
def main(
    data: Path, count: int, sizes: tuple[int, ...], attention: str, batch: int, saved: Path | None
) -> None:
    """Label photos with SmolVLM-500M on one thread, by transformers in bf16 and by edgecap, and score both."""
    torch.set_num_threads(1)
    examples = load_dataset(data).split("val")[:count]
    photos, references = [str(each.path) for each in examples], [each.captions for each in examples]
    teachers = {f"generate, {attention}, batch {batch}": partial(generating, attention, batch)} | {
        f"edgecap, {size} pixels": partial(hub.load_teacher, DEFAULT_MODEL, size=size)
        for size in (hub.SIZE, *sizes)
    }
    print(f"| {len(photos)} photos | CPU s a photo | Speed | CIDEr | Difference | Same caption | Dropped |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    peer = None
    for name, load in teachers.items():
        file = saved and saved / f"{name}, {len(photos)} of {data.name}.json"
        seconds, captions = remembered(file, load, photos)
        cider = 100 * score(captions, references).image_cider
        peer = peer or (seconds, cider, captions)
        gap, same = cider - peer[1], np.mean(np.array(captions) == peer[2])
        print(
            f"| {name} | {seconds:.2f} | {peer[0] / seconds:.1f}x | {cider.mean():.1f} "
            f"| {gap.mean():+.1f} ± {gap.std(ddof=1) / np.sqrt(len(gap)):.1f} | {same:.0%} | {captions.count('')} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
