"""Putting the parts together, listening, and ending in good order."""

import hashlib
import logging
import os
import socket
import time
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext

import uvicorn

from runtime.captioner import Captioner
from runtime.errors import EdgecapError
from runtime.serve.access import Access
from runtime.serve.app import App
from runtime.serve.batcher import Batcher
from runtime.serve.chat import ServedModel
from runtime.serve.config import Config
from runtime.serve.connection import Connection
from runtime.serve.events import Outbox, Receiver, delivering
from runtime.serve.heap import trimming
from runtime.serve.intake import Intake
from runtime.serve.metrics import Metrics
from runtime.serve.mqtt import Mqtt
from runtime.serve.webhook import Webhook

log = logging.getLogger("edgecap")

GRACE = 30  # seconds that the requests in hand get after `stop`
KEEP_ALIVE = 120  # seconds; above clients' own limits, so that it is they who close an idle connection


class Server:
    """Serves `captioner` over HTTP, and watches the cameras of `config` with it.

    `host` and `port` are where to listen; port 0 takes a free one, which `url` then has. A host that is not
    loopback needs a `token`, which every client must then send.
    """

    def __init__(
        self,
        captioner: Captioner,
        config: Config | None = None,
        host: str = "127.0.0.1",
        port: int = 0,
        token: str = "",
    ) -> None:
        config, metrics = config or Config(), Metrics()
        family, address = _resolve(host, port)
        access = Access(address[0], token, config.hosts)
        receivers: list[Receiver] = [Mqtt(config.mqtt, config.cameras)] if config.mqtt else []
        receivers += [Webhook(config.webhook)] if config.webhook else []
        self._outboxes = [Outbox(receiver, metrics) for receiver in receivers]
        cameras = []
        self._watching: AbstractContextManager[None] = nullcontext()
        if config.cameras:
            try:  # a server with no camera runs without PyAV
                from runtime.serve.camera import Camera, watching
            except ImportError as error:
                raise EdgecapError(f"cameras need PyAV ({error}); pip install av") from error
            cameras = [Camera(one, captioner, self._outboxes, metrics) for one in config.cameras]
            self._watching = watching(cameras)
        self._batcher = Batcher(captioner, metrics.batches.observe)
        intake = Intake(self._batcher)
        metrics.queued.set_function(lambda: intake.images)
        settings = uvicorn.Config(
            App(intake, _describe(captioner), cameras, access, metrics),
            http=Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE,
            timeout_graceful_shutdown=GRACE,
        )
        self._uvicorn = uvicorn.Server(settings)
        self._socket = _listen(family, address)
        name = f"[{address[0]}]" if family == socket.AF_INET6 else address[0]
        self.url = f"http://{name}:{self._socket.getsockname()[1]}"

    def run(self) -> None:
        """Serve until `stop`. Then finish the requests in hand, release the cameras and deliver their events."""
        logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # it logs bytes of bad bodies
        with ExitStack() as parts:
            parts.enter_context(self._socket)
            parts.enter_context(trimming())
            parts.enter_context(delivering(self._outboxes))
            parts.enter_context(self._watching)
            self._batcher.start()
            parts.enter_context(closing(self._batcher))
            log.info("Listening on %s", self.url)
            self._uvicorn.run([self._socket])

    def stop(self) -> None:
        """Safe from another thread and from a signal handler."""
        self._uvicorn.should_exit = True


def _resolve(host: str, port: int) -> tuple[socket.AddressFamily, tuple]:
    try:
        found = socket.getaddrinfo(host or None, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    except (OSError, UnicodeError) as error:
        raise EdgecapError(f"cannot listen on {host}: {error}; give an address of this machine") from error
    family, *_, address = min(found, key=lambda one: one[0] != socket.AF_INET)
    return family, address


def _listen(family: socket.AddressFamily, address: tuple) -> socket.socket:
    try:
        listener = socket.create_server(address, family=family)
    except OSError as error:
        raise EdgecapError(
            f"cannot listen on {address[0]}, port {address[1]}: {os.strerror(error.errno or 0)}; "
            "choose another --host or --port"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio leaves it off on such a socket
    return listener


def _describe(captioner: Captioner) -> ServedModel:
    bundle = captioner.bundle
    size = sum(file.stat().st_size for file in (bundle.path / captioner.precision).iterdir())
    digest = hashlib.sha256(captioner.fingerprint.encode()).hexdigest()
    return ServedModel(bundle.name, digest, captioner.precision, size, int(time.time()))
