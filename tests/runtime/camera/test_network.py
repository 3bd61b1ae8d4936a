"""Snapshots, refusals, and streams that come in bursts, from a web server on loopback."""

import shutil
import ssl
import subprocess
import threading
import time
import traceback
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from runtime.camera.options import WatchOptions
from runtime.camera.sources import find_source
from runtime.camera.watch import Watch
from runtime.errors import EdgecapError
from tests.runtime.camera.stage import ColourCaptioner, board
from tests.runtime.video.clips import number_of, write_clip


@pytest.fixture
def web():
    """Answers with `web.answer(path)`: bytes, or a status. Without `web.sized`, it states no length."""
    site = SimpleNamespace(answer=lambda _: 404, sized=True, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            site.requests.append(time.perf_counter())
            body = site.answer(self.path)
            self.send_response(body if isinstance(body, int) else 200)
            body = b"" if isinstance(body, int) else body
            if site.sized:
                self.send_header("Content-Length", str(len(body)))
            with suppress(OSError):
                self.end_headers()
                self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        site.server = server
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        site.url = f"http://127.0.0.1:{server.server_port}"
        yield site
        server.shutdown()


def watch(url, **options):
    return Watch(url, ColourCaptioner(), WatchOptions(**{"timeout": 30, **options}))


def photo(colour, suffix=".jpg"):
    noise = np.random.default_rng(0).integers(0, 15, (240, 320, 3), np.uint8)
    return cv2.imencode(suffix, board(colour) + noise)[1].tobytes()


@pytest.mark.parametrize("sized", [True, False])
@pytest.mark.parametrize(
    ("path", "suffix"), [("/snap.jpg", ".jpg"), ("/cgi?id=%20d", ".jpg"), ("/a.png", ".png")]
)
def test_a_snapshot_address_is_asked_again_at_every(web, caplog, path, suffix, sized):
    colour = "red"
    web.answer, web.sized, captions = lambda _: photo(colour, suffix), sized, []
    for seen in watch(web.url + path, every=0.2):
        captions.append(seen.caption)
        colour = "blue"
        if seen.caption == "a blue board" and len(captions) >= 3:
            break
    assert set(captions) == {"a red board", "a blue board"} and captions[0] == "a red board"
    assert len(web.requests) <= 3 + (web.requests[-1] - web.requests[0]) / 0.2
    assert seen.clock and seen.frame >= 2 and not caplog.text


def test_a_snapshot_that_fails_is_an_outage_until_it_is_back(web):
    web.answer = lambda _: photo("red")
    with closing(iter(watch(f"{web.url}/snap.jpg", every=0.1))) as observations:
        next(observations)
        web.answer = lambda _: 503
        assert "5XX" in next(seen for seen in observations if seen.state == "lost").cause
        web.answer = lambda _: photo("green")
        assert next(observations).caption == "a green board"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(401, "401.*password"), (403, "403"), (404, "404.*path"), (b"<html>Log in</html>", "it sends no video")],
)
def test_a_refusal_is_named_without_the_password(web, answer, cause):
    web.answer, url = lambda _: answer, web.url.replace("//", "//admin:hunter2@") + "/live?key=hunter2"
    with pytest.raises(EdgecapError, match=cause) as caught:
        next(iter(watch(url)))
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
def test_a_certificate_is_checked_and_can_be_trusted(web, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "camera.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=127.0.0.1"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(["openssl", *request.split(), *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    web.server.get_request = lambda: (
        context.wrap_socket(web.server.socket.accept()[0], server_side=True),
        ("", 0),
    )
    web.answer, url = lambda _: photo("red"), web.url.replace("http", "https") + "/snap.jpg"
    with pytest.raises(EdgecapError, match="SSL_CERT_FILE"):
        next(iter(watch(url)))
    assert not web.requests
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert next(iter(watch(url))).caption == "a red board"


def timed(url, count):
    """The frames' numbers, and the seconds that they took. A loop that is kept waiting would drop some."""
    source = find_source(url, WatchOptions(timeout=30))
    with closing(source.open(threading.Event())) as device:
        began = time.perf_counter()
        numbers = [number_of(frame.picture) for frame in islice(device.frames(0), count)]
        assert device.live
        return numbers, time.perf_counter() - began


@pytest.mark.parametrize("flags", ["frag_keyframe+empty_moov", "frag_keyframe+default_base_moof"])
def test_a_fragmented_mp4_served_live_is_paced_and_reconnected(web, tmp_path, flags):
    content = write_clip(tmp_path / "a.mp4", 20, fps=25, g="5", muxer={"movflags": flags}).read_bytes()
    web.answer, web.sized = lambda _: content, False
    numbers, seconds = timed(f"{web.url}/live.mp4", 20)
    assert numbers == list(range(20)) and seconds > 0.7
    with closing(iter(watch(f"{web.url}/live.mp4"))) as observations:
        assert any(seen.state == "lost" for seen in observations)
        assert any(seen.state != "lost" for seen in observations)


@pytest.mark.parametrize(("flags", "sized"), [("frag_keyframe+empty_moov", True), ("faststart", False)])
def test_a_whole_mp4_on_a_server_is_read_through_once(web, tmp_path, flags, sized):
    content = write_clip(tmp_path / "a.mp4", 20, g="5", muxer={"movflags": flags}).read_bytes()
    web.answer, web.sized = lambda _: content, sized
    assert [(seen.frame, seen.clock) for seen in islice(watch(f"{web.url}/a.mp4"), 25)] == [
        (index, None) for index in range(20)
    ]


@pytest.fixture
def playlist(web, tmp_path):
    """Four segments of 0.4 seconds. Live, the list shows one more each time that it is asked for."""
    muxer = {"hls_time": "0.4", "hls_list_size": "0"}
    text = write_clip(
        tmp_path / "a.m3u8", 40, fps=25, muxer=muxer, x264_params="keyint=10:scenecut=0"
    ).read_text()
    head, *entries = text.replace("#EXT-X-ENDLIST", "").split("#EXTINF")
    state = SimpleNamespace(live=True, asked=0)

    def answer(path):
        if path.endswith(".ts"):
            return (tmp_path / path[1:]).read_bytes()
        state.asked += 1
        return ("#EXTINF".join([head, *entries[: max(1, state.asked - 1)]]) if state.live else text).encode()

    web.answer = answer
    return state


def test_live_hls_gives_every_frame_by_the_streams_clock(web, playlist):
    numbers, seconds = timed(f"{web.url}/a.m3u8", 35)
    assert numbers == list(range(35)) and seconds > 1.3


def test_a_finished_playlist_is_a_recording(web, playlist):
    playlist.live = False
    assert [seen.frame for seen in islice(watch(f"{web.url}/a.m3u8", every=0.4), 9)] == [0, 10, 20, 30]
