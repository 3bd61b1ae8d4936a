"""Uvicorn's fast HTTP protocol, which by itself takes headers of any size and waits for them for ever."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from runtime.serve import limits


class Connection(HttpToolsProtocol):
    _head_bytes = 0
    _head_timer: asyncio.TimerHandle | None = None  # runs while a request's headers are awaited

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._end_head()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self.transport.is_closing():
            return
        if self._head_timer:
            self._head_bytes += len(data)
            if self._head_bytes > limits.MAX_HEAD:
                self.send_400_response(f"the headers are above the limit of {limits.MAX_HEAD:,} bytes")
        elif self.cycle and self.cycle.response_complete:
            # The rest of a refused body has cancelled Uvicorn's idle timer, and its client may never come back.
            self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.transport.close)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._await_head()

    def on_headers_complete(self) -> None:
        self._end_head()
        super().on_headers_complete()

    def _await_head(self) -> None:
        self._head_timer = self._head_timer or self.loop.call_later(limits.PATIENCE, self.transport.close)

    def _end_head(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
        self._head_timer, self._head_bytes = None, 0
