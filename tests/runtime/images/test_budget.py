import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import PngImagePlugin

from runtime.errors import ImageError
from runtime.images import prepare
from runtime.images.budget import Budget
from tests.runtime.images.twins import PHOTO, SIZE, encoded

ONE = 6 * PHOTO.width * PHOTO.height  # bytes: a little more than one PNG of it is counted as


def test_no_more_images_are_decoded_at_once_than_fit(monkeypatch):
    monkeypatch.setattr("runtime.images.decoding.BUDGET", Budget(2 * ONE))
    load, decoding, counts = PngImagePlugin.PngImageFile.load_end, set(), []

    def slowly(image):
        decoding.add(threading.get_ident())
        time.sleep(0.01)
        counts.append(len(decoding))
        decoding.remove(threading.get_ident())
        load(image)

    monkeypatch.setattr(PngImagePlugin.PngImageFile, "load_end", slowly)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(prepare, [encoded(PHOTO)] * 16, [SIZE] * 16))
    assert len(counts) == 16 and max(counts) <= 2


def test_an_image_beyond_the_whole_budget_is_refused_and_a_failure_gives_its_share_back(monkeypatch):
    monkeypatch.setattr("runtime.images.decoding.BUDGET", Budget(ONE))
    with pytest.raises(ImageError, match="above the limit"):
        prepare(encoded(PHOTO, "WEBP"), SIZE)
    with pytest.raises(ImageError, match="truncated"):
        prepare(encoded(PHOTO)[:-200], SIZE)
    assert prepare(encoded(PHOTO), SIZE).shape == (SIZE, SIZE, 3)
