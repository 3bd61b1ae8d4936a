"""CIDEr against one-image latency for exported models, as a table and a plot.

python -m benchmarks.frontier --data PATH [--rows COMPARE.json] --plot docs/frontier.png MODEL...
"""

import json
import time
from pathlib import Path

import click
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from export.compare.contenders import VLM_PEERS
from runtime import Captioner
from runtime.cli import command
from runtime.errors import EdgecapError
from runtime.files import writing
from runtime.images import prepare
from train.datasets import load_dataset
from train.datasets.options import data_option
from train.metrics import References

TURNS, EACH = 5, 20


@command
@click.argument("models", nargs=-1, required=True)
@data_option()
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), required=True)
@click.option(
    "--rows",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The --json of edgecap compare on the same data, whose SmolVLM rows are added.",
)
def main(models: tuple[str, ...], data: Path, plot: Path, rows: Path | None) -> None:
    """Each model's bundle on the CPU at its default precision, on the test split. They are timed in turns."""
    peers = [row for row in json.loads(rows.read_bytes()) if row["name"] in VLM_PEERS] if rows else []
    if rows and not peers:
        raise EdgecapError(f"{rows} has no SmolVLM row; run edgecap compare with --peer smolvlm")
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
        xscale="log", xlabel="Milliseconds per image, pixels to text", ylabel="CIDEr on the test split"
    )
    click.echo("| Model | Precision | BLEU-4 | CIDEr | Median ms |\n| --- | --- | --- | --- | --- |")
    for model, captioner in captioners.items():
        scores = references.score([caption.text for caption in captioner.caption_many(paths)])
        point = 1000 * float(np.median(seconds[model])), 100 * scores.cider
        click.echo(
            f"| {model} | {captioner.precision} | {100 * scores.bleu4:.1f} | {point[1]:.1f} | {point[0]:.2f} |"
        )
        _mark(axes, model, point)
    for row in peers:
        label = f"{row['name']}\n(first {row['sample_images']} photos)"
        _mark(axes, label, (row["latency_ms"], 100 * row["sample_cider"]))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.15)
    axes.grid(alpha=0.3)
    with writing(plot) as temporary:
        figure.savefig(temporary, dpi=110, format=plot.suffix[1:] or "png")


def _mark(axes: Axes, name: str, point: tuple[float, float]) -> None:
    axes.scatter(*point, s=60, color="#c2410c" if name.startswith("edge") else "#475569", zorder=3)
    axes.annotate(name, point, xytext=(0, 8), textcoords="offset points", ha="center")


if __name__ == "__main__":
    main()
