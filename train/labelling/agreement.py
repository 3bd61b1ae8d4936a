"""Making a video's captions agree: what a teacher sees in one frame and not in those round it is not there."""

from collections.abc import Sequence

import numpy as np

from runtime.camera.scene import CHANGED_LEVELS, CUT
from train.labelling.background import empty_views
from train.labelling.frames import Still
from train.labelling.votes import FEWEST, believed, stems

REACH = 8  # stills each way: a second of movement
SUBSTITUTE_REACH = 3  # stills each way; farther off, the picture has changed too much to lend its caption


def agreed(stills: Sequence[Still], captions: Sequence[list[str]]) -> list[list[str]]:
    """The captions of one video's stills, in order, with each outlier replaced or dropped."""
    empty = empty_views(np.stack([still.thumbnail for still in stills]), captions)
    captions = [[empty[row]] if row in empty else own for row, own in enumerate(captions)]
    neighbours = [
        [other for other in _look_alikes(stills, row) if captions[other]] for row in range(len(stills))
    ]
    trusted = [believed([captions[other] for other in others]) for others in neighbours]
    sound = [
        [text for text in own if stems(text) <= words] for own, words in zip(captions, trusted, strict=True)
    ]

    def judge(row: int) -> list[str]:
        if row in empty or len(neighbours[row]) < FEWEST:
            return captions[row]
        if sound[row]:
            return sound[row]
        near = (other for other in neighbours[row] if _apart(stills, row, other) <= SUBSTITUTE_REACH)
        if substitutes := [text for other in near if other not in empty for text in sound[other]]:
            # The closest in words, so that a frame with a car that has just come in keeps its car.
            own = stems(" ".join(captions[row]))
            return [max(substitutes, key=lambda text: len(stems(text) & own))]
        return [text for text in captions[row] if 2 * len(stems(text) & trusted[row]) >= len(stems(text))]

    return [judge(row) for row in range(len(stills))]


def _apart(stills: Sequence[Still], row: int, other: int) -> int:
    return abs(stills[row].place - stills[other].place)


def _look_alikes(stills: Sequence[Still], row: int) -> list[int]:
    """The rows of the same shot within reach, nearest first."""
    rows = range(max(row - REACH, 0), min(row + REACH + 1, len(stills)))
    near = [other for other in rows if 0 < _apart(stills, row, other) <= REACH]
    alike = [other for other in near if _same_shot(stills[row].thumbnail, stills[other].thumbnail)]
    return sorted(alike, key=lambda other: _apart(stills, row, other))


def _same_shot(one: np.ndarray, other: np.ndarray) -> bool:
    """Correlation follows a moving camera. On a plain ground one object ruins it, but most cells stay."""
    a, b = (view - np.median(view, (0, 1)) for view in (one, other))  # a camera's exposure follows the scene
    changed = (np.abs(a - b) > CHANGED_LEVELS).any(-1).mean()
    return bool(changed < 0.5 or np.vdot(a, b) > CUT * np.linalg.norm(a) * np.linalg.norm(b))
