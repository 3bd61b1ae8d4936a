"""What can be told about a scaled-down frame without the model."""

from dataclasses import dataclass

import numpy as np

from runtime.camera.observation import Fault
from runtime.images.resizing import squash

SMALLEST_SIDE = 192  # of a frame that has been scaled down; a smaller one would pass for blurred
BAR = 20  # the level up to which a bar is black
WIDEST_BAR = 0.36  # of the width: an upright phone video in a 16:9 frame has 0.34
MARGIN = 0.17  # of the height, at the top and at the bottom: where cameras and players write
WRITING = 0.5  # the share of a margin that writing and its backing may cover
DARK = 36.0  # 98% of a dark frame's pixels have no colour above this level
BLANK = 12.0  # levels between the darkest and brightest parts of a blank frame
BLURRED = 0.18  # sharpness: photos and video are near 0.5, and a Gaussian blur of 1% of the width gives 0.11
STICKINESS = 1.15  # a fault ends only this far past its threshold, so a borderline scene does not flicker
CHANGED_LEVELS = 12  # a cell of the thumbnail has changed when a colour moves by more than this
CHANGED_CELLS = 5  # of 1,024
CUT = 0.6  # correlation: unrelated photos are nearly always below it, a moving camera's frames above
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Scene:
    thumbnail: np.ndarray  # float32 [3, 32, 32]
    brightness: float
    contrast: float
    sharpness: float

    @classmethod
    def of(cls, rgb: np.ndarray) -> "Scene":
        """`rgb` has any shape, and should be scaled to no less than `SMALLEST_SIDE`."""
        # The second step averages 2 x 2 blocks, which removes most sensor noise.
        small = squash(squash(rgb, 256), 128).transpose(2, 0, 1).copy()  # [3, 128, 128]
        strongest = small.max(axis=0)  # not grey, by which a blue-lit room is dark
        rows, columns, contrast = _without_overlays(small, strongest)
        brightness = np.searchsorted(
            np.bincount(strongest[rows].ravel()).cumsum(), 0.98 * strongest[rows].size
        )
        view = small[:, rows, columns].astype(np.float32)
        grey = np.einsum("c,cyx->yx", LUMA, view)
        return cls(_cells(small), float(brightness), contrast, _sharpness(grey, contrast))

    def fault(self, previous: Fault | None = None) -> Fault | None:
        """Why the model should not be shown this frame, given the fault of the frame before."""
        checks: tuple[tuple[Fault, float, float], ...] = (
            ("dark", self.brightness, DARK),
            ("blank", self.contrast, BLANK),
            ("blurred", self.sharpness, BLURRED),
        )
        for fault, value, limit in checks:
            if value < limit * (STICKINESS if fault == previous else 1):
                return fault
        return None

    def differs(self, other: "Scene") -> bool:
        moved = np.abs(self.thumbnail - other.thumbnail) > CHANGED_LEVELS
        return bool(np.count_nonzero(moved.any(axis=0)) >= CHANGED_CELLS)

    def is_cut_from(self, other: "Scene") -> bool:
        """Whether this is another view altogether, rather than the same one with movement in it."""
        a, b = (one.thumbnail - one.thumbnail.mean(axis=(1, 2), keepdims=True) for one in (self, other))
        return bool(np.vdot(a, b) < CUT * np.linalg.norm(a) * np.linalg.norm(b))


def _without_overlays(small: np.ndarray, strongest: np.ndarray) -> tuple[slice, slice, float]:
    """The rows and columns that show only what the lens sees, and their contrast.

    Black bars, clocks, names and subtitles are sharp and bright, whatever is behind them.
    """
    lit = strongest > BAR
    inside = _between_bars(lit.mean(axis=1) > 0.5)  # text may be written on a bar
    margin = round(MARGIN * (inside.stop - inside.start))
    rows = slice(inside.start + margin, inside.stop - margin)
    columns = _between_bars(lit[rows].max(axis=0))
    middle = small[:, rows, columns]
    contrast = _contrast(middle)
    if contrast < DARK:  # a skyline under an empty sky fills more of a margin than writing does
        colour = middle.mean(axis=(1, 2), keepdims=True)
        for band in (slice(inside.start, rows.start), slice(rows.stop, inside.stop)):
            unlike = np.abs(small[:, band, columns] - colour).max(axis=0) > BLANK
            if (unlike & lit[band, columns]).mean() > WRITING:
                return inside, columns, _contrast(small[:, inside, columns])
    return rows, columns, contrast


def _between_bars(lit: np.ndarray) -> slice:
    """Bars come in equal pairs. Scaling smears their edges, so two more lines go with each."""
    bar = min(int(lit.argmax()), int(lit[::-1].argmax()))
    return slice(bar + 2, len(lit) - bar - 2) if 0 < bar <= WIDEST_BAR * len(lit) else slice(0, len(lit))


def _cells(planes: np.ndarray) -> np.ndarray:
    """The means of whole cells of 4 x 4 pixels: float32 `[3, rows, columns]`."""
    rows, columns = planes.shape[1] // 4, planes.shape[2] // 4
    strips = planes[:, : 4 * rows, : 4 * columns].reshape(3, rows, 4, -1).sum(axis=2, dtype=np.uint16)
    means = strips.astype(np.float32).reshape(-1, 4) @ np.full(4, 1 / 16, np.float32)
    return means.reshape(3, rows, columns)


def _contrast(planes: np.ndarray) -> float:
    """The widest range of one colour, over cells."""
    return float(np.ptp(_cells(planes).reshape(3, -1), axis=1).max())


def _sharpness(grey: np.ndarray, contrast: float) -> float:
    """The strongest edges' response at one pixel over that at four, along the worse axis.

    As a ratio it does not mistake a plain or dim scene for a blurred one, as the Laplacian's variance does.
    """
    axes = [(_edges(lines, 1), _edges(lines, 4)) for lines in (grey, grey.T)]
    floor = max(contrast / 10, 1.0)  # below this an axis has no edges, only noise
    ratios = [fine / coarse for fine, coarse in axes if coarse > floor]
    return min(ratios) if ratios else max(fine for fine, _ in axes) / floor


def _edges(lines: np.ndarray, step: int) -> float:
    """The 4-norm of the second difference, which a few strong edges dominate."""
    curvature = lines[2 * step :] - 2 * lines[step:-step] + lines[: -2 * step]
    return float(np.square(np.square(curvature)).mean() ** 0.25)
