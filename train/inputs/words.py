"""From written captions to a vocabulary and to ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from runtime.errors import EdgecapError
from runtime.vocabulary import STOP, STOP_WORD, Vocabulary
from train.datasets import Example
from train.loop.recipe import Recipe
from train.metrics import tokenize

MAX_WORDS = 100  # of one caption; training reads no further
_BRACKETS = {f"-{side}{shape}b-" for side in "lr" for shape in "rsc"}  # how the tokenizer spells them


@lru_cache(maxsize=1 << 16)
def _is_word(token: str, delete_numbers: bool) -> bool:
    if delete_numbers and any(map(str.isdigit, token)):
        return False
    return token not in _BRACKETS and not token.startswith("<") and any(map(str.isalnum, token))


def words_of(caption: str, recipe: Recipe) -> list[str]:
    return [token for token in tokenize(caption) if _is_word(token, recipe.delete_numbers)]


def build_vocabulary(
    examples: Iterable[Example], recipe: Recipe, known: Vocabulary | None = None
) -> Vocabulary:
    """Words seen `min_count` times, by falling frequency, after the `known` ones of a model being fine-tuned."""
    counts = Counter(
        word for example in examples for text in example.captions for word in words_of(text, recipe)
    )
    kept = sorted(
        (word for word in counts if counts[word] >= recipe.min_count), key=lambda w: (-counts[w], w)
    )
    if not kept:
        raise EdgecapError(f"no word occurs {recipe.min_count} times in the captions; lower --min-count")
    return Vocabulary(tuple(dict.fromkeys([*(known.words if known else [STOP_WORD]), *kept])))


def encode(examples: Sequence[Example], vocabulary: Vocabulary, recipe: Recipe) -> list[list[list[int]]]:
    """Ids, by image and caption. Each rare word has its own id past the vocabulary, so metrics tell them apart."""
    ids = dict(vocabulary.ids)
    return [
        [
            [ids.setdefault(word, len(ids) + 3) for word in words_of(text, recipe)[:MAX_WORDS]]
            for text in example.captions
        ]
        for example in examples
    ]


def steps_needed(examples: Iterable[Example], recipe: Recipe) -> int:
    """A search limit that leaves room for 99% of the captions, and the stop word."""
    lengths = sorted(len(words_of(text, recipe)) for example in examples for text in example.captions)
    return min(lengths[len(lengths) * 99 // 100], MAX_WORDS) + 2


def log_frequencies(examples: Sequence[Example], vocabulary: Vocabulary, recipe: Recipe) -> np.ndarray:
    tokens = [
        token for image in encode(examples, vocabulary, recipe) for ids in image for token in (*ids, STOP)
    ]
    counts = 1 + np.bincount(np.minimum(tokens, vocabulary.unknown), minlength=len(vocabulary))
    return np.log(counts / counts.sum())
