from datetime import datetime
from pathlib import Path

import cv2
import numpy as np
import pytest

from runtime.camera.collection import Collection
from tests.runtime.camera.stage import board, live, write_video

PHOTOS = [
    cv2.resize(cv2.imread(str(path)), (640, 360), interpolation=cv2.INTER_AREA)
    for path in sorted((Path(__file__).parents[3] / "examples").glob("*.jpg"))
]


def collect(folder, frames, limit=100, clock=None):
    collection = Collection(folder, limit, "clip")
    for second, frame in enumerate(frames):
        collection.update(live(second, bgr=frame, clock=clock))
    return sorted(path.name for path in folder.iterdir())


def test_each_view_is_saved_once_whole_and_without_the_caption_also_after_a_restart(run, tmp_path):
    sharp = [board(colour) for colour in ("red", "green", "red", "blue")]
    views = [*sharp, sharp[0] // 10, cv2.GaussianBlur(sharp[0], (0, 0), 8), np.full_like(sharp[0], 128)]
    video = write_video(tmp_path / "walk.avi", [view for view in views for _ in range(5)])
    for new in (3, 0):
        result = run(video, "--save-frames", tmp_path / "kept", "--record", tmp_path / f"{new}.mp4")
        assert f"{new} new frames, 3 in all" in result.stderr
    saved = sorted((tmp_path / "kept").iterdir())
    assert [path.name for path in saved] == [
        "walk-000000.000.jpg",
        "walk-000000.600.jpg",
        "walk-000001.500.jpg",
    ]
    assert np.abs(cv2.imread(str(saved[0])) - sharp[0].astype(int))[210:].mean() < 5


@pytest.mark.parametrize("photo", PHOTOS, ids=range(len(PHOTOS)))
def test_noise_exposure_and_a_clock_make_no_new_picture_but_a_newcomer_does(tmp_path, photo):
    noisy = cv2.add(photo, np.random.default_rng(0).integers(0, 10, photo.shape, np.uint8))
    clocked = cv2.putText(
        photo.copy(), "03:12:45", (10, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 2
    )
    entered = photo.copy()
    entered[150:300, 100:160] = (255, 0, 255)
    frames = [photo, noisy, cv2.convertScaleAbs(photo, alpha=0.8), clocked, entered]
    assert (
        collect(tmp_path, frames)
        == collect(tmp_path, frames)
        == ["clip-000000.000.jpg", "clip-000004.000.jpg"]
    )


def test_the_limit_counts_what_the_folder_already_holds(tmp_path, caplog):
    assert len(collect(tmp_path, PHOTOS[:2], limit=3)) == 2
    assert len(collect(tmp_path, PHOTOS[2:], limit=3)) == 3
    assert "--save-limit" in caplog.text


def test_a_fuller_folder_takes_only_larger_changes(tmp_path):
    entered = PHOTOS[0].copy()
    entered[150:300, 100:160] = (255, 0, 255)
    assert len(collect(tmp_path / "roomy", [*PHOTOS, entered], limit=100)) == len(PHOTOS) + 1
    assert len(collect(tmp_path / "tight", [*PHOTOS, entered], limit=len(PHOTOS) + 1)) == len(PHOTOS)


def test_a_name_that_is_taken_is_never_written_to(tmp_path):
    (taken := tmp_path / "20270104-031245.000.jpg").write_text("mine")
    names = collect(tmp_path, PHOTOS[:2], clock=datetime(2027, 1, 4, 3, 12, 45))
    assert names == [taken.name, "20270104-031245.000_2.jpg", "20270104-031245.000_3.jpg"]
    assert taken.read_text() == "mine"
