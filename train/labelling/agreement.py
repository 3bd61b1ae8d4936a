"""Making a video's captions agree: what a teacher sees in one frame and not in those round it is not there."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from runtime.camera.scene import CHANGED_LEVELS, CUT
from train.labelling.frames import Still

REACH = 8  # stills each way: a second of movement
FEWEST = 4  # look-alikes with a caption; fewer cannot outvote a frame
SHARE = 1 / 3  # of the look-alikes, which must use a word for it to be believed
SUBSTITUTE_REACH = 3  # stills each way; farther off, the picture has changed too much to lend its caption

_FUNCTION_WORDS = frozenset(
    re.findall(
        r"\w+",
        "a an the is are be been has have it its their his her there that this some and or of with in on at to "
        "from by for into onto as while through down up over near next along across front seen shown s",
    )
)


def agreed(stills: Sequence[Still], captions: Sequence[list[str]]) -> list[list[str]]:
    """The captions of one video's stills, in order, with each outlier replaced or dropped."""
    neighbours = [
        [other for other in _look_alikes(stills, row) if captions[other]] for row in range(len(stills))
    ]
    believed = [_believed([captions[other] for other in others]) for others in neighbours]
    sound = [
        [text for text in own if _words(text) <= words] for own, words in zip(captions, believed, strict=True)
    ]

    def judge(row: int) -> list[str]:
        if len(neighbours[row]) < FEWEST:
            return captions[row]
        if sound[row]:
            return sound[row]
        near = (other for other in neighbours[row] if _apart(stills, row, other) <= SUBSTITUTE_REACH)
        if substitutes := [text for other in near for text in sound[other]]:
            # The closest in words, so that a frame with a car that has just come in keeps its car.
            own = _words(" ".join(captions[row]))
            return [max(substitutes, key=lambda text: len(_words(text) & own))]
        return [text for text in captions[row] if 2 * len(_words(text) & believed[row]) >= len(_words(text))]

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


def _believed(others: Sequence[list[str]]) -> set[str]:
    votes = Counter(word for captions in others for word in _words(" ".join(captions)))
    return {word for word, count in votes.items() if count >= SHARE * max(len(others), FEWEST)}


def _words(text: str) -> set[str]:
    """The stems of the words that say what is there, without "a blurry photo of"."""
    subject = re.sub(r"^(?:\S+ ){0,6}?(?:photo|photograph|image|picture|shot) of ", "", text.lower())
    words = set(re.findall(r"\w+", subject)) - _FUNCTION_WORDS
    return {re.sub(r"(?<=\w{3})(?:ing|ed|es|s|e)$", "", word) for word in words}
