"""Broken English that n-gram scores hide: dangling ends and repeats."""

from collections.abc import Sequence
from itertools import pairwise, takewhile

from train.metrics.tokenizer import tokenize


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


DANGLING = _words(
    """a an the and or of in on at to from by with for into onto over under through near behind
    is are its his their next while that"""
)
PHRASE_ENDS = DANGLING | _words("above across against along around below beside inside outside has have")
INTRODUCING = _words("a an and with")  # "the stove" and "another stove" may rightly come after "a stove"
TELLING_APART = _words("in on with wearing holding")
COLOURS = _words("black blue brown gray green grey orange pink purple red white yellow")


def is_ill_formed(caption: str) -> bool:
    """Empty, ending on a word that needs another ("with a"), or saying a word, a phrase or a noun over again."""
    words = tokenize(caption)
    pairs = list(pairwise(words))
    triples = list(pairwise(pairs))
    return (
        not words
        or words[-1].rstrip(".") in DANGLING  # the tokenizer takes "a." for an initial
        or any(first == second for first, second in pairs)
        or any(first == second for first, second in zip(pairs, pairs[2:], strict=False))
        or len(set(triples)) < len(triples)
        or _introduces_twice(list(words))
    )


def _introduces_twice(words: list[str]) -> bool:
    """True of "a stove and a stove"; not of "a black dog and a white dog" or "a man in red and a man with a hat"."""
    for start in range(2, len(words)):
        if words[start - 1] not in INTRODUCING:
            continue
        phrase = list(takewhile(lambda word: word not in PHRASE_ENDS, words[start:]))
        if not phrase or phrase[-1] in COLOURS:
            continue
        described = _word_at(words, start + len(phrase)) in TELLING_APART
        for end in range(len(phrase), start):
            if words[end - len(phrase) : end] == phrase:
                after = words[end]
                # In "a baseball player throws a baseball" the first is not a noun of its own.
                is_noun = after in PHRASE_ENDS or after.endswith("ing")
                if is_noun and not (described and after in TELLING_APART):
                    return True
    return False


def _word_at(words: Sequence[str], index: int) -> str:
    return words[index] if index < len(words) else ""
