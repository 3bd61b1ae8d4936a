import struct
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from runtime.serve import limits
from tests.runtime.serve.stage import connect, head, inline, png, status, wait_until

RED = {"caption": "a red board", "confidence": 0.9, "unsure": False}


@pytest.mark.parametrize("kind", ["image/png", "application/x-www-form-urlencoded", None])
def test_the_body_is_the_image_whatever_its_declared_type(client, kind):
    assert client.post("/caption", png("red"), {"Content-Type": kind} if kind else {}).json() == RED


def test_a_form_or_a_chunked_body_gives_the_same_reply(client):
    image = png("red")
    assert client.post("/caption", fields={"note": "x", "any": ("ü.png", image)}).json() == RED
    assert client.post("/caption", iter([image[:20], image[20:]]), chunked=True).json() == RED


def test_an_unsure_caption_says_so(client):
    assert client.post("/caption", png("blue")).json() == {
        "caption": "a blue board",
        "confidence": 0.1,
        "unsure": True,
    }


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        ({"body": b""}, "empty"),
        ({"body": b"notes"}, "not an image"),
        ({"body": __file__.encode()}, "not an image"),
        ({"fields": {"image": "photo.png"}}, "no file"),
        ({"fields": [("a", ("a.png", png("red"))), ("b", ("b.png", png("red")))]}, "one image"),
        ({"body": b"x", "headers": {"Content-Type": "multipart/form-data"}}, "boundary"),
        ({"body": b"junk", "headers": {"Content-Type": "multipart/form-data; boundary=b"}}, "form"),
    ],
)
def test_a_bad_upload_gets_its_cause(client, sent, cause):
    reply = client.post("/caption", **sent)
    assert reply.status == 400 and cause in reply.json()["error"]


def test_a_small_file_that_declares_an_enormous_picture_is_refused(client):
    image = bytearray(png("red"))
    image[16:24] = struct.pack(">II", 20_000, 20_000)
    image[29:33] = struct.pack(">I", zlib.crc32(image[12:29]))
    assert "megapixels" in client.post("/caption", bytes(image)).json()["error"]


def test_an_unknown_route_or_method_is_told_the_right_ones(client):
    assert client.get("/caption").status == 405
    reply = client.post("/v1/responses", json={})
    assert reply.status == 404 and "/v1/chat/completions" in reply.json()["error"]["message"]


def test_a_long_body_is_refused_before_it_is_sent(client):
    assert status(connect(client, head(limits.MAX_BODY + 1))) == 413


def test_a_chunked_body_is_held_to_the_same_limit(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODY", 1000)
    assert client.post("/caption", iter([bytes(600)] * 2), chunked=True).status == 413


def test_waiting_requests_share_a_batch_and_each_gets_its_own_reply(serve, stub):
    client = serve()
    stub.free.clear()
    sent = [png("red"), b"junk", png("green"), png("blue")] * 3
    with ThreadPoolExecutor(len(sent) + 1) as pool:
        pool.submit(client.post, "/caption", png("red"))
        wait_until(lambda: stub.batches)
        replies = pool.map(lambda image: client.post("/caption", image).json().get("caption"), sent)
        wait_until(lambda: client.metric("edgecap_queued_images") == len(sent) + 1)
        stub.free.set()
    assert list(replies) == ["a red board", None, "a green board", "a blue board"] * 3
    assert stub.batches[0] == 1 and max(stub.batches) > 1
    assert client.metric("edgecap_requests_total", route="/caption", status="400") == 3
    assert client.metric("edgecap_batch_images_sum") == len(sent) + 1


def test_a_failure_of_the_model_spoils_only_its_own_request(serve, stub):
    client, stub.failing = serve(), "green"
    stub.free.clear()
    with ThreadPoolExecutor(4) as pool:
        pool.submit(client.post, "/caption", png("red"))
        wait_until(lambda: stub.batches)
        replies = pool.map(
            lambda colour: client.post("/caption", png(colour)).status, ["red", "green", "red"]
        )
        wait_until(lambda: client.metric("edgecap_queued_images") == 4)
        stub.free.set()
    assert list(replies) == [200, 500, 200]


@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_QUEUED_IMAGES", 2), ("MAX_QUEUED_BYTES", 2 * len(png("red")))]
)
def test_a_full_queue_refuses_at_once_and_recovers(serve, stub, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    client = serve()
    stub.free.clear()
    with ThreadPoolExecutor(2) as pool:
        held = pool.map(lambda image: client.post("/caption", image).status, [png("red")] * 2)
        wait_until(lambda: client.metric("edgecap_queued_images") == 2)
        refused = client.post("/api/generate", json={"images": [inline(png("red"))]})
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert status(connect(client, head(100))) == 503
        assert client.get("/health").json() == {"status": "ok"}
        stub.free.set()
    assert list(held) == [200, 200] and client.post("/caption", png("red")).json() == RED


def test_every_image_of_a_request_takes_a_place(serve, monkeypatch):
    monkeypatch.setattr(limits, "MAX_QUEUED_IMAGES", 2)
    client = serve()
    statuses = [
        client.post("/api/generate", json={"images": [inline(png("red"))] * n}).status for n in (3, 2)
    ]
    assert statuses == [503, 200]


def test_free_threads_share_a_requests_images(serve, stub):
    stub.threads = 2
    client = serve()
    stub.free.clear()
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(client.post, "/api/generate", json={"images": [inline(png("red"))] * 6})
        wait_until(lambda: len(stub.batches) == 2)
        stub.free.set()
    assert stub.batches == [3, 3] and reply.result().status == 200
