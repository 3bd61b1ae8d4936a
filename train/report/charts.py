"""The report's charts, as SVG files."""

import io
from collections.abc import Sequence
from itertools import groupby
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from train.evaluation import Row
from train.evaluation.outcome import WITH_INTERVAL
from train.evaluation.tables import LABELS

# Each panel's label, the factor on its values, and its curves by their key in a checkpoint's history.
PANELS = (
    ("Loss per word", 1, {"train_loss": "training", "val_loss": "validation"}),
    ("CIDEr x 100", 100, {"reward": "self-critical reward", "val_cider": "validation, beam 1"}),
)


def history_chart(history: Sequence[dict[str, Any]]) -> bytes:
    """The losses by epoch, and CIDEr beside them if there were self-critical epochs."""
    panels = PANELS if any("reward" in entry for entry in history) else PANELS[:1]
    figure, plots = _figure(len(panels))
    for axes, (label, factor, curves) in zip(plots, panels, strict=True):
        for key, name in curves.items():
            epochs = [entry for entry in history if key in entry]
            axes.plot([e["epoch"] for e in epochs], [factor * e[key] for e in epochs], "o-", ms=4, label=name)
        axes.set(xlabel="Epoch", ylabel=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend(frameon=False)
    return _svg(figure)


def beam_chart(rows: Sequence[Row], model_labelled: bool) -> bytes:
    """A curve for each direction, in the band of its 95% interval."""
    figure, plots = _figure(len(WITH_INTERVAL))
    for axes, metric in zip(plots, WITH_INTERVAL, strict=True):
        for direction, group in groupby(rows, lambda row: row.direction):
            points = sorted((row.beam, getattr(row.scores, metric), *row.intervals[metric]) for row in group)
            beams, *curves = zip(*points, strict=True)
            values, low, high = ([100 * value for value in curve] for curve in curves)
            axes.plot(beams, values, "o-", ms=4, label=direction)
            axes.fill_between(beams, low, high, alpha=0.12, linewidth=0)
            label = f"{LABELS[metric]} x 100" + (", model-labelled" if model_labelled else "")
            axes.set(xlabel="Beam", ylabel=label, xticks=beams)
    if rows[0].direction:
        plots[0].legend(frameon=False)
    return _svg(figure)


def _figure(panels: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((4.8 * panels, 3.1), layout="constrained")
    plots = list(figure.subplots(1, panels, squeeze=False)[0])
    for axes in plots:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", alpha=0.25)
    return figure, plots


def _svg(figure: Figure) -> bytes:
    file = io.BytesIO()
    with rc_context({"svg.hashsalt": "edgecap"}):  # with no date either, equal charts are equal bytes
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
