from pathlib import Path

import cv2
import numpy as np
import pytest

from runtime.camera.scene import Scene
from runtime.images import resizing
from runtime.video import read_frames
from tests.runtime.camera.stage import board

EXAMPLES = sorted((Path(__file__).parents[3] / "examples").glob("*.jpg"))


@pytest.fixture(params=["opencv", "pillow"], autouse=True)
def resizer(request, monkeypatch):
    if request.param == "pillow":
        monkeypatch.setattr(resizing, "_opencv", lambda: None)


def noisy(frame, seed=0, sigma=3):
    return np.clip(frame + np.random.default_rng(seed).normal(0, sigma, frame.shape), 0, 255).astype(np.uint8)


def blurred(frame, share):
    return cv2.GaussianBlur(frame, (0, 0), share * frame.shape[1])


@pytest.fixture(params=EXAMPLES, ids=lambda path: path.stem)
def photo(request):
    return cv2.resize(cv2.imread(str(request.param)), (320, 240), interpolation=cv2.INTER_AREA)


def test_a_photo_is_usable_also_when_dim_or_enlarged(photo):
    for frame in (photo, photo // 2, cv2.resize(photo, (1920, 1080))):
        assert Scene.of(frame).fault() is None


def test_a_dark_photo_is_dark_despite_noise_and_a_clock_in_the_corner(photo):
    frame = noisy(photo // 12)
    frame[:8, :80] = 255
    assert Scene.of(frame).fault() == "dark"


@pytest.mark.parametrize("share", [0.012, 0.02, 0.05])
def test_a_photo_out_of_focus_is_blurred_despite_noise(photo, share):
    assert Scene.of(noisy(blurred(photo, share), sigma=1)).fault() == "blurred"


@pytest.mark.parametrize("colour", [(255, 255, 255), (128, 128, 128), (0, 0, 255)])
def test_a_frame_of_one_colour_is_blank(colour):
    assert Scene.of(noisy(np.full((240, 320, 3), colour))).fault() == "blank"


def test_a_plain_wall_with_one_sharp_thing_or_edge_is_usable():
    thing, horizon = np.full((2, 240, 320, 3), 180, np.uint8)
    thing[100:112, 100:112] = horizon[120:] = 60
    assert Scene.of(thing).fault() is None
    assert Scene.of(horizon).fault() is None


def clock(frame):
    for place in ((6, 18), (150, 228)):
        cv2.putText(frame, "2027-01-04 03:12:45", place, cv2.FONT_HERSHEY_SIMPLEX, 0.5, (255, 255, 255), 2)
    return frame


def banner(frame):
    frame[:24] = 0
    frame[205:235, 270:310] = (255, 80, 0)
    return clock(frame)


def letterbox(frame):
    return clock(np.pad(cv2.resize(frame, (320, 150)), ((45, 45), (0, 0), (0, 0))))


def pillarbox(frame):
    return clock(np.pad(cv2.resize(frame, (240, 240)), ((0, 0), (40, 40), (0, 0))))


@pytest.mark.parametrize("add", [clock, banner, letterbox, pillarbox])
def test_what_a_camera_or_player_adds_changes_no_verdict(photo, add):
    frames = (photo, blurred(photo, 0.025), np.full_like(photo, 110), photo // 12)
    assert [Scene.of(add(frame.copy())).fault() for frame in frames] == [None, "blurred", "blank", "dark"]


@pytest.mark.parametrize("sky", [(200, 170, 120), (12, 8, 8)])
def test_a_skyline_under_an_empty_sky_is_usable(sky):
    frame = np.full((240, 320, 3), sky, np.uint8)
    frame[204:] = np.maximum(board("green"), 60)[204:]
    assert Scene.of(frame).fault() is None


def test_a_borderline_frame_keeps_the_state_before_it():
    dusk = Scene(np.zeros((3, 32, 32), np.float32), brightness=38, contrast=38, sharpness=0.5)
    assert (dusk.fault(None), dusk.fault("dark")) == (None, "dark")


def test_noise_is_no_change_but_a_small_newcomer_is(photo):
    before, entered = Scene.of(noisy(photo, 1, sigma=8)), photo.copy()
    entered[100:140, 100:120] = (255, 0, 255)
    assert not Scene.of(noisy(photo, 2, sigma=8)).differs(before)
    assert Scene.of(entered).differs(before)
    assert not Scene.of(entered).is_cut_from(before)


def test_another_view_is_a_cut_and_a_pan_is_not(photo):
    assert Scene.of(photo).is_cut_from(Scene.of(board("red")))
    assert not Scene.of(photo[:, 4:]).is_cut_from(Scene.of(photo[:, :-4]))


def test_real_photos_are_usable_until_they_are_blurred(data):
    paths = [*(data / "flickr8k_full_size").rglob("*.jpg"), *(data / "coco").rglob("*.jpg")]
    photos = [cv2.imread(str(path)) for path in paths]
    assert {Scene.of(photo).fault() for photo in photos} == {None}
    assert {Scene.of(blurred(photo, 0.015)).fault() for photo in photos[::5]} == {"blurred"}


def test_no_frame_of_a_real_video_is_refused(data):
    assert faults(data / "videos" / "car-detection.mp4") == [None] * 377


def faults(video):
    return [Scene.of(frame.picture.rgb((224, 224))).fault() for frame in read_frames(video)]


def test_a_real_clock_hides_neither_blur_nor_a_covered_lens(data):
    assert faults(data / "awkward" / "videos" / "blur-clock.mp4") == ["blurred"] * 3
    assert faults(data / "awkward" / "videos" / "covered-clock.mp4") == ["blank"] * 3
