"""A stand-in captioner, and a server on a thread, for the server's tests."""

import base64
import io
import socket
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import urllib3
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from runtime.errors import ImageError
from runtime.images import prepare
from runtime.result import Caption
from runtime.serve.server import Server
from tests.runtime.camera.stage import board, wait_until

COLOURS = ("red", "green", "blue")


def png(colour):
    file = io.BytesIO()
    Image.new("RGB", (8, 8), colour).save(file, "PNG")
    return file.getvalue()


def inline(image):
    return base64.b64encode(image).decode()


class StubCaptioner:
    """Names an image's strongest channel, and is unsure of blue. It waits while `free` is clear."""

    has_attention, threads, size, precision, fingerprint = False, 1, 32, "page", "stub"
    bundle = SimpleNamespace(name="stub", path=Path(__file__).parents[3] / "runtime" / "serve")

    def __init__(self, wording="a {} board", **_):
        self.wording, self.batches, self.free, self.failing = wording, [], threading.Event(), None
        self.free.set()

    def caption(self, image, attention=False):
        (caption,) = self.caption_many([image])
        if isinstance(caption, ImageError):
            raise caption
        return caption

    def caption_many(self, images, batch=None, errors="return"):
        self.batches.append(len(images))
        self.free.wait()
        return [self._one(image) for image in images]

    def _one(self, image):
        try:
            colour = COLOURS[np.mean(prepare(image, self.size), axis=(0, 1)).argmax()]
        except ImageError as error:
            return error
        if colour == self.failing:
            raise RuntimeError("the engine broke")
        return Caption(self.wording.format(colour), 0.1 if colour == "blue" else 0.9)


class Client:
    def __init__(self, url, token=""):
        self.url, self.port = url, urllib3.util.parse_url(url).port
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._pool = urllib3.PoolManager(retries=False, timeout=90)

    def get(self, path, headers=None):
        return self._pool.request("GET", self.url + path, headers=self._headers | (headers or {}))

    def post(self, path, body=None, headers=None, **content):
        content |= {} if body is None else {"body": body}
        return self._pool.request("POST", self.url + path, headers=self._headers | (headers or {}), **content)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics").data.decode())
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def events(self, index=0):
        """A camera's events, the oldest first."""
        return self.get("/cameras").json()["cameras"][index]["events"][::-1]

    def wait_for(self, caption, index=0):
        wait_until(lambda: [event["caption"] for event in self.events(index)[-1:]] == [caption])


def connect(client, sent=b""):
    connection = socket.create_connection(("127.0.0.1", client.port), 90)
    connection.sendall(sent)
    return connection


def head(length):
    return b"POST /caption HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % length


def status(connection):
    with connection:
        return int(connection.recv(12).split()[1])


def show(camera, client, *colours):
    """Have the first camera see each colour in turn."""
    for colour in colours:
        camera.play([board(colour)])
        client.wait_for(f"a {colour} board")


@contextmanager
def serving(captioner, config=None, token=""):
    server = Server(captioner, config, token=token)
    thread = threading.Thread(target=server.run)
    thread.start()

    def stop():
        server.stop()
        thread.join()

    client = Client(server.url, token)
    client.stop = stop
    try:
        yield client
    finally:
        if isinstance(captioner, StubCaptioner):
            captioner.free.set()
        stop()


if __name__ == "__main__":  # the command, with the stand-in captioner
    from runtime.serve import command

    command.Captioner = StubCaptioner
    command.main()
