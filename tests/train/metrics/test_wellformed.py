import pytest

from train.metrics import is_ill_formed


@pytest.mark.parametrize(
    "caption",
    [
        "",
        "A dog plays with a.",
        "a man standing in front of",
        "a cat that is",
        "a dog dog runs",
        "a dog in snow in snow",
        "a man in a red shirt and a red shirt",
        "a cup of coffee with a cup of coffee",
        "a kitchen with a stove and a stove",
        "a kitchen with a white stove and a stove in it",
        "a room with chairs and chairs",
        "a cat sitting on a cat",
        "a kitchen with a sink in a kitchen",
    ],
)
def test_dangling_ends_and_repeats_are_ill_formed(caption):
    assert is_ill_formed(caption)


@pytest.mark.parametrize(
    "caption",
    [
        "two dogs",
        "A man in a hat sits in a boat.",
        "a black dog and a white dog",
        "a dog chases another dog",
        "a man in red and a man with a hat",
        "a baseball player throws a baseball",
        "a train on a train track",
        "two girls walk side by side",
        "a woman with a child beside her",
    ],
)
def test_a_word_may_come_twice_for_a_reason(caption):
    assert not is_ill_formed(caption)
