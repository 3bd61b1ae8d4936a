"""A server in its own process, and an HTTP client light enough to leave it the cores."""

import asyncio
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import psutil

from runtime.errors import EdgecapError


@dataclass(frozen=True)
class Running:
    process: psutil.Popen
    url: str
    log: list[str]

    @property
    def port(self) -> int:
        return int(self.url.rpartition(":")[2])

    def megabytes(self) -> float:
        return self.process.memory_info().rss / 1e6

    def cpu(self) -> float:
        return sum(self.process.cpu_times()[:2])


@contextmanager
def running(module: str, *arguments: object) -> Iterator[Running]:
    """The module must say `Listening on URL` on stderr."""
    process = psutil.Popen(
        [sys.executable, "-m", module, *map(str, arguments)], stderr=subprocess.PIPE, text=True
    )
    try:
        log: list[str] = []
        for line in process.stderr:
            if line.startswith("Listening on"):
                log.clear()
                threading.Thread(target=log.extend, args=(process.stderr,), daemon=True).start()
                yield Running(process, line.split()[-1], log)
                return
            log.append(line)
        raise EdgecapError(f"{module} did not start: {''.join(log[-3:]).strip()}")
    finally:
        if process.poll() is None:
            process.kill()
        process.wait()


def post(path: str, body: bytes, *headers: str, host: str = "localhost", length: int | None = None) -> bytes:
    lines = [f"POST {path} HTTP/1.1", f"Host: {host}", f"Content-Length: {length or len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


class Link:
    """One kept-alive connection."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.reader, self.writer = reader, writer

    @classmethod
    async def to(cls, server: Running) -> "Link":
        return cls(*await asyncio.open_connection("127.0.0.1", server.port))

    async def ask(self, request: bytes) -> tuple[int, bytes]:
        self.writer.write(request)
        head = await self.reader.readuntil(b"\r\n\r\n")
        length = int(head.partition(b"content-length:")[2].split(maxsplit=1)[0])
        body = await self.reader.readexactly(length)
        if b"connection: close" in head:
            self.writer.close()
        return int(head[9:12]), body


@dataclass(frozen=True)
class Load:
    seconds: list[float]  # of each request
    rate: float  # replies a second
    server_cpu: float  # seconds for a request
    client_cpu: float


async def closed_loop(server: Running, requests: Sequence[bytes], clients: int, count: int) -> Load:
    """Each client sends its next request when it has the last one's reply."""
    turns, seconds = iter(range(count)), []

    async def client(link: Link) -> None:
        for turn in turns:
            began = time.perf_counter()
            status, body = await link.ask(requests[turn % len(requests)])
            seconds.append(time.perf_counter() - began)
            if status != 200:
                raise EdgecapError(f"the server answered {status}: {body.decode()}")
        link.writer.close()

    links = [await Link.to(server) for _ in range(clients)]
    wall, theirs, ours = time.perf_counter(), server.cpu(), time.process_time()
    await asyncio.gather(*map(client, links))
    rate = count / (time.perf_counter() - wall)
    return Load(seconds, rate, (server.cpu() - theirs) / count, (time.process_time() - ours) / count)
