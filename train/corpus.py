"""`edgecap corpus`: what was read from a data set."""

from pathlib import Path

import click

from runtime.cli import command, printable
from runtime.vocabulary import STOP_WORD
from train.datasets import SPLITS, load_dataset
from train.datasets.options import data_option, images_option
from train.evaluation.corpus_statistics import CorpusStatistics, corpus_statistics
from train.loop.recipe import Recipe

__all__ = ["CorpusStatistics", "corpus_statistics", "describe", "main"]


def describe(stats: CorpusStatistics) -> str:
    return "\n".join(
        [
            f"{'Split':<6}{'Images':>10}{'Captions':>10}",
            *(f"{name:<6}{stats.images[name]:>10}{stats.captions[name]:>10}" for name in SPLITS),
            "",
            f"Words: {stats.words}, of which {stats.distinct_words} are different",
            f"Mean caption: {stats.mean_length:.1f} words",
            f"Longest caption: {stats.longest_length} words: {' '.join(stats.longest_caption.split())}",
            f"Vocabulary: {stats.vocabulary_size} with the stop word {STOP_WORD} "
            f"(words seen {stats.min_count} times or more, {stats.coverage:.1%} of the text)",
            "",
            "Most frequent words:",
            *(f"  {word:<14}{n:>9}{n / stats.words:>8.1%}" for word, n in stats.frequent_words),
            "",
            f"Bias: {stats.bias}",
        ]
    )


@command
@data_option()
@images_option
@click.option(
    "--min-count",
    type=click.IntRange(1),
    default=Recipe.min_count,
    help="Rarer words stay out of the vocabulary.",
)
def main(data: Path, images: Path | None, min_count: int) -> None:
    """Print the size, caption lengths, vocabulary and most frequent words of a data set."""
    dataset = load_dataset(data, images)
    statistics = corpus_statistics(dataset, min_count)
    click.echo(printable(f"{dataset.source} ({dataset.format})\n\n{describe(statistics)}"))


if __name__ == "__main__":
    main()
