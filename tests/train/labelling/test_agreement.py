import numpy as np

from train.labelling.agreement import REACH, agreed
from train.labelling.frames import Still

CAR, EMPTY = ["A car in a parking lot."], ["An empty parking lot."]


def stills(count, step=1, shot=lambda row: 0):
    views = (np.random.default_rng(shot(row)).integers(0, 256, (16, 16, 3), np.uint8) for row in range(count))
    return [Still("clip.mp4", "", row, row * step, view) for row, view in enumerate(views)]


def test_an_invented_thing_goes_even_from_a_caption_that_is_otherwise_right():
    captions = [*[CAR] * 5, ["A car and a dog in a parking lot."], ["A face."], [], *[CAR] * 5]
    assert agreed(stills(13), captions) == [CAR] * 13


def test_something_that_stays_for_a_second_is_believed():
    captions = [EMPTY] * 10 + [CAR] * 8 + [EMPTY] * 10
    assert agreed(stills(28), captions) == captions


def test_the_substitute_is_the_closest_in_words():
    captions = [EMPTY] * 6 + [["A toy car in a parking lot."]] + [CAR] * 6
    assert agreed(stills(13), captions)[6] == CAR


def test_an_outlier_with_no_sound_substitute_is_dropped():
    captions = [[f"A {colour} car."] for colour in ("red", "blue", "grey", "white", "black")] + [["A boat."]]
    assert agreed(stills(6), captions) == [*captions[:5], []]


def test_frames_of_another_shot_or_time_have_no_vote():
    captions = [*[CAR] * 5, ["A fox."], *[CAR] * 5]
    assert agreed(stills(11, shot=lambda row: int(row == 5)), captions) == captions
    assert agreed(stills(11, step=REACH + 1), captions) == captions


def test_a_caption_that_is_itself_outvoted_is_no_substitute():
    captions = [*[CAR] * 5, ["A boat."], ["A toy boat."], ["A boat."], *[CAR] * 5]
    assert agreed(stills(13), captions) == [CAR] * 13


def test_guesses_that_agree_on_nothing_are_dropped():
    captions = [[f"A black and white photo of a {thing}."] for thing in ("face", "boat", "gun", "cat", "man")]
    assert agreed(stills(5), captions) == [[]] * 5


def test_an_object_that_crosses_a_plain_ground_stays_in_one_shot():
    views = np.full((7, 16, 16, 3), 90, np.uint8)
    for row, view in enumerate(views):
        view[4:8, 2 * row : 2 * row + 2] = 255
    frames = [Still("clip.mp4", "", row, row, view) for row, view in enumerate(views)]
    assert agreed(frames, [*[CAR] * 3, ["A face."], *[CAR] * 3]) == [CAR] * 7
