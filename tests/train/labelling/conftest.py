import base64
import io
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

from train.label import main


class Server(ThreadingHTTPServer):
    """An endpoint on the loopback. `reply(image)` gives a caption, or a function that writes the response."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.closing = [], threading.Event()
        self.reply = lambda image: f"A wall of shade {self.shade(image)}."

    @staticmethod
    def shade(image):
        return round(np.asarray(image).mean() / 10)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.jpeg = base64.b64decode(self.body["messages"][0]["content"][1]["image_url"]["url"].split(",")[1])
        self.image = Image.open(io.BytesIO(self.jpeg))
        self.server.requests.append(self)
        reply = self.server.reply(self.image)
        with suppress(OSError):  # the client has given up
            reply(self) if callable(reply) else self.complete(reply)

    def complete(self, text, reason="stop"):
        self.send(200, {"choices": [{"message": {"content": text}, "finish_reason": reason}]})

    def send(self, status, document, **headers):
        body = json.dumps(document).encode()
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def start_server(monkeypatch):
    monkeypatch.setattr("train.labelling.endpoint.FIRST_PAUSE", 0.001)
    monkeypatch.delenv("EDGECAP_TEACHER_KEY", raising=False)
    servers = []

    def start():
        servers.append(server := Server())
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return server

    yield start
    for server in servers:
        server.closing.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def photos(tmp_path):
    """Six plain photos, each named for its shade."""
    (folder := tmp_path / "photos").mkdir()
    for shade in range(6):
        Image.new("RGB", (40, 30), (10 * shade,) * 3).save(folder / f"{shade}.png")
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "labels.jsonl"


@pytest.fixture
def records(out):
    return lambda: [json.loads(line) for line in out.read_text().splitlines()] if out.exists() else []


@pytest.fixture
def run(server, out):
    """Run the command with the server as its teacher."""

    def invoke(*arguments, address=server.address, out=out):
        common = ["--out", out, "--teacher", address, "--teacher-model", "seer", "--concurrency", 1]
        return CliRunner().invoke(main, list(map(str, [*common, *arguments])), catch_exceptions=False)

    return invoke
