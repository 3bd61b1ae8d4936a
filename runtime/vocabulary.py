"""Words and their ids."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

STOP, STOP_WORD = 0, "_"
_CLITIC = re.compile(r" (?=(?:'(?:s|m|d|re|ve|ll)|n't)\b)")


@dataclass(frozen=True)
class Vocabulary:
    """The stop word, then words by falling frequency. Two ids that are never produced follow: unknown and start."""

    words: tuple[str, ...]
    dangling: frozenset[int] = frozenset()  # ids after which the search may not stop; step graphs hold them

    @property
    def unknown(self) -> int:
        return len(self.words)

    @property
    def start(self) -> int:
        return len(self.words) + 1

    def __len__(self) -> int:
        return len(self.words) + 2

    @cached_property
    def ids(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.words) if index != STOP}


def sentence(words: Iterable[str]) -> str:
    """Join words, putting back together what tokenising split ("dog 's")."""
    return _CLITIC.sub("", " ".join(words))
