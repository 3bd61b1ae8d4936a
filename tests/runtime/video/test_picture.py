from pathlib import Path

import av
import numpy as np
import pytest
from PIL import ExifTags, Image

from runtime.images import prepare, upright
from runtime.video import ArrayPicture, Picture, read_frames
from tests.runtime.images.test_colour import SWAPPED
from tests.runtime.video.clips import write_clip

ORANGE = np.array([180, 110, 40])
TO_BT2020 = np.array(
    [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
)  # BT.2087
TO_P3 = np.array([[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]])
WEIGHTS = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}  # of red and blue in luma


def first(path):
    return next(read_frames(path)).picture


def flat(tmp_path, signal, matrix, size=(64, 48), full=False, **tags):
    """A lossless clip of one colour, given as R'G'B' from 0 to 1."""
    red, blue = WEIGHTS[matrix]
    luma = signal @ [red, 1 - red - blue, blue]
    chroma = np.array([(signal[2] - luma) / (2 - 2 * blue), (signal[0] - luma) / (2 - 2 * red)])
    levels = [255 * luma, *(128 + 255 * chroma)] if full else [16 + 219 * luma, *(128 + 224 * chroma)]
    frame = av.VideoFrame(*size, "yuv420p")
    for plane, level in zip(frame.planes, levels, strict=True):
        plane.update(bytes([round(level)]) * plane.buffer_size)

    def tag(stream):
        for name, value in {"colorspace": matrix, "color_range": 2 if full else 1, **tags}.items():
            setattr(stream.codec_context, name, value)

    return first(write_clip(tmp_path / "a.mp4", [frame], adjust=tag, qp="0", preset="ultrafast"))


def assert_orange(picture, tolerance=3):
    for rgb in (picture.rgb(), picture.rgb((16, 16)), picture.bgr()[..., ::-1]):
        assert np.abs(rgb.mean(axis=(0, 1)) - ORANGE).max() <= tolerance


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("matrix", WEIGHTS)
def test_the_matrix_and_the_range_are_applied(tmp_path, matrix, full):
    assert_orange(flat(tmp_path, ORANGE / 255, matrix, full=full))


@pytest.mark.parametrize(("size", "matrix"), [((640, 480), 6), ((1280, 720), 1)])
def test_untagged_video_is_read_as_players_read_it(tmp_path, size, matrix):
    assert_orange(flat(tmp_path, ORANGE / 255, matrix, size, colorspace=2, color_range=0))


def test_tags_that_mean_nothing_are_passed_over():
    frame = av.VideoFrame.from_ndarray(np.full((48, 64, 3), ORANGE, np.uint8), "rgb24").reformat(
        format="yuv420p"
    )
    frame.colorspace = frame.color_primaries = frame.color_trc = 3
    assert_orange(Picture(frame))


@pytest.mark.parametrize("kind", ["P3", "PQ", "HLG"])
def test_wide_gamut_and_hdr_video_is_brought_to_srgb(tmp_path, kind):
    light = ((ORANGE / 255 + 0.055) / 1.055) ** 2.4
    nits = 203 * TO_BT2020 @ light
    if kind == "P3":
        signal, tags = 1.055 * (TO_P3 @ light) ** (1 / 2.4) - 0.055, (12, 13)
    elif kind == "PQ":
        power = (nits / 10_000) ** (2610 / 16384)
        signal, tags = ((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32), (9, 16)
    else:
        scene = nits / 1000 * (nits / 1000 @ [0.2627, 0.678, 0.0593]) ** (-0.2 / 1.2)
        bright = 0.17883277 * np.log((12 * scene - 0.28466892).clip(1e-9)) + 0.55991073
        signal, tags = np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright), (9, 18)
    assert np.abs(255 * signal - ORANGE).max() > 12
    assert_orange(flat(tmp_path, signal, 9, color_primaries=tags[0], color_trc=tags[1]), tolerance=7)


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_all_eight_orientations_come_upright(tmp_path, turns, mirrored):
    stored = np.zeros((32, 64, 3), np.uint8)
    stored[:16, :32] = 255

    def turn(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    picture = first(write_clip(tmp_path / "a.mp4", [stored], adjust=turn))
    shown = np.rot90(stored, turns)[:, :: -1 if mirrored else 1]
    assert picture.size == shown.shape[1::-1]
    assert np.abs(picture.rgb() - shown.astype(int)).mean() < 3
    assert picture.rgb((20, 10)).shape == (10, 20, 3)
    assert np.abs(picture.rgb((16, 16)) - prepare(shown.copy(), 16).astype(int)).mean() < 3


def test_a_cameras_jpeg_has_its_profile_applied(tmp_path):
    Image.new("RGB", (64, 48), tuple(ORANGE[::-1].tolist())).save(tmp_path / "a.jpg", icc_profile=SWAPPED)
    assert_orange(first(tmp_path / "a.jpg"))


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_a_cameras_jpeg_is_turned_as_its_exif_says(tmp_path, orientation):
    stored, exif = np.zeros((32, 64, 3), np.uint8), Image.Exif()
    stored[:16, :32], exif[ExifTags.Base.Orientation] = 255, orientation
    Image.fromarray(stored).save(path := tmp_path / "a.jpg", exif=exif)
    assert np.abs(first(path).rgb() - np.asarray(upright(path), int)).mean() < 3


def test_an_interlaced_frame_shows_one_moment(tmp_path):
    combed = np.full((64, 64, 3), 200, np.uint8)
    combed[1::2] = 40
    picture = first(write_clip(tmp_path / "a.ts", [combed] * 2, x264_params="tff=1"))
    assert picture.size == (64, 64)
    assert np.abs(picture.rgb() - 200.0).max() < 10
    assert np.abs(picture.rgb((16, 16)) - 200.0).max() < 10


@pytest.mark.parametrize("opencv", [True, False])
def test_a_frame_is_scaled_as_its_photo_would_be_and_without_aliasing(monkeypatch, opencv):
    if not opencv:
        monkeypatch.setattr("runtime.video.picture.cv2", None)
    photo = np.array(Image.open(Path(__file__).parents[3] / "examples" / "coffee.jpg").resize((1280, 720)))
    photo[:200, ::2], photo[:200, 1::2] = 0, 255
    yuv = av.VideoFrame.from_ndarray(photo, "rgb24").reformat(format="yuv420p", dst_colorspace="itu709")
    for picture in (Picture(yuv), ArrayPicture(np.ascontiguousarray(photo[..., ::-1]))):
        small = picture.rgb((224, 224)).astype(int)
        assert np.abs(small - prepare(photo, 224))[70:].mean() < 3
        assert np.abs(small[:55, 2:-2] - 128).max() < 30


def test_real_rotated_interlaced_and_av1_clips_show_the_same_picture(data):
    plain, *others = (
        first(data / "awkward" / "videos" / name).rgb().astype(int)
        for name in ("av1.mp4", "rotated.mp4", "interlaced.mts")
    )
    assert plain.mean() > 80
    assert all(np.abs(other - plain).mean() < 10 for other in others)
