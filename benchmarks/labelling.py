"""Time labelling beside transformers' batched `generate`: python -m benchmarks.labelling --data PATH"""

import time
from collections.abc import Sequence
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


def generating(attention: str, batch: int) -> Teacher:
    """One 512-pixel tile a photo, with our prompt, and stopping as we do at the end of the first sentence."""
    model, processor = hub.load_model(DEFAULT_MODEL)
    model.set_attn_implementation(attention)
    teacher = hub.Generating(f"generate, {attention}, batch {batch}", model, processor, hub.PROMPT)
    teacher.batch_size = batch
    return teacher


@command
@data_option()
@click.option(
    "--photos", "count", type=click.IntRange(2), default=96, help="The first of the validation split."
)
@click.option("--attention", type=click.Choice(["sdpa", "eager"]), multiple=True, default=["sdpa"])
@click.option("--batch", type=click.IntRange(1), default=16, help="For generate.")
def main(data: Path, count: int, attention: tuple[str, ...], batch: int) -> None:
    """Label photos with SmolVLM-500M on one thread, by edgecap and by transformers in bf16, and score both."""
    torch.set_num_threads(1)
    examples = load_dataset(data).split("val")[:count]
    photos, references = [str(each.path) for each in examples], [each.captions for each in examples]
    print(f"| {len(photos)} photos | CPU s a photo | Against edgecap | CIDEr | Difference | Dropped |")
    print("| --- | --- | --- | --- | --- | --- |")
    ours = None
    for kind in (None, *attention):
        teacher = generating(kind, batch) if kind else hub.load_teacher(DEFAULT_MODEL)
        seconds, captions = measure(teacher, photos)
        cider = 100 * score(captions, references).image_cider
        ours = ours or (seconds, cider)
        gap = cider - ours[1]
        difference = f"{gap.mean():+.1f} ± {gap.std(ddof=1) / np.sqrt(len(gap)):.1f}" if kind else ""
        print(
            f"| {teacher.name if kind else 'edgecap'} | {seconds:.2f} | {seconds / ours[0]:.1f}x "
            f"| {cider.mean():.1f} | {difference} | {captions.count('')} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
