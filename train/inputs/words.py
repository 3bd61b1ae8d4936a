"""From written captions to a vocabulary and to ids."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np

from runtime.errors import EdgecapError
from runtime.vocabulary import STOP, STOP_WORD, Vocabulary
from train.datasets import Example
from train.loop.recipe import Recipe
from train.metrics import tokenize
from train.metrics.ngrams import Sentences, starts_of
from train.metrics.wellformed import DANGLING

MAX_WORDS = 100  # of one caption; training reads no further
ENDING = 0.02  # a word may end a caption if it does in this share of its uses
RARE = 5
COMMON = 200  # uses after which a word that has never ended a caption is taken not to
_BRACKETS = {f"-{side}{shape}b-" for side in "lr" for shape in "rsc"}  # how the tokenizer spells them


@lru_cache(maxsize=1 << 16)
def _is_word(token: str, delete_numbers: bool) -> bool:
    if delete_numbers and any(map(str.isdigit, token)):
        return False
    return token not in _BRACKETS and not token.startswith("<") and any(map(str.isalnum, token))


def words_of(caption: str, recipe: Recipe) -> list[str]:
    return [token for token in tokenize(caption) if _is_word(token, recipe.delete_numbers)]


def _counted(examples: Iterable[Example]) -> Iterator[str]:
    """A sentence that a teacher gave to many photos counts once."""
    seen = set()
    for example in examples:
        for text in example.captions:
            if example.teacher is None or text not in seen:
                yield text
            if example.teacher is not None:
                seen.add(text)


def build_vocabulary(
    examples: Iterable[Example],
    recipe: Recipe,
    known: Vocabulary | None = None,
    unpictured: Iterable[Example] = (),
) -> Vocabulary:
    """Words seen `min_count` times, by falling frequency, after the `known` ones of a model being fine-tuned.

    `unpictured` sentences come in thousands, with typing errors, so they add no word that is rare.
    """
    counts: Counter[str] = Counter()
    endings: Counter[str] = Counter()
    enough: set[str] = set()
    for group, least in ((examples, recipe.min_count), (unpictured, max(recipe.min_count, RARE))):
        for text in _counted(group):
            counts.update(words := words_of(text, recipe))
            endings.update(words[-1:])
        enough.update(word for word in counts if counts[word] >= least)
    kept = sorted(enough, key=lambda word: (-counts[word], word))
    if not kept:
        raise EdgecapError(f"no word occurs {recipe.min_count} times in the captions; lower --min-count")
    listed = tuple(dict.fromkeys([*(known.words if known else [STOP_WORD]), *kept]))
    dangling = [
        index
        for index, word in enumerate(listed)
        if (word in DANGLING or counts[word] >= COMMON or (known and index in known.dangling))
        and endings[word] <= (ENDING * counts[word] if word in DANGLING else 0)
    ]
    return Vocabulary(listed, frozenset(dangling if recipe.whole_endings else ()))


class Captions:
    """Every caption of some images as ids, in three flat arrays.

    Each rare word has its own id past the vocabulary, so that metrics tell them apart.
    """

    def __init__(self, examples: Sequence[Example], vocabulary: Vocabulary, recipe: Recipe) -> None:
        ids = dict(vocabulary.ids)
        lengths: list[int] = []

        def tokens() -> Iterator[int]:
            for example in examples:
                for text in example.captions:
                    words = words_of(text, recipe)[:MAX_WORDS]
                    lengths.append(len(words))
                    yield from (ids.setdefault(word, len(ids) + 3) for word in words)

        words = np.fromiter(tokens(), np.int32)
        self.sentences = Sentences(words, np.array(lengths, np.int64))
        self.counts = np.array([len(example.captions) for example in examples], np.int64)  # by image
        self.first, self.starts = starts_of(self.counts), starts_of(self.sentences.lengths)
        self.vocabulary = vocabulary

    def __getitem__(self, caption: int) -> np.ndarray:
        start = self.starts[caption]
        return self.sentences.words[start : start + self.sentences.lengths[caption]]

    def of(self, image: int) -> list[list[int]]:
        return [self[caption].tolist() for caption in self.first[image] + np.arange(self.counts[image])]

    def steps_needed(self) -> int:
        """A search limit that leaves room for 99% of the captions, and the stop word."""
        return int(np.sort(self.sentences.lengths)[len(self.sentences.lengths) * 99 // 100]) + 2

    def log_frequencies(self) -> np.ndarray:
        known = np.minimum(self.sentences.words, self.vocabulary.unknown)
        counts = 1 + np.bincount(known, minlength=len(self.vocabulary))
        counts[STOP] += len(self.sentences.lengths)
        return np.log(counts / counts.sum())
