import pytest
from hypothesis import given
from hypothesis import strategies as st

from train.labelling.answers import MAX_WORDS, caption


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (" The image shows a dog on a beach. It is sunny.", "A dog on a beach."),
        ("In this picture we can see two zebras.", "Two zebras."),
        ('Sure! Here is a short caption:\n\n**"A red bus."**\n\nAnything else?', "A red bus."),
        ("This is a photo of a St. Bernard in snow", "A St. Bernard in snow"),
        ('A sign says "Thank you" by a door.', 'A sign says "Thank you" by a door.'),
        ("A picture frame on a shelf.", "A picture frame on a shelf."),
        ("Ein Hund läuft über die Wiese.", "Ein Hund läuft über die Wiese."),
    ],
)
def test_the_caption_is_taken_from_an_answer(answer, expected):
    assert caption(answer) == expected


@pytest.mark.parametrize(
    "answer",
    [
        "",
        "Dog.",
        "A man rides a horse and a",
        "A table with plates, cups,",
        "A table with plates...",
        'A sign that says "Stop',
        "A cat and a cat.",
        "A bowl of soup and a bowl of soup on a table.",
        "A very very very big dog.",
        "I'm sorry, but I can't help with that.",
        "What would you like to know?",
        "The image is too blurry to describe.",
        "Beach day #summer",
        " ".join(f"w{index}" for index in range(MAX_WORDS + 1)),
    ],
)
def test_cut_off_repeating_and_chatty_answers_are_dropped(answer):
    assert caption(answer) is None


@given(st.lists(st.text() | st.sampled_from(["The image shows ", '"', "a red dog", ". ", "\n"])).map("".join))
def test_any_answer_gives_one_printable_line_or_nothing(answer):
    text = caption(answer)
    assert text is None or (text.isprintable() and text == text.strip() != "")
