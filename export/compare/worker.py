"""A contender's process, which imports only what it needs. It is idle while the others are timed."""

import logging
import multiprocessing
import time
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from export.compare.contenders import PLAIN_PEERS, VLM_PEERS, Contender, Entry, Setting
from runtime.errors import EdgecapError
from runtime.images import prepare

FRAME = (1920, 1080)


def _open(entry: Entry, setting: Setting) -> Contender:
    if entry.ours:
        from runtime.captioner import Captioner

        return Captioner(setting.bundle, entry.name, entry.precision, setting.beam, setting.threads)
    if entry.name in PLAIN_PEERS:
        from export.compare.plain_search import PlainPeer

        return PlainPeer(entry, setting)
    from export.compare.torch_peers import TorchPeer

    return TorchPeer(entry, setting)


def _peak_megabytes() -> float | None:
    """Where the system tells."""
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) / 1000 for line in lines if line.startswith("VmHWM")), None)


def _seconds(work: Callable[[Any], object], inputs: Iterable[Any]) -> list[float]:
    seconds = []
    for given in inputs:
        began = time.perf_counter()
        work(given)
        seconds.append(time.perf_counter() - began)
    return seconds


class _Jobs:
    def __init__(self, entry: Entry, setting: Setting, size: int) -> None:
        self.contender, self.size = _open(entry, setting), size
        self.pixels: list[np.ndarray] = []

    def first(self, path: Path) -> float | None:
        self.contender.caption(prepare(path, self.size))
        return _peak_megabytes()

    def hold(self, paths: Sequence[Path]) -> None:
        self.pixels = [prepare(path, self.size) for path in paths]

    def captions(self, paths: Sequence[Path], batch: int) -> list[str]:
        pixels = (prepare(path, self.size) for path in paths)
        return [caption.text for caption in self.contender.caption_many(pixels, batch)]

    def latencies(self, rows: Sequence[int], source: str | Sequence[Path]) -> list[float]:
        """One image at a time, from "pixels", from a "frame" of the same picture, or from these files."""

        def image(row: int) -> Path | np.ndarray:
            if not isinstance(source, str):
                return source[row % len(source)]
            pixels = self.pixels[row % len(self.pixels)]
            if source == "pixels":
                return pixels
            return np.array(Image.fromarray(pixels).resize(FRAME, Image.Resampling.NEAREST))

        # The first brings the model back into the cache, after the others' turns.
        return _seconds(self.contender.caption, map(image, [rows[0] - 1, *rows]))[1:]

    def rate(self, count: int, batch: int, paths: Sequence[Path] = ()) -> float:
        """Images a second, from pixels or, given `paths`, from files."""
        source: Sequence[Path | np.ndarray] = paths or self.pixels
        images = [source[index % len(source)] for index in range(count)]
        began = time.perf_counter()
        done = sum(1 for _ in self.contender.caption_many(images, batch))
        return done / (time.perf_counter() - began)


class _VlmJobs:
    def __init__(self, entry: Entry, setting: Setting, size: int) -> None:
        from export.compare.vlm import SmolVlm

        self.captions = SmolVlm(entry.name, setting.threads).captions

    def first(self, path: Path) -> float | None:
        self.captions([path])
        return _peak_megabytes()

    def latencies(self, paths: Sequence[Path]) -> list[float]:
        return _seconds(self.captions, ([path] for path in paths))


class _Notes(logging.Handler):
    """An engine's warnings, such as going on without CUDA graphs, explain its figures."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def _serve(pipe: Connection, entry: Entry, setting: Setting, size: int) -> None:
    log, notes = logging.getLogger("edgecap"), _Notes()
    log.handlers, log.propagate = [notes], False
    try:
        jobs = (_VlmJobs if entry.name in VLM_PEERS else _Jobs)(entry, setting, size)
        while request := pipe.recv():
            pipe.send((getattr(jobs, request[0])(*request[1:]), notes.messages))
    except (EOFError, KeyboardInterrupt):
        pass
    except Exception as error:  # whatever a peer's library raises is that peer's failure, not the table's
        pipe.send((EdgecapError(f"{type(error).__name__}: {str(error).strip()[:300]}"), notes.messages))


class Worker:
    def __init__(self, entry: Entry, setting: Setting, size: int) -> None:
        context = multiprocessing.get_context("spawn")
        self.notes: list[str] = []
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, entry, setting, size))
        self.process.start()
        theirs.close()

    def ask(self, job: str, *arguments: Any) -> Any:
        try:
            self.pipe.send((job, *arguments))
            answer, notes = self.pipe.recv()
        except (EOFError, OSError) as error:
            raise EdgecapError("its process died") from error
        self.notes[:] = dict.fromkeys(notes)
        if isinstance(answer, EdgecapError):
            raise answer
        return answer

    def close(self) -> None:
        self.pipe.close()
        self.process.join(10)
        self.process.kill()
