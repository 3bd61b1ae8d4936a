import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from runtime.errors import ImageError
from runtime.images import prepare
from tests.runtime.images.twins import PHOTO, SIZE, distance, encoded

GRAINY = Image.fromarray(np.random.default_rng(0).integers(256, size=(96, 128, 3), dtype=np.uint8))
TRAILERS = [b"", b"\xff", b"\0\0\x01\x0a\xff\xa8 a phone's trailer SEFT", b"\xff\xd8\xff\xe0\0\x10JFIF"]


def chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


@pytest.mark.parametrize("trailer", TRAILERS)
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_without_its_end_marker_is_whole_and_upright(options, trailer):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    content = encoded(GRAINY, "JPEG", exif=exif, **options)
    assert distance(content[:-2] + trailer, content) == 0


@given(st.integers(12, 6000))
def test_a_jpeg_that_lacks_pixels_is_still_refused(missing):
    with pytest.raises(ImageError, match="truncated"):
        prepare(encoded(GRAINY, "JPEG")[:-missing], SIZE)


@pytest.mark.parametrize(
    "segment", [b"\xff\xe0\0\x06JFIF", b"\xff\xee\0\x07Adobe", b"\xff\xe1\0\x0aExif\0\0II"]
)
@pytest.mark.filterwarnings("ignore")
def test_a_damaged_jpeg_segment_does_not_cost_the_photo(segment):
    content = encoded(PHOTO, "JPEG")
    assert distance(content[:2] + segment + content[2:], content) == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda png: png[:-12],
        lambda png: png[:-12] + chunk(b"tEXt", b"Title\0a photo")[:-9],
        lambda png: png[:33] + chunk(b"tEXt", b"Title\0a photo")[:-4] + bytes(4) + png[33:],
        lambda png: png[:33] + chunk(b"zTXt", b"History\0\0" + zlib.compress(bytes(3 << 20))) + png[33:],
    ],
    ids=["no end", "cut text", "wrong checksum", "long text"],
)
def test_a_png_is_read_whatever_its_metadata(damage):
    assert distance(damage(encoded(PHOTO))) == 0


def test_real_awkward_files_are_read(data):
    folder = data / "awkward/images"
    assert (
        max(distance(folder / name, folder / "grey16.png") for name in ("grey12in16.png", "float-nan.tif"))
        < 0.1
    )
    assert prepare(folder / "no-end-marker.jpg", SIZE)[-1].std() > 5  # its last rows are not a flat grey
