import io
import re
import time
from contextlib import suppress

import pytest
from PIL import Image

from runtime.serve import app, connection, limits, server
from tests.runtime.serve.stage import Client, connect, head, png, status, wait_until

HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


@pytest.fixture(autouse=True)
def quick_checks(monkeypatch):
    monkeypatch.setattr(connection, "CHECK", 0.05)


def request(colour):
    return head(len(png(colour))) + png(colour)


def everything(link):
    with link, link.makefile("rb") as replies:
        return replies.read()


def test_endless_headers_are_refused_but_a_long_body_is_not_taken_for_them(client):
    assert status(connect(client, b"GET / HTTP/1.1\r\nX: " + b"a" * limits.MAX_HEAD)) == 400
    file = io.BytesIO()
    Image.new("RGB", (300, 300), "red").save(file, "BMP")
    assert status(connect(client, head(file.tell()) + file.getvalue())) == 200


def test_a_client_that_stalls_or_leaves_gives_up_its_place(serve, monkeypatch):
    client = serve()
    with connect(client, head(100) + b"half"):
        wait_until(lambda: client.metric("edgecap_queued_images") == 1)
    wait_until(lambda: client.metric("edgecap_queued_images") == 0)
    slow = connect(client, head(100) + b"half")
    wait_until(lambda: client.metric("edgecap_queued_images") == 1)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "PATIENCE", 0.2)
        assert status(slow) == 408
        for sent in (b"", b"GET / HT"):
            with suppress(ConnectionError), connect(client, sent) as silent:
                assert silent.recv(1) == b""
    assert Client(client.url).metric("edgecap_queued_images") == 0


def test_the_wait_for_the_model_has_no_time_limit(serve, stub, monkeypatch):
    stub.free.clear()
    link = connect(serve(), request("red"))
    wait_until(lambda: stub.batches)
    monkeypatch.setattr(limits, "PATIENCE", 0)
    time.sleep(0.3)
    stub.free.set()
    assert status(link) == 200


@pytest.mark.parametrize("start", [b"GET / HTTP/1.1\r\nX: ", head(10**6)], ids=["headers", "refused body"])
def test_a_trickle_of_bytes_does_not_keep_a_connection(serve, monkeypatch, start):
    monkeypatch.setattr(server, "KEEP_ALIVE", 0.3)
    monkeypatch.setattr(limits, "PATIENCE", 0.3)
    with pytest.raises(ConnectionError), connect(serve(token="key"), start) as link:
        wait_until(lambda: link.sendall(b"a"))


def test_a_client_that_reads_no_reply_is_disconnected(serve, monkeypatch, tmp_path, caplog):
    (tmp_path / "page.js").write_bytes(bytes(20_000_000))  # more than the sockets hold
    monkeypatch.setattr(app, "PAGE", tmp_path)
    monkeypatch.setattr(server, "KEEP_ALIVE", 0.3)
    client = serve()
    with connect(client, HEALTH.replace(b"health", b"page.js") * 3) as link:
        with pytest.raises(ConnectionError):
            wait_until(lambda: link.sendall(b"\r\n"))
        client.stop()
    assert "ERROR" not in caplog.text


def test_pipelined_requests_are_answered_in_order_up_to_a_limit(serve, monkeypatch):
    monkeypatch.setattr(limits, "MAX_PIPELINED", 2)
    replies = everything(connect(serve(), b"".join(map(request, ["red", "green", "blue", "red", "red"]))))
    assert re.findall(rb"a (\w+) board", replies) == [b"red", b"green", b"blue"]
    assert replies.count(b"connection: close") == 1


def test_a_new_connection_takes_the_place_of_the_one_silent_for_longest(serve, stub, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONNECTIONS", 3)
    client = serve()
    stub.free.clear()
    served = connect(client, request("red"))
    wait_until(lambda: stub.batches)
    older, newer = connect(client), connect(client)
    assert status(connect(client, HEALTH)) == 200
    refusal = everything(older)
    assert refusal.startswith(b"HTTP/1.1 503") and b"retry-after" in refusal and b"too many" in refusal
    newer.sendall(HEALTH)
    stub.free.set()
    assert status(newer) == status(served) == 200


def test_a_new_connection_is_refused_when_all_have_a_request_in_hand(serve, stub, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONNECTIONS", 1)
    client = serve()
    stub.free.clear()
    served = connect(client, request("red"))
    wait_until(lambda: stub.batches)
    assert status(connect(client)) == 503
    stub.free.set()
    assert status(served) == 200


def test_an_offer_of_http2_is_passed_over_as_java_and_curl_expect(client):
    offer = b"\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\nHost"
    last = request("green").replace(b"\r\nHost", b"\r\nConnection: close\r\nHost")
    replies = everything(connect(client, request("red").replace(b"\r\nHost", offer) + last))
    assert re.findall(rb"a (\w+) board", replies) == [b"red", b"green"]


@pytest.mark.parametrize("sent", [b"junk\r\n", b"CONNECT localhost:1 HTTP/1.1\r\n\r\n"])
def test_what_is_no_request_for_this_server_gets_a_400(client, sent):
    assert status(connect(client, sent)) == 400


def test_endless_trailers_are_refused_as_headers_are(client):
    chunked = (
        b"POST /caption HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n0\r\n"
    )
    with pytest.raises(ConnectionError), connect(client, chunked) as link:
        for _ in range(limits.MAX_BODY // 1000):
            link.sendall(b"X: %s\r\n" % (b"a" * 1000))
