import cv2
import numpy as np
import pytest

from runtime.camera.narrator import Debouncer, Narrator, Verdict
from runtime.camera.options import WatchOptions
from runtime.video import ArrayPicture, Frame
from tests.runtime.camera.stage import ColourCaptioner, board


def steadied(proposals, hold=0.5):
    """One letter a frame, at 10 fps."""
    debouncer = Debouncer(hold)
    return "".join(debouncer.choose(Verdict("ok", text), i / 10).text for i, text in enumerate(proposals))


@pytest.mark.parametrize(
    ("proposed", "shown"),
    [
        ("abababcbcbab", "aaaaaaaaabbb"),
        ("aabbbbbbbb", "aaaaaabbbb"),
        ("abbbbcbb", "aaaaabbb"),
        ("abcdefghijk", "aaaaafffffk"),
    ],
)
def test_a_caption_stays_until_it_has_gone_unproposed_for_the_hold(proposed, shown):
    assert steadied(proposed) == shown


def test_no_hold_shows_every_proposal():
    assert steadied("abab", hold=0) == "abab"


def describe(frames, captioner, batch=1):
    narrator = Narrator(captioner, WatchOptions())
    frames = [Frame(index, index / 10, ArrayPicture(bgr)) for index, bgr in enumerate(frames)]
    return [
        one
        for start in range(0, len(frames), batch)
        for one in narrator.describe(frames[start : start + batch])
    ]


@pytest.mark.parametrize("batch", [2, 5, 30])
def test_frames_in_a_batch_get_the_verdicts_that_they_get_one_by_one(batch):
    red, green = board("red"), board("green")
    frames = [red // 10, red, red, board("red", shift=9), red // 10, green, green, red[..., ::-1], red] * 2
    single, batched = ColourCaptioner(), ColourCaptioner()
    assert describe(frames, batched, batch) == describe(frames, single)
    assert batched.calls == single.calls < len(frames)


def test_a_still_scene_runs_the_model_once_despite_noise():
    captioner, noise = ColourCaptioner(), np.random.default_rng(0)
    frames = [board("red") + noise.integers(0, 12, (240, 320, 3), np.uint8) for _ in range(30)]
    assert {verdict.text for verdict in describe(frames, captioner)} == {"a red board"}
    assert captioner.calls == 1


def test_a_change_too_slow_to_see_between_two_frames_is_noticed():
    red, blue = board("red"), board("blue")
    frames = [cv2.addWeighted(red, 1 - share, blue, share, 0) for share in np.linspace(0, 1, 60)]
    assert describe(frames, ColourCaptioner())[-1].text == "a blue board"


def test_dark_and_blurred_frames_say_so_and_never_reach_the_model():
    captioner, sharp = ColourCaptioner(), board("red")
    verdicts = describe([sharp, sharp // 10, cv2.GaussianBlur(sharp, (0, 0), 8), sharp], captioner)
    assert [(verdict.state, verdict.text, verdict.confidence) for verdict in verdicts] == [
        ("ok", "a red board", 0.7),
        ("dark", "too dark to see", 0.0),
        ("blurred", "too blurred to see", 0.0),
        ("ok", "a red board", 0.7),
    ]
    assert captioner.calls == 1


def test_asking_for_attention_on_a_still_scene_runs_the_model_once_more():
    captioner = ColourCaptioner()
    narrator = Narrator(captioner, WatchOptions())
    verdicts = [
        narrator.describe([Frame(0, 0.0, ArrayPicture(board("red")))], wanted)[0]
        for wanted in (False, True, True)
    ]
    assert [verdict.attention is not None for verdict in verdicts] == [False, True, True]
    assert captioner.calls == 2
