import pytest

from train.metrics.naming import names_subject

CATS = (
    "A black cat sitting on a sofa.",
    "Two cats on a couch",
    "a cat asleep",
    "A black kitten sitting down",
)


@pytest.mark.parametrize(
    ("caption", "references", "named"),
    [
        ("a cat on a bed", CATS, True),
        ("some cats", CATS, True),
        ("a black dog sitting on a sofa", CATS, False),
        ("a woman holding a cat", CATS, False),
        ("a girl outside", ("A man waves", "Two players", "a child and a kite"), True),
        ("eine katze", ("eine Katze schläft", "die Katze"), True),
    ],
)
def test_a_caption_must_have_the_commonest_name_and_no_other_person(caption, references, named):
    assert names_subject(caption, references) == named
