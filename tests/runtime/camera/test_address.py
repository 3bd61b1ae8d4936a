"""Addresses are only parsed here; none is opened."""

from urllib.parse import quote, urlsplit

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from urllib3.util import parse_url

from runtime.camera.address import is_mistyped, redact
from runtime.camera.options import WatchOptions
from runtime.camera.sources import find_source
from runtime.errors import EdgecapError


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("rtsp://admin:hunter2@cam:554/live", "rtsp://***@cam:554/live"),
        ("rtsp://admin:hu@nt/er 2@cam/live", "rtsp://***@cam/live"),
        ("admin:hunter2@cam/live", "admin:***@cam/live"),
        ("http://cam/video.cgi?user=admin&p=hunter2", "http://cam/video.cgi?***"),
        ("rtsp://cam/user=admin_password=hunter2_channel=1", "rtsp://cam/user=admin_password=***"),
        ("rtspsrc location=rtsp://cam user-pw=hunter2 ! x", "rtspsrc location=rtsp://cam user-pw=***"),
        ("http://cam/flv?user=admin&password=my@hunter2", "http://***"),
        ("rtsp://cam/user=admin_password=my@hunter2_channel=1", "rtsp://***"),
        ("rtsp://admin:hunter2?x@cam/live", "rtsp://***"),
        ("rtspsrc user-pw=hunter2 location=rtsp://me@cam ! x", "rtspsrc user-pw=***"),
        ("rtspsrc user-pw=\nhunter2 ! x", "rtspsrc user-pw=***"),
        ("rtsp://admin:hunter2@cam/live?key=hunter2", "rtsp://***@cam/live?***"),
        ("rtsp://cam:554/live", "rtsp://cam:554/live"),
    ],
)
def test_passwords_are_hidden_wherever_cameras_put_them(address, shown):
    assert redact(address) == shown


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.text("/\\?#[]@:=%7X", min_size=1, max_size=6))
@example("777/X")
@example("/X")
@example("X@X/X")
@example("7\\X")
def test_a_password_goes_to_its_own_host_or_is_refused_and_is_never_shown(password):
    address = f"rtsp://admin:{password}@cam/live"
    try:
        said = find_source(address, WatchOptions()).name
    except EdgecapError as error:
        said, _, advice = str(error).partition(": not a valid address")
        assert "%2F" in advice
    else:
        assert urlsplit(address).hostname == parse_url(address).host == "cam"
    assert said in ("rtsp://***@cam/live", "rtsp://***")
    assert not is_mistyped(f"rtsp://admin:{quote(password, safe='')}@cam/live")


def test_an_address_in_a_pipeline_is_held_to_the_same():
    with pytest.raises(EdgecapError, match=r"rtsp://\*\*\*@cam ! decodebin: not a valid address"):
        find_source("rtspsrc location=rtsp://admin:123/x@cam ! decodebin", WatchOptions())


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://admin:p@ss@cam:554/live",
        "rtsp://192.0.2.1:554/user=admin_password=my@pass_channel=1",
        "http://admin:pass@[2001:db8::1]/snap@2x.jpg",
        "https://example.org/live_1@123/master.m3u8",
    ],
)
def test_an_at_sign_that_cannot_mislead_is_accepted(address):
    assert not is_mistyped(address)
