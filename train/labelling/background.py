"""Captions for a fixed camera's empty view, of which a teacher would rather invent something than say nothing.

The pixels tell which frames are empty, and the captions of the others tell what the place is called.
"""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from train.labelling.votes import FEWEST, SHARE, believed, stems

REACH = 48  # frames each way: enough for a thing to cross the view, and too few for the light to change much
CHANGED_LEVELS = 24  # at equal exposure
NOISY_CELLS = 1  # of a thumbnail's 256, which may differ from the background in an empty frame

_COLOURS = stems("black white grey gray dark red green blue yellow brown")
_SETTING = re.compile(
    r"""\b(?:on|in|at|down|along|across|through|into)\ (?:an?|the)\ (?:empty\ )?
    (?!(?:front|back|middle|cent(?:er|re)|side|edge|end|top|bottom|corner|left|right|camera|distance)\b)
    ([a-z-]+(?:\ [a-z-]+){0,2}?)
    (?=[.,]|$|\ (?:with|and|at|in|on|near|next|by|while|that|during|toward|towards|behind|under)\b)""",
    re.VERBOSE,
)


def empty_views(thumbnails: np.ndarray, captions: Sequence[list[str]]) -> dict[int, str]:
    """A caption for each row that shows the background alone. `thumbnails` is `[frames, side, side, 3]`, in order."""
    views = thumbnails.astype(np.float32)
    views *= 128 / np.median(views, (1, 2, 3), keepdims=True).clip(min=48)
    edges = np.sum([np.abs(np.diff(views, axis=axis)).sum((1, 2, 3)) for axis in (1, 2)], 0)
    found = {}
    for row, view in enumerate(views):
        near = np.arange(max(row - REACH, 0), min(row + REACH + 1, len(views)))
        near = near[_changed(views[near], view).mean((1, 2)) < 0.5]
        cells = _changed(views[near], np.median(views[near], 0)).sum((1, 2))
        is_bare = cells <= NOISY_CELLS
        bare, busy = ([other for other in near[rows] if captions[other]] for rows in (is_bare, ~is_bare))
        # Things add edges. With more than the other frames have, the median holds something that stayed.
        if row in near[is_bare] and len(busy) >= FEWEST and edges[row] < np.median(edges[busy]):
            of_bare, of_busy = ([captions[other] for other in rows] for rows in (bare, busy))
            # One changed cell may be noise, or the subject far away: its own caption tells which.
            own = [captions[row]] if captions[row] and cells[near == row].any() else []
            if text := _caption(of_bare, of_busy, own):
                found[row] = text
    return found


def _changed(views: np.ndarray, other: np.ndarray) -> np.ndarray:
    return (np.abs(views - other) > CHANGED_LEVELS).any(-1)


def _caption(bare: Sequence[list[str]], busy: Sequence[list[str]], own: Sequence[list[str]]) -> str | None:
    """None if the teacher names something in the background, or in `own`, that it names in the other frames too.

    That thing is really there, as a speaker is who hardly moves.
    """
    place = _place(busy)
    lasting = (believed(bare, 0.5) | believed(own, 0.5)) & believed(busy) - stems(place) - _COLOURS
    return None if lasting else f"An empty {place}."


def _place(voters: Sequence[list[str]]) -> str:
    """Where things are said to happen: "road", from "a car driving down a road"."""
    # Only after a verb, since "a man in a suit" names no place.
    actions = (re.search(r"\w\w(?:ing|ed)\b.*", captions[0].lower()) for captions in voters)
    places = [match[1] for action in actions if action and (match := _SETTING.search(action[0]))]
    nouns = Counter(place.split()[-1] for place in places)
    if not nouns or max(nouns.values()) < SHARE * len(voters):
        return "scene"
    noun = nouns.most_common(1)[0][0]
    return Counter(place for place in places if place.split()[-1] == noun).most_common(1)[0][0]
