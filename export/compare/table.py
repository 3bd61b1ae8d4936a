"""A comparison's rows, and their Markdown table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Row:
    """A figure that does not apply to a contender is None."""

    name: str
    precision: str
    device: str
    default: bool
    startup_s: float  # from the start of the process to its first caption
    memory_mb: float | None  # the peak by then
    bleu4: float | None = None
    cider: float | None = None
    cider_change: tuple[float, float, float] | None = None  # from PyTorch's, with its paired 95% interval
    equal: float | None = None
    sample_images: int | None = None  # the first few, which are all that SmolVLM is given
    sample_cider: float | None = None
    latency_ms: float = 0.0
    latency_p99_ms: float | None = None
    frame_ms: float | None = None  # from a 1080p array
    images_per_s: float = 0.0
    batch: int = 0
    file_ms: dict[str, float] = field(default_factory=dict)  # by folder
    files_per_s: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def table(rows: Sequence[Row]) -> str:
    """The first row is the reference. A column that no row has a figure for is left out."""
    lines = [_cells(row, rows[0]) for row in rows]
    widths = {
        title: max(len(title), *(len(line[title]) for line in lines))
        for title in lines[0]
        if any(line[title] for line in lines)
    }
    heading = [{title: title for title in widths}, {title: "-" * width for title, width in widths.items()}]
    return "\n".join(
        "| " + " | ".join(line[title].ljust(width) for title, width in widths.items()) + " |"
        for line in (*heading, *lines)
    )


def _figure(value: float | None, style: str, scale: float = 1) -> str:
    return "" if value is None else format(scale * value, style)


def _ratio(value: float) -> str:
    return f"({value:.1f}x)" if value >= 0.1 else f"({value:.2g}x)"


def _cells(row: Row, reference: Row) -> dict[str, str]:
    change = row is not reference and row.cider_change
    folders = {name: Path(name).name for name in reference.files_per_s}
    rate = format(row.images_per_s, ".0f" if row.images_per_s >= 10 else ".1f")
    return {
        "Engine": f"{row.name} {row.precision}{' on the GPU' * (row.device == 'cuda')}{' (default)' * row.default}",
        "BLEU-4": _figure(row.bleu4, ".1f", 100),
        "CIDEr": _figure(row.cider, ".1f", 100),
        "Change (95%)": "{:+.1f} ({:+.1f}, {:+.1f})".format(*(100 * one for one in change)) if change else "",
        "Equal": _figure(row.equal, ".1%"),
        f"CIDEr, first {reference.sample_images}": _figure(row.sample_cider, ".1f", 100),
        "Median ms": f"{row.latency_ms:.2f} {_ratio(reference.latency_ms / row.latency_ms)}",
        "p99 ms": _figure(row.latency_p99_ms, ".2f"),
        "1080p ms": _figure(row.frame_ms, ".2f"),
        "Images/s": f"{rate} {_ratio(row.images_per_s / reference.images_per_s)}",
        **{f"File ms, {name}": _figure(row.file_ms.get(key), ".2f") for key, name in folders.items()},
        **{f"Files/s, {name}": _figure(row.files_per_s.get(key), ".1f") for key, name in folders.items()},
        "Start s": f"{row.startup_s:.2f}",
        "MB": _figure(row.memory_mb, ".0f"),
        "Notes": " ".join("; ".join(row.notes).replace("|", "/").split()),
    }
