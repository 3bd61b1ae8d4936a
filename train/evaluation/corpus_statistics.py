"""Statistics of a data set's captions."""

from collections import Counter
from dataclasses import dataclass

from runtime.errors import EdgecapError
from train.datasets import SPLITS, Dataset
from train.loop.recipe import Recipe
from train.metrics import tokenize

TOP = 10
# Articles, prepositions and the like. Only English ones, so in other languages every word counts as content.
FUNCTION_WORDS = frozenset(
    """a an the and or but as of in on at to from by with for into onto over under through across along up
    down out off near next behind while is are was were be has have 's it its his her their he she they this
    that there some one two three""".split()  # noqa: SIM905
)

WordCounts = tuple[tuple[str, int], ...]


@dataclass(frozen=True)
class CorpusStatistics:
    """Lengths are in words, and shares run from 0 to 1. All but the first two cover the whole corpus."""

    images: dict[str, int]  # by split
    captions: dict[str, int]  # by split
    words: int
    distinct_words: int
    mean_length: float
    longest_length: int
    longest_caption: str
    min_count: int
    vocabulary_size: int  # words seen at least `min_count` times, and the stop word
    coverage: float  # the share of all words that is in that vocabulary
    frequent_words: WordCounts
    frequent_share: float  # the share of all words that the most frequent ones make up
    frequent_content_words: WordCounts  # with the number of captions that use each
    opening_word: str
    opening_share: float  # the share of captions that start with it

    @property
    def bias(self) -> str:
        """What the frequencies will teach a model, in words."""
        total = sum(self.captions.values())
        subjects = ", ".join(
            f"'{word}' {count / total:.1%}" for word, count in self.frequent_content_words[:5]
        )
        return (
            f"The {len(self.frequent_words)} most frequent words are {self.frequent_share:.1%} of the text; "
            f"{self.opening_share:.1%} of captions start with '{self.opening_word}'. "
            + (f"Top content words, by share of captions: {subjects}. " if subjects else "")
            + "A model falls back on these words when it is unsure."
        )


def corpus_statistics(dataset: Dataset, min_count: int = Recipe.min_count) -> CorpusStatistics:
    splits = {name: getattr(dataset, name) for name in SPLITS}
    counts: Counter[str] = Counter()
    openings: Counter[str] = Counter()
    content: Counter[str] = Counter()
    longest, longest_length, captions = "", 0, 0
    for example in dataset.split("all"):
        for caption in example.captions:
            words = tokenize(caption)
            captions += 1
            counts.update(words)
            openings.update(words[:1])
            content.update(set(words) - FUNCTION_WORDS)
            if len(words) > longest_length:
                longest, longest_length = caption, len(words)
    total = counts.total()
    if not total:
        raise EdgecapError(f"the captions in {dataset.source} hold no words; check the caption column")
    kept = [count for count in counts.values() if count >= min_count]
    frequent = _most_frequent(counts)
    opening_word, opened = _most_frequent(openings)[0]
    return CorpusStatistics(
        images={name: len(examples) for name, examples in splits.items()},
        captions={name: sum(len(e.captions) for e in examples) for name, examples in splits.items()},
        words=total,
        distinct_words=len(counts),
        mean_length=total / captions,
        longest_length=longest_length,
        longest_caption=longest,
        min_count=min_count,
        vocabulary_size=len(kept) + 1,
        coverage=sum(kept) / total,
        frequent_words=frequent,
        frequent_share=sum(count for _, count in frequent) / total,
        frequent_content_words=_most_frequent(content),
        opening_word=opening_word,
        opening_share=opened / captions,
    )


def _most_frequent(counts: Counter[str]) -> WordCounts:
    return tuple(sorted(counts.items(), key=lambda item: (-item[1], item[0]))[:TOP])
