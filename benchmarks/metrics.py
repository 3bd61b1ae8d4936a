"""Time BLEU, ROUGE-L and CIDEr-D beside pycocoevalcap: python -m benchmarks.metrics --data PATH"""

import random
import shutil
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

from runtime.cli import command
from train.datasets import load_dataset
from train.datasets.options import data_option
from train.metrics import score, tokenize, tokenizer

Texts = dict[int, list[str]]


def make_job(captions: list[list[str]], images: int) -> tuple[list[str], list[list[str]]]:
    """Each image's first caption against its others.

    Past the data set's size, images come round again with a word changed in each caption, so that
    the number of different n-grams keeps growing as it would in a larger set.
    """
    choose = random.Random(0)
    words = [word for image in captions for text in image for word in text.split()]

    def vary(text: str) -> str:
        parts = text.split() or [""]
        parts[choose.randrange(len(parts))] = choose.choice(words)
        return " ".join(parts)

    job = [[" ".join(text.split()) for text in image] for image in captions[:images]]
    job += [[vary(text) for text in captions[i % len(captions)]] for i in range(len(job), images)]
    return [image[0] for image in job], [image[1:] for image in job]


def ours(candidates: list[str], references: list[list[str]]) -> list[float]:
    tokenizer._split.cache_clear()
    return list(score(candidates, references).as_dict().values())[:6]


def their_scorers(res: Texts, gts: Texts) -> list[float]:
    bleu = Bleu(4).compute_score(gts, res, verbose=0)[0]
    return [*bleu, Rouge().compute_score(gts, res)[0], Cider().compute_score(gts, res)[0]]


def their_tokens(images: list[list[str]]) -> Texts:
    return PTBTokenizer().tokenize(
        {i: [{"caption": text} for text in texts] for i, texts in enumerate(images)}
    )


def our_tokens(images: list[list[str]]) -> Texts:
    return {i: [" ".join(tokenize(text)) for text in texts] for i, texts in enumerate(images)}


def race(name: str, contenders: list[Callable[[], list[float]]], repeats: int) -> None:
    """Print each contender's best time, taking turns, and how far apart their scores are."""
    best, values = [np.inf, np.inf], np.zeros((2, 6))
    for _ in range(repeats):
        for side, run in enumerate(contenders):
            start = time.perf_counter()
            values[side] = run()
            best[side] = min(best[side], time.perf_counter() - start)
    gap = np.abs(values[0] - values[1]).max()
    print(f"| {name} | {best[0]:.3f} | {best[1]:.3f} | {best[1] / best[0]:.1f}x | {gap:.0e} |", flush=True)


@command
@data_option()
@click.option("--images", type=click.IntRange(2), default=1000)
@click.option("--repeats", type=click.IntRange(1), default=3)
def main(data: Path, images: int, repeats: int) -> None:
    """Time the metrics beside pycocoevalcap. The row for raw text needs Java."""
    captions = [list(example.captions) for example in load_dataset(data).split("all")]
    captions = [image for image in captions if len(image) > 1]
    if not captions:
        raise click.UsageError("The benchmark needs images with two or more captions.")
    candidates, references = make_job(captions, images)
    singles = [[text] for text in candidates]
    print(f"| {images} images | edgecap, s | pycocoevalcap, s | Ratio | Largest difference |")
    print("| --- | --- | --- | --- | --- |")
    if shutil.which("java"):
        race(
            "From raw text",
            [
                lambda: ours(candidates, references),
                lambda: their_scorers(their_tokens(singles), their_tokens(references)),
            ],
            repeats,
        )
    res, gts = our_tokens(singles), our_tokens(references)
    lines, reference_lines = [line for (line,) in res.values()], list(gts.values())
    race(
        "From tokenised text",
        [lambda: ours(lines, reference_lines), lambda: their_scorers(res, gts)],
        repeats,
    )


if __name__ == "__main__":
    main()
