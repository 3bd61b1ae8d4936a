import socket
import threading
import time

import pytest
from PIL import ExifTags, Image

from runtime import EdgecapError
from train.labelling.endpoint import ATTEMPTS, _parsed

KEY = "sk-loopback-0123456789abcdef"


def status(code, message="no", **headers):
    return lambda handler: handler.send(code, {"error": {"message": message}}, **headers)


def first(server, *replies):
    """Give these replies, and then the usual ones."""
    waiting, usual = list(replies), server.reply
    server.reply = lambda image: waiting.pop(0) if waiting else usual(image)


def stall(handler):
    handler.server.closing.wait(120)


def trickle(handler):
    handler.send_response(200)
    handler.end_headers()
    while not handler.server.closing.wait(0.05):
        handler.wfile.write(b" ")


def flood(handler):
    handler.send_response(200)
    handler.end_headers()
    while not handler.server.closing.is_set():
        handler.wfile.write(b" " * 65536)


def hang_up(handler):
    handler.send_response(200)
    handler.send_header("Content-Length", "500")
    handler.end_headers()
    handler.wfile.write(b'{"choi')


def test_a_photo_is_sent_small_upright_and_without_metadata(run, server, tmp_path):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "private"})
    Image.new("RGB", (2000, 1000)).save(tmp_path / "a.jpg", exif=exif, comment="private")
    Image.new("RGB", (20, 10)).save(tmp_path / "b.jpg", comment="private", xmp=b"private")
    assert run(tmp_path / "a.jpg", tmp_path / "b.jpg", "--prompt", "Which bird?").exit_code == 0
    assert [request.image.size for request in server.requests] == [(384, 768), (20, 10)]
    for request in server.requests:
        assert b"private" not in request.jpeg and b"Exif" not in request.jpeg
        assert (request.path, request.body["model"]) == ("/v1/chat/completions", "seer")
        assert request.body["messages"][0]["content"][0]["text"] == "Which bird?"


@pytest.mark.parametrize(
    "fault", [status(500), status(503), status(429), status(200), hang_up, flood, stall, trickle]
)
def test_a_passing_fault_is_retried(run, server, photos, records, fault):
    first(server, fault)
    assert run(photos / "3.png", "--timeout", 0.5).exit_code == 0
    assert [record["captions"] for record in records()] == [["A wall of shade 3."]]
    assert len(server.requests) >= 2


def test_retry_after_is_obeyed(run, server, photos):
    times, replies = [], [status(429, Retry_After=1), "A grey wall."]
    server.reply = lambda image: times.append(time.monotonic()) or replies.pop(0)
    assert run(photos / "3.png").exit_code == 0
    assert times[1] - times[0] >= 1


def test_a_long_limit_ends_the_run_and_keeps_what_is_done(run, server, photos, records):
    first(server, "A black wall.", status(429, Retry_After=7200))
    result = run(photos)
    assert result.exit_code == 1 and "120 minutes" in result.stderr
    assert len(records()) == 1
    assert run(photos).exit_code == 0 and len(records()) == 6


def test_requests_overlap_up_to_the_concurrency(run, server, photos, records):
    together = threading.Barrier(3, timeout=60)
    server.reply = lambda image: f"A wall of {together.wait() + 2} bricks."
    assert run(photos, "--concurrency", 3).exit_code == 0
    assert len(records()) == len(server.requests) == 6


@pytest.mark.parametrize("code", [400, 413, 500])
@pytest.mark.parametrize("bad", [0, 4])
def test_a_photo_that_the_endpoint_cannot_take_fails_alone(run, server, photos, records, code, bad):
    server.reply = lambda image: status(code) if server.shade(image) == bad else "A grey wall."
    result = run(photos)
    assert result.exit_code == 1 and f"{bad}.png" in result.stderr and str(code) in result.stderr
    assert len(records()) == 5


@pytest.mark.parametrize(("code", "requests"), [(400, 2), (401, 1), (404, 1), (503, ATTEMPTS + 1)])
def test_a_broken_endpoint_is_not_sent_every_photo(run, server, photos, records, code, requests):
    server.reply = lambda image: status(code)
    result = run(photos)
    assert result.exit_code == 1 and len(result.stderr.splitlines()) == 1 and str(code) in result.stderr
    assert len(server.requests) == requests and not records()


def test_a_stopped_server_gets_one_line(run, photos):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        result = run(photos, "--timeout", 5, address=f"http://127.0.0.1:{unserved.getsockname()[1]}/v1")
    assert result.exit_code == 1 and "check that it is running" in result.stderr


def test_a_redirect_is_not_followed(run, server, start_server, photos):
    other = start_server()
    server.reply = lambda image: status(307, Location=f"{other.address}/chat/completions")
    result = run(photos)
    assert result.exit_code == 1 and "redirects" in result.stderr and not other.requests


def test_a_cut_off_answer_is_dropped_and_reasoning_is_removed(run, server, photos, records):
    first(
        server, lambda h: h.complete("A dog runs", "length"), "<think>I see a cat.</think>\nA cat naps.", None
    )
    run(photos)
    assert [record["captions"] for record in records()[:3]] == [[], ["A cat naps."], []]


def test_a_model_that_refuses_max_tokens_is_asked_in_its_own_terms(run, server, photos):
    first(server, status(400, "Use 'max_completion_tokens' instead."))
    assert run(photos).exit_code == 0
    assert all("max_tokens" not in request.body for request in server.requests[1:])


@pytest.mark.parametrize(
    "reply",
    [
        *(status(code, f"Bad key {KEY}, or {KEY[:8]}****{KEY[-4:]}") for code in (200, 400, 401, 404, 500)),
        status(400, "x" * 190 + KEY),
        f"A sign that says {KEY}.",
    ],
)
def test_the_key_is_in_no_message_or_file(run, server, photos, tmp_path, monkeypatch, reply):
    monkeypatch.setenv("EDGECAP_TEACHER_KEY", f"{KEY}\n")
    server.reply = lambda image: reply
    output = run(photos).output.encode()
    assert server.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    files = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert KEY[:8].encode() not in output + files


def test_a_misplaced_or_mistyped_key_is_not_repeated(run, server, photos, monkeypatch):
    results = [
        run(photos, address=address)
        for address in (server.address.replace("//", f"//me:{KEY}@"), f"{server.address}?key={KEY}")
    ]
    monkeypatch.setenv("EDGECAP_TEACHER_KEY", f"{KEY}\nmore")
    for result in (*results, run(photos)):
        assert result.exit_code == 1 and "EDGECAP_TEACHER_KEY" in result.stderr and KEY not in result.output
    assert not server.requests


def test_openais_key_goes_to_no_other_host(run, server, photos, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    run(photos / "0.png")
    assert "Authorization" not in server.requests[0].headers


def test_a_password_that_could_pass_for_a_port_and_a_path_is_refused():
    with pytest.raises(EdgecapError, match="no password"):
        _parsed("http://admin:123/x@teacher.invalid/v1")
