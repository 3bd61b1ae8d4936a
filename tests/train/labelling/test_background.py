import numpy as np
import pytest

from train.labelling.agreement import agreed
from train.labelling.background import empty_views
from train.labelling.frames import Still

CAR, FACE = "A white car is driving down a road.", "A black and white photo of a person's face."
BARE = (0, 1, 9)


def crossing():
    """Ten views of a plain ground. A block crosses it in all but `BARE`, and the exposure falls meanwhile."""
    views = np.full((10, 16, 16, 3), 120, np.uint8)
    for row in range(2, 9):
        views[row] = 70
        views[row, 4:8, 2 * row - 2 : 2 * row] = 255
    return views


def said(bare, busy):
    return [[bare if row in BARE else busy] for row in range(10)]


@pytest.mark.parametrize(
    ("bare", "busy", "place"),
    [
        (FACE, CAR, "road"),
        ("A white boat on a road.", CAR, "road"),
        (FACE, "A car parked in a parking lot with white lines.", "parking lot"),
        (FACE, "A man in a suit standing in the middle of a hall.", "scene"),
        (FACE, "A man in a suit standing in an empty hall.", "hall"),
        (FACE, "A man in a suit.", "scene"),
    ],
)
def test_the_background_is_named_after_where_things_happen(bare, busy, place):
    assert empty_views(crossing(), said(bare, busy)) == dict.fromkeys(BARE, f"An empty {place}.")


def test_an_empty_frame_whose_answer_was_dropped_gets_the_caption_too():
    captions = [[] if row in BARE else [CAR] for row in range(10)]
    assert empty_views(crossing(), captions) == dict.fromkeys(BARE, "An empty road.")


def test_a_background_with_something_that_all_frames_show_is_not_empty():
    assert not empty_views(crossing(), said("A man sitting at a desk.", "A man waving at a desk."))


def test_a_subject_so_far_away_that_it_fills_one_cell_keeps_its_caption():
    views, captions = crossing(), said(FACE, CAR)
    views[9, 2, 2], captions[9] = 255, [CAR]
    assert empty_views(views, captions) == dict.fromkeys((0, 1), "An empty road.")


def test_something_that_stays_for_most_frames_is_no_background():
    views = np.full((10, 16, 16, 3), 90, np.uint8)
    views[:6, 4:8, 4:8] = 255
    assert not empty_views(views, [["A cat."]] * 6 + [["A lamp standing in a room."]] * 4)


def test_unrelated_pictures_have_no_background():
    views = np.random.default_rng(0).integers(0, 256, (10, 16, 16, 3), np.uint8)
    views[0] = 90
    assert not empty_views(views, said(FACE, CAR))


def test_empty_frames_neither_borrow_a_caption_nor_lend_theirs():
    stills = [Still("clip.mp4", "", row, row, view) for row, view in enumerate(crossing())]
    captions = said(FACE, CAR)
    captions[2] = ["An empty boat on a road."]
    captions[7] = captions[8] = []
    assert agreed(stills, captions) == said("An empty road.", CAR)
