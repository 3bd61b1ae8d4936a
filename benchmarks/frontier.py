"""CIDEr against one-image latency for exported models, as a table and a plot.

python -m benchmarks.frontier --data FLICKR8K --plot docs/frontier.png MODEL...
"""

import time
from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure

from runtime import Captioner
from runtime.cli import command
from runtime.images import prepare
from train.datasets import load_dataset
from train.datasets.options import data_option
from train.metrics import References

TURNS, EACH = 5, 20


@command
@click.argument("models", nargs=-1, required=True)
@data_option()
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), required=True)
def main(models: tuple[str, ...], data: Path, plot: Path) -> None:
    """Each model's bundle on the CPU at its default precision, on the test split. They are timed in turns."""
    examples = load_dataset(data).split("test")
    paths = [example.path for example in examples]
    references = References([example.captions for example in examples])
    captioners = {model: Captioner(model, "cpu") for model in models}
    seconds: dict[str, list[float]] = {model: [] for model in models}
    for turn in range(TURNS):
        for model, captioner in captioners.items():
            images = [prepare(paths[(turn * EACH + n) % len(paths)], captioner.size) for n in range(EACH)]
            captioner.caption(images[-1])
            for pixels in images:
                began = time.perf_counter()
                captioner.caption(pixels)
                seconds[model].append(time.perf_counter() - began)
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.add_subplot(
        xscale="log", xlabel="Milliseconds per image, pixels to text", ylabel="CIDEr, Flickr8k test"
    )
    click.echo("| Model | Precision | BLEU-4 | CIDEr | Median ms |\n| --- | --- | --- | --- | --- |")
    for model, captioner in captioners.items():
        scores = references.score([caption.text for caption in captioner.caption_many(paths)])
        point = 1000 * float(np.median(seconds[model])), 100 * scores.cider
        click.echo(
            f"| {model} | {captioner.precision} | {100 * scores.bleu4:.1f} | {point[1]:.1f} | {point[0]:.2f} |"
        )
        axes.scatter(*point, s=60, color="#c2410c" if model.startswith("edge") else "#475569", zorder=3)
        axes.annotate(model, point, xytext=(0, 8), textcoords="offset points", ha="center")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.15)
    axes.grid(alpha=0.3)
    figure.savefig(plot, dpi=110)


if __name__ == "__main__":
    main()
