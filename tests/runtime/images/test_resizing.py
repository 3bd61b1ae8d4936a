import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from runtime.images import prepare
from tests.runtime.images.twins import PHOTO, SIZE, encoded

VIEWS = {
    "BGR": lambda frame: frame[..., :3].copy()[..., ::-1],
    "cropped": lambda frame: frame[..., :3].copy()[1:, 1:],
    "flipped": lambda frame: frame[..., :3].copy()[::-1, ::-1],
    "turned": lambda frame: np.rot90(frame[..., :3].copy()),
    "RGBX": lambda frame: frame[..., :3],
    "BGRX": lambda frame: frame[..., 2::-1],
    "XRGB": lambda frame: frame[..., 1:],
    "planar": lambda frame: frame[..., :3].transpose(2, 0, 1).copy().transpose(1, 2, 0),
    "stepped": lambda frame: frame[::2, ::3, :3],
}


def noise(*shape):
    return np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)


@pytest.mark.parametrize("side", [41, 53, 60, 70, 79, 101, 301, 1000])
@pytest.mark.parametrize("axis", [0, 1])
def test_the_finest_stripes_become_grey_at_every_ratio(side, axis):
    stripes = np.zeros((side, 45, 3), np.uint8)
    stripes[::2] = 255
    small = prepare(stripes.swapaxes(0, axis), SIZE)
    assert np.abs(small[2:-2, 2:-2].astype(int) - 128).max() <= 1


def test_every_pixel_of_a_large_frame_counts():
    for row, column in np.ndindex(4, 4):
        frame = np.zeros((270, 480, 3), np.uint8)
        frame[row::4, column::4] = 255
        assert np.abs(prepare(frame, 56).astype(int) - 16).max() <= 1


@given(st.integers(1, 400), st.integers(1, 400))
def test_any_shape_is_close_to_pillows_bicubic_resize(width, height):
    image = PHOTO.resize((width, height))
    expected = np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BICUBIC), int)
    assert np.abs(prepare(np.asarray(image), SIZE) - expected).mean() < (
        2 if min(width, height) > SIZE else 6
    )


@pytest.mark.parametrize("shape", [(271, 483), (40, 700), (50, 60)])
@pytest.mark.parametrize("view", VIEWS)
def test_a_view_gives_the_pixels_of_its_copy(view, shape):
    frame = VIEWS[view](noise(*shape, 4))
    assert np.array_equal(prepare(frame, SIZE), prepare(frame.copy(), SIZE))


def test_grey_and_four_channel_arrays_are_as_their_files():
    opaque = noise(90, 150, 4) | np.array([0, 0, 0, 255], np.uint8)
    for pixels in (noise(90, 150), opaque, noise(90, 150, 4), noise(SIZE, SIZE, 4)):
        assert np.array_equal(prepare(pixels, SIZE), prepare(encoded(Image.fromarray(pixels)), SIZE))


@pytest.mark.parametrize("shape", [(1203, 1001), (41, 30_001), (30_001, 41)])
def test_a_large_image_taken_in_bands_gives_the_pixels_of_its_array(shape):
    pixels = noise(*shape, 3)
    assert np.array_equal(prepare(Image.fromarray(pixels), SIZE), prepare(pixels, SIZE))


def run(script):
    start = "import sys, numpy as np\nframe = np.full((1080, 1920, 3), (10, 20, 30), np.uint8)[..., ::-1]\n"
    return subprocess.run([sys.executable, "-c", start + script], capture_output=True, text=True, check=True)


def test_resizing_leaves_opencvs_thread_pool_asleep():
    script = """
import cv2, psutil
from runtime.images import prepare
cv2.setNumThreads(4)
before = psutil.Process().num_threads()
prepare(frame, 224), prepare(frame[:375, :500], 224)
print(psutil.Process().num_threads() - before, cv2.getNumThreads())
"""
    assert run(script).stdout.split() == ["0", "4"]


def test_where_opencv_does_not_load_pillow_resizes_and_says_so_once():
    script = """
sys.modules["cv2"] = None
from PIL import Image
from runtime.images import prepare
print(*prepare(frame, 224)[9, 9], *prepare(Image.fromarray(frame), 224).shape)
"""
    done = run(script)
    assert (done.stdout, done.stderr.count("opencv-python-headless")) == ("30 20 10 224 224 3\n", 1)
