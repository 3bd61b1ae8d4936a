"""Uvicorn's fast HTTP protocol, which by itself bounds neither its connections nor how long each may stall."""

import asyncio
import time
from typing import cast

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from runtime.serve import limits
from runtime.serve.limits import Refusal

CHECK = 1.0  # seconds between two looks at a connection's clock, which cost less than timers for each request


class Connection(HttpToolsProtocol):
    """Has a time limit whenever the next move is the client's. No trickle of bytes renews it."""

    _since: float  # when the headers, the body or the silence after a reply began
    _timer: asyncio.TimerHandle
    _in_head = True  # whether a request's headers are awaited
    _head_bytes = 0  # of headers, or of the trailers after a chunked body
    _running: RequestResponseCycle | None = None  # Uvicorn's `cycle` is the newest of a pipeline
    _overrun = False  # whether the pipeline has been too long, after which nothing more is taken

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._since, self._timer = time.perf_counter(), self.loop.call_later(CHECK, self._check)
        if len(self.connections) > limits.MAX_CONNECTIONS:
            # Refusing the newcomer would let silent connections lock everyone out.
            waiting = [one for one in cast(set[Connection], self.connections) if not one._is_served()]
            oldest = min(waiting, key=lambda one: one._since)
            self.connections.discard(oldest)
            oldest._end(limits.busy("too many connections are open"))

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._abandon()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._overrun:
            return
        self._head_bytes += len(data)
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except HttpParserError:
            self._end(Refusal(400, "this is not a valid HTTP request"))
        else:
            if self._head_bytes > limits.MAX_HEAD:
                self._end(Refusal(400, f"the headers are above the limit of {limits.MAX_HEAD:,} bytes"))

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client and curl offer HTTP/2 beside a body, which the parser would take for the new protocol."""
        method = self.parser.get_method()
        if method == b"CONNECT":
            self._end(Refusal(400, "this server is no proxy"))
            return
        head = b"".join(b"%s: %s\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser = HttpRequestParser(self)
        self.data_received(b"%s %s HTTP/1.1\r\n%s\r\n%s" % (method, self.url, head, rest))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        if len(self.pipeline) >= limits.MAX_PIPELINED:
            self._overrun, self.cycle.keep_alive = True, False  # HTTP has the client send the others again
        elif self.cycle:
            self._since, self._in_head = time.perf_counter(), True

    def on_headers_complete(self) -> None:
        if not (self._overrun or self.parser.should_upgrade()):
            self._since, self._in_head, self._head_bytes = time.perf_counter(), False, 0
            super().on_headers_complete()
            if self.cycle.scope["method"] == "POST":
                self.cycle.transport = cast(asyncio.Transport, _Joining(self.transport))
            if not self.pipeline:
                self._running = self.cycle

    def on_body(self, body: bytes) -> None:
        if not self._overrun:
            self._head_bytes = 0
            super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            super().on_message_complete()

    def on_response_complete(self) -> None:
        self._since, self._running = time.perf_counter(), self.pipeline[-1][0] if self.pipeline else None
        if self.pipeline:
            super().on_response_complete()
        elif not self.transport.is_closing():  # Uvicorn would also start its idle timer, which any byte ends
            self.flow.resume_reading()

    def _is_served(self) -> bool:
        """Whether a request is in hand, and its client has read the earlier replies."""
        return self._running is not None and not self.flow.write_paused

    def _check(self) -> None:
        self._timer, waited = self.loop.call_later(CHECK, self._check), time.perf_counter() - self._since
        if not self._is_served():
            if waited > (limits.PATIENCE if self._in_head else self.timeout_keep_alive):
                self.transport.abort()
        elif waited > limits.PATIENCE and self._running is self.cycle and self.cycle.more_body:
            late = Refusal(408, f"the body did not arrive in {limits.PATIENCE} seconds")
            self._end(late, self.cycle.scope["path"])

    def _end(self, refusal: Refusal, path: str = "") -> None:
        """A request that is just on its way finds the refusal as its reply."""
        self._abandon()
        if self.transport.is_closing() or self.transport.get_write_buffer_size():
            self.transport.abort()
            return
        reply = refusal.response(path)
        head = b"".join(b"%s: %s\r\n" % header for header in [*reply.raw_headers, (b"connection", b"close")])
        self.transport.write(b"%s%s\r\n%s" % (STATUS_LINE[refusal.status], head, reply.body))
        self.transport.close()

    def _abandon(self) -> None:
        if self._running:
            self._running.disconnected = True
            self._running.message_event.set()
            self._running = None


class _Joining:
    """Holds a reply's head until its body comes, which saves a packet and one waking of the client."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport, self._head = transport, b""
        self.close, self.is_closing = transport.close, transport.is_closing

    def write(self, data: bytes) -> None:
        if data.startswith(STATUS_LINE[200]) and data.endswith(b"\r\n\r\n"):
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""
