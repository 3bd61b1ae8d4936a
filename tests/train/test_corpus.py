import pytest
from click.testing import CliRunner

from tests.train.datasets.layouts import photos, table, write
from train.corpus import corpus_statistics, main
from train.datasets import load_dataset


def corpus(folder, rows):
    write(folder / "captions.csv", table([("image", "split", "caption"), *rows]))
    return photos(folder, *(row[0] for row in rows))


@pytest.fixture
def pets(tmp_path):
    rows = [
        ("a.jpg", "train", "A dog runs."),
        ("a.jpg", "train", "A dog chases a dog!"),
        ("b.jpg", "test", "The cat"),
    ]
    return corpus(tmp_path, rows)


def test_statistics_count_words_without_case_or_punctuation(pets):
    stats = corpus_statistics(load_dataset(pets), min_count=2)
    assert stats.images == {"train": 1, "val": 0, "test": 1}
    assert stats.captions == {"train": 2, "val": 0, "test": 1}
    assert (stats.longest_length, stats.longest_caption) == (5, "A dog chases a dog!")
    assert (stats.words, stats.distinct_words, stats.mean_length) == (10, 6, 10 / 3)
    assert (stats.vocabulary_size, stats.coverage) == (3, 0.6)
    assert stats.frequent_words[:3] == (("a", 3), ("dog", 3), ("cat", 1))
    assert stats.frequent_content_words[0] == ("dog", 2)
    assert (stats.opening_word, stats.opening_share) == ("a", 2 / 3)


def test_german_russian_and_hindi_words_stay_whole(tmp_path):
    folder = corpus(
        tmp_path, [("a.jpg", "train", text) for text in ("Große Füße.", "Собака бежит!", "कुत्ता दौड़ता")]
    )
    words = {word for word, _ in corpus_statistics(load_dataset(folder)).frequent_words}
    assert words == {"große", "füße", "собака", "бежит", "कुत्ता", "दौड़ता"}


def test_the_command_prints_the_vocabulary_and_the_bias(pets):
    result = CliRunner().invoke(main, ["--data", str(pets), "--min-count", "2"])
    assert result.exit_code == 0
    assert "Vocabulary: 3 with the stop word _" in result.output
    assert "66.7% of captions start with 'a'" in result.output


def test_captions_without_words_end_the_command_with_one_line(tmp_path):
    result = CliRunner().invoke(main, ["--data", str(corpus(tmp_path, [("a.jpg", "train", "...")]))])
    assert result.exit_code == 1
    assert "hold no words" in result.output


def test_terminal_escapes_in_a_caption_are_spelt_out(tmp_path):
    write(photos(tmp_path, "a.jpg") / "a.txt", "a \x1b]0;title\x07dog \x9b2J")
    printed = CliRunner().invoke(main, ["--data", str(tmp_path)], color=True).stdout
    assert r"a \x1b]0;title\x07dog \x9b2J" in printed
    assert not set(printed) & set("\x1b\x07\x9b")
