import struct
from itertools import product

import cv2
import numpy as np
import pytest
from PIL import Image, ImageCms

from runtime.images import prepare, upright
from tests.runtime.images.twins import GREY, PHOTO, PIXELS, SIZE, distance, encoded

SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
SWAPPED = SRGB.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")  # red for blue
LEVELS = np.asarray(GREY, np.float64) / 255


def profile(kind, space, connection, tag, data):
    """A version 2 ICC profile with one tag."""
    header = struct.pack(
        ">I4xB3x4s4s4s12x4s28x3I", 144 + len(data), 2, kind, space, connection, b"acsp", 63190, 65536, 54061
    )
    return header.ljust(128, b"\0") + struct.pack(">I4sII", 1, tag, 144, len(data)) + data


def deep(values, dtype, stray=None):
    values = values.astype(dtype)
    if stray is not None:
        values[::30, ::40] = stray
    return encoded(Image.fromarray(values), "PNG" if dtype == np.uint16 else "TIFF")


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_an_rgb_profile_is_applied_once(kind):
    content = encoded(Image.fromarray(PIXELS[..., ::-1]), kind, icc_profile=SWAPPED)
    assert max(distance(content), distance(upright(content))) < 3


@pytest.mark.parametrize("embedded", [SRGB, SWAPPED[:200], b"junk", SWAPPED.replace(b"RGB XYZ", b"CMYKXYZ")])
def test_an_srgb_damaged_or_unfitting_profile_changes_nothing(embedded):
    assert distance(encoded(PHOTO, icc_profile=embedded)) == 0


def test_a_linear_grey_profile_is_applied():
    linear = profile(b"mntr", b"GRAY", b"XYZ ", b"kTRC", b"curv" + bytes(8))
    content = encoded(Image.new("L", (40, 40), 55), icc_profile=linear)
    assert np.abs(prepare(content, SIZE).astype(int) - 128).max() <= 1


@pytest.mark.parametrize("kind", ["JPEG", "TIFF"])
def test_a_cmyk_profile_is_applied(kind):
    """In this one, cyan ink prints a middle grey."""
    corners = b"".join(
        bytes([0 if k else 137 if c else 255, 128, 128]) for c, _, _, k in product((0, 1), repeat=4)
    )
    matrix = struct.pack(">9I", *(65536 * np.eye(3, dtype=int).ravel()))
    table = (
        b"mft1"
        + bytes([0, 0, 0, 0, 4, 3, 2, 0])
        + matrix
        + bytes(range(256)) * 4
        + corners
        + bytes(range(256)) * 3
    )
    inks = profile(b"prtr", b"CMYK", b"Lab ", b"A2B0", table)
    content = encoded(Image.new("CMYK", (40, 40), (255, 0, 0, 0)), kind, icc_profile=inks)
    assert np.abs(prepare(content, SIZE).astype(int) - 128).max() < 16


@pytest.mark.parametrize("stray", [None, 65535])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_deep_grey_is_as_its_twin_however_many_bits_are_used(bits, stray):
    assert distance(deep((LEVELS * (2**bits - 1)).round(), np.uint16, stray), GREY) < 0.5


@pytest.mark.parametrize("stray", [np.nan, np.inf, -np.inf, -9999, 3e38])
@pytest.mark.parametrize("white", [1, 255, 65535])
@pytest.mark.filterwarnings("error")
def test_floats_are_as_their_twin_despite_stray_values(white, stray):
    assert distance(deep(LEVELS * white, np.float32, stray), GREY) < 0.5


def test_a_dark_picture_widened_to_16_bits_stays_dark():
    dark = np.asarray(GREY) // 8
    assert distance(deep(dark.astype(int) * 257, np.uint16), dark) == 0


def test_signed_values_are_not_clipped_at_zero():
    ramp = np.tile(np.linspace(-1, 1, 128), (96, 1))
    assert distance(deep(ramp, np.float32), (127.5 * (ramp + 1)).astype(np.uint8)) < 1


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize(("bits", "tolerance"), [(12, 4), (16, 0.5)])
def test_deep_colour_is_as_its_twin(suffix, bits, tolerance):
    values = (PIXELS[..., ::-1] / 255 * (2**bits - 1)).astype(np.uint16)
    assert distance(cv2.imencode(suffix, values)[1].tobytes()) < tolerance
