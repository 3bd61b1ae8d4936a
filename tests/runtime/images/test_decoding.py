import io
import os
import struct
import sys
import warnings
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, features

from runtime.errors import ImageError
from runtime.images import prepare, upright
from tests.runtime.images.twins import GREY, PHOTO, PIXELS, SIZE, distance, encoded


def test_a_path_bytes_an_image_and_an_array_share_one_preparation(tmp_path):
    path = tmp_path / "Größe.JPG"
    path.write_bytes(encoded(PHOTO, "JPEG", quality=95))
    assert distance(str(path), path) == distance(path.read_bytes(), path) == 0
    assert distance(PIXELS) == 0
    assert distance(path, PIXELS) < 2
    with Image.open(path) as image:
        assert distance(image, path) < 2
        assert image.size == PHOTO.size


def test_a_video_frame_is_prepared_like_its_photo(tmp_path):
    cv2 = pytest.importorskip("cv2")
    writer = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 1, PHOTO.size)
    writer.write(np.ascontiguousarray(PIXELS[..., ::-1]))
    writer.release()
    _, frame = cv2.VideoCapture(str(tmp_path / "clip.avi")).read()
    assert distance(frame[..., ::-1]) < 3


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_made_upright_once(orientation, kind):
    across = PIXELS.transpose(1, 0, 2)
    stored = [PIXELS, PIXELS[:, ::-1], PIXELS[::-1, ::-1], PIXELS[::-1]]
    stored += [across, across[::-1], across[::-1, ::-1], across[:, ::-1]]
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = encoded(Image.fromarray(stored[orientation - 1]), kind, exif=exif)
    assert upright(content).size == PHOTO.size
    assert max(distance(content), distance(upright(content)), distance(Image.open(io.BytesIO(content)))) < 3


def test_damaged_metadata_does_not_cost_the_photo():
    assert distance(encoded(PHOTO, "PNG", exif=b"Exif\0\0not a directory")) == 0


@pytest.mark.parametrize(
    ("image", "kind", "twin", "tolerance"),
    [
        (GREY, "PNG", GREY.convert("RGB"), 0),
        (GREY, "JPEG", GREY.convert("RGB"), 2),
        (GREY.convert("LA"), "PNG", GREY, 0),
        (GREY.convert("1"), "PNG", GREY, 8),
        (PHOTO.convert("RGBA"), "PNG", PHOTO, 0),
        (PHOTO.quantize(), "PNG", PHOTO.quantize().convert("RGB"), 0),
        (PHOTO.quantize(), "GIF", PHOTO.quantize().convert("RGB"), 0),
        (PHOTO.convert("CMYK"), "JPEG", PHOTO, 2),
        (PHOTO.convert("CMYK"), "TIFF", PHOTO, 0),
        *[(Image.fromarray(np.asarray(GREY, np.uint16) * 257), kind, GREY, 0) for kind in ("PNG", "TIFF")],
        (Image.fromarray(np.asarray(GREY, np.int32) * 257), "PPM", GREY, 0),
        (Image.fromarray(np.asarray(GREY, np.float32) / 255), "TIFF", GREY, 0),
        *[(PHOTO, kind, PHOTO, 0) for kind in ("PNG", "TIFF", "BMP", "PPM", "JPEG2000")],
        (PHOTO, "WEBP", PHOTO, 2),
    ],
)
def test_every_kind_of_file_named_jpg_reads_as_its_rgb_twin(tmp_path, image, kind, twin, tolerance):
    (tmp_path / "a.jpg").write_bytes(encoded(image, kind))
    assert distance(tmp_path / "a.jpg", twin) <= tolerance


def test_transparent_parts_are_white():
    assert prepare(encoded(Image.new("RGBA", (9, 9), (9, 9, 9, 0))), SIZE).min() == 255
    assert prepare(encoded(Image.new("P", (9, 9), 0), "GIF", transparency=0), SIZE).min() == 255


@pytest.mark.skipif("avif" not in features.get_supported_modules(), reason="this Pillow has no AVIF")
def test_avif_is_read():
    assert distance(encoded(PHOTO, "AVIF")) < 3


def test_heic_is_read():
    file = io.BytesIO()
    pytest.importorskip("pillow_heif").from_pillow(PHOTO).save(file, quality=90)
    assert distance(file.getvalue()) < 3


def test_heic_without_its_package_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match="pip install pillow-heif"):
        prepare(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", SIZE)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (b"", "empty"),
        (b"<html>404</html>", "not an image"),
        (encoded(PHOTO, "EPS"), "not an image"),
        (encoded(PHOTO, "JPEG")[:-200], "truncated"),
        (encoded(PHOTO, "PNG")[:-200], "truncated"),
        ("no/such.jpg", "No such file"),
        (PIXELS / 255, "must be RGB uint8"),
        (PIXELS.transpose(2, 0, 1), "must be RGB uint8"),
        (PIXELS[:0], "no pixels"),
        (io.StringIO("text"), '"rb"'),
        (None, "not NoneType"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_image_is_refused_with_its_cause(source, cause):
    with pytest.raises(ImageError, match=cause):
        prepare(source, SIZE)


@pytest.mark.filterwarnings("ignore")
@given(st.sampled_from(["JPEG", "PNG", "GIF", "WEBP", "TIFF"]), st.integers(0, 200), st.integers(0, 255))
def test_a_damaged_byte_gives_pixels_or_an_image_error(kind, place, value):
    content = bytearray(encoded(PHOTO, kind))
    content[place] = value
    try:
        assert prepare(bytes(content), SIZE).shape == (SIZE, SIZE, 3)
    except ImageError as error:
        assert "\n" not in str(error)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_a_small_file_that_declares_an_enormous_picture_is_refused(side):
    content = encoded(PHOTO)
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    with pytest.raises(ImageError, match="limit of 250 megapixels"):
        prepare(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:], SIZE)


def test_a_200_megapixel_jpeg_is_decoded_at_reduced_size_without_a_warning():
    content = encoded(Image.new("L", (16_320, 12_240), 90), "JPEG")
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        image = upright(content, 224)
    assert (image.size, image.getpixel((0, 0))) == ((2040, 1530), (90, 90, 90))


def test_an_open_file_is_read_from_its_start_and_left_open():
    PHOTO.save(file := io.BytesIO(), "PNG")
    assert distance(file) == distance(file) == distance(file.getbuffer()) == 0
    assert not file.closed


def test_a_pipe_is_read_up_to_a_limit(monkeypatch):
    def piped():
        reader, writer = os.pipe()
        os.write(writer, encoded(PHOTO))
        os.close(writer)
        with open(reader, "rb") as file:
            return distance(file)

    assert piped() == 0
    monkeypatch.setattr("runtime.images.sources.MAX_STREAM_BYTES", 99)
    with pytest.raises(ImageError, match="the stream is above the limit"):
        piped()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "GIF", "BMP"])
def test_an_image_that_its_owner_has_not_loaded_stays_so_and_can_still_be(kind):
    image = Image.open(io.BytesIO(content := encoded(PHOTO, kind)))
    assert distance(image, content) == 0 and image.tile
    assert image.tobytes() == Image.open(io.BytesIO(content)).tobytes()


@pytest.mark.parametrize("size", [None, 48, 24, 12])
@pytest.mark.parametrize("subsampling", [0, 2])
def test_a_jpeg_has_the_same_pixels_whichever_library_decodes_it(size, subsampling):
    content = encoded(PHOTO.crop((0, 0, 125, 96)), "JPEG", subsampling=subsampling)
    irregular = content.replace(b"\xff\xdb", b"junk\xff\xdb", 1)
    assert upright(content, size).height == (size or 96)
    assert upright(content, size).tobytes() == upright(irregular, size).tobytes()
