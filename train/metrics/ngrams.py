"""Sentences of integer words, and the n-grams that candidates share with their references.

Two numbers below 2**31 are packed into one int64 key, so that grouping is a sort and looking up is a
binary search.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

ORDERS = 4


def pack(high: np.ndarray, low: np.ndarray) -> np.ndarray:
    return high << 32 | low


def starts_of(lengths: np.ndarray) -> np.ndarray:
    return np.cumsum(lengths) - lengths


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """All of `range(start, start + length)`, end to end."""
    return np.arange(lengths.sum()) + np.repeat(starts - starts_of(lengths), lengths)


def run_starts(keys: np.ndarray) -> np.ndarray:
    """Where each run of equal, non-negative keys begins."""
    return np.flatnonzero(np.diff(keys, prepend=-1))


def find(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each key's place in a sorted table, or -1."""
    places = np.searchsorted(table, keys)
    return np.where(table.take(places, mode="clip") == keys, places, -1) if len(table) else places - 1


@dataclass(frozen=True)
class Sentences:
    words: np.ndarray  # every sentence's word ids, end to end
    lengths: np.ndarray

    @classmethod
    def of(cls, sentences: Sequence[Sequence[int]]) -> "Sentences":
        words = np.fromiter(chain.from_iterable(sentences), np.int64)
        return cls(words, np.fromiter(map(len, sentences), np.int64))

    def owners(self) -> np.ndarray:
        """The sentence that each word is in."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)


@dataclass(frozen=True)
class Counts:
    """One row for each n-gram of one order in each sentence, sorted by n-gram and then sentence."""

    keys: np.ndarray
    count: np.ndarray

    @property
    def gram(self) -> np.ndarray:
        return self.keys >> 32

    @property
    def sentence(self) -> np.ndarray:
        return self.keys & 0xFFFFFFFF

    def select(self, rows: np.ndarray) -> "Counts":
        return Counts(self.keys[rows], self.count[rows])


@dataclass(frozen=True)
class Overlap:
    """The candidates' n-grams of one order, each paired with every use in its image's references."""

    counts: Counts
    rows: np.ndarray  # [pairs] into `counts`, ascending
    reference_rows: np.ndarray  # [pairs] into the references' counts


class NgramIndex:
    """The 1- to 4-grams of every image's references."""

    def __init__(self, sentences: Sentences, sizes: np.ndarray) -> None:
        self.sentences = sentences
        self.sizes = sizes  # references per image
        self.first = starts_of(sizes)  # each image's first reference
        self.image = np.repeat(np.arange(len(sizes)), sizes)  # each reference's image
        self.tables: list[np.ndarray] = []  # per order, sorted (prefix id, last word); an id is a place in it
        self.counts = list(self._count(sentences))

    def overlaps(self, candidates: Sentences, images: np.ndarray) -> list[Overlap]:
        first = self.first[images]
        end = first + self.sizes[images]
        overlaps = []
        for counts, known in zip(self._count(candidates), self.counts, strict=True):
            gram, sentence = counts.gram, counts.sentence
            low = np.searchsorted(known.keys, pack(gram, first[sentence]))
            uses = np.searchsorted(known.keys, pack(gram, end[sentence])) - low
            overlaps.append(Overlap(counts, np.repeat(np.arange(len(uses)), uses), spans(low, uses)))
        return overlaps

    def _count(self, sentences: Sentences) -> Iterator[Counts]:
        """The first sentences counted fill the tables; n-grams new to later ones get ids past the end."""
        owner = sentences.owners()
        at = np.arange(len(owner))
        end = np.cumsum(sentences.lengths)[owner]
        ids = np.zeros_like(owner)
        for order in range(ORDERS):
            fits = at + order < end
            at, end, owner = at[fits], end[fits], owner[fits]
            keys, ids = np.unique(pack(ids[fits], sentences.words[at + order]), return_inverse=True)
            if order == len(self.tables):
                self.tables.append(keys)
            else:
                places = find(self.tables[order], keys)
                ids = np.where(places < 0, len(self.tables[order]) + np.arange(len(keys)), places)[ids]
            rows, count = np.unique(pack(ids, owner), return_counts=True)
            yield Counts(rows, count.astype(np.int32))
