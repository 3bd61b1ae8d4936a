"""Making a video's captions agree: what a teacher sees in one frame and not in those round it is not there."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from runtime.camera.scene import CUT
from train.labelling.frames import Still

REACH = 8  # stills each way: a second of movement
FEWEST = 4  # look-alikes with a caption; fewer cannot outvote a frame
SHARE = 0.25  # of the look-alikes, which must use a word for it to be believed

_FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an the is are be been has have it its their his her there that this some and or of with in on at to "
        "from by for into onto as while through down up over near next along across front seen shown s",
    )
)


def agreed(stills: Sequence[Still], captions: Sequence[list[str]]) -> list[list[str]]:
    """The captions of one video's stills, in order, with each outlier replaced or dropped."""
    result = []
    for row, still in enumerate(stills):
        near = range(max(row - REACH, 0), min(row + REACH + 1, len(stills)))
        others = [
            other for other in near if other != row and captions[other] and _alike(still, stills[other])
        ]
        others.sort(key=lambda other: abs(stills[other].place - still.place))
        enough = len(others) >= FEWEST
        result.append(
            _vote(captions[row], [captions[other] for other in others]) if enough else captions[row]
        )
    return result


def _alike(one: Still, other: Still) -> bool:
    a, b = (still.thumbnail - still.thumbnail.mean((0, 1)) for still in (one, other))
    same_shot = np.vdot(a, b) >= CUT * np.linalg.norm(a) * np.linalg.norm(b)
    return bool(same_shot) and abs(one.place - other.place) <= REACH


def _vote(own: list[str], others: Sequence[list[str]]) -> list[str]:
    """`others` has the nearest frame first."""
    votes = Counter(word for captions in others for word in _words(" ".join(captions)))
    believed = {word for word, count in votes.items() if count >= max(2, SHARE * len(others))}
    if sound := [text for text in own if _words(text) <= believed]:
        return sound
    if substitutes := [text for captions in others for text in captions if _words(text) <= believed]:
        # The closest in words, so that a frame with a car that has just come in keeps its car.
        return [max(substitutes, key=lambda text: len(_words(text) & _words(" ".join(own))))]
    common = {word for word, count in votes.items() if 2 * count > len(others)}
    return [text for text in own if not common or _words(text) & common]


def _words(text: str) -> set[str]:
    words = set(re.findall(r"\w+", text.lower())) - _FUNCTION_WORDS
    return {re.sub(r"(?<=\w{3})(?:ing|ed|es|s|e)$", "", word) for word in words}
