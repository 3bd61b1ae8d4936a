"""Looking up paths that may have gained or lost leading folders."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Generic, TypeVar

from train.datasets.names import fold, without_image_suffix

Value = TypeVar("Value")
Parts = tuple[str, ...]
MAX_DEPTH = 32  # folders of a path that are compared


def parts_of(name: str) -> Parts:
    return tuple(part for part in re.split(r"[/\\]+", name) if part not in ("", ".", ".."))


class PathIndex(Generic[Value]):
    """Letter case and the extension may differ, but `cats/1.jpg` is never taken for `dogs/1.jpg`."""

    def __init__(self) -> None:
        self._whole: dict[str, list[Value]] = defaultdict(list)
        self._longer: dict[str, list[Value]] = defaultdict(list)

    def add(self, parts: Parts, value: Value) -> None:
        for depth, ending in enumerate(_endings(parts)):
            for spelling in {ending, without_image_suffix(ending)}:
                (self._longer if depth else self._whole)[spelling].append(value)

    def ending_with(self, parts: Parts) -> list[Value]:
        """Those with this very path, else those with more folders before it."""
        key = next(_endings(parts), "")
        return self._whole.get(key) or self._longer.get(key, [])

    def at_end_of(self, parts: Parts) -> list[Value]:
        """Those whose path is this one's longest ending."""
        return next((self._whole[ending] for ending in _endings(parts) if ending in self._whole), [])


def _endings(parts: Parts) -> Iterator[str]:
    folded = [fold(part) for part in parts[-MAX_DEPTH:]]
    return ("/".join(folded[start:]) for start in range(len(folded)))
