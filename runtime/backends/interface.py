"""What the decoding loop needs of a backend: engines to bind and run, and the memory that they run in."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from runtime.bundle import Bundle
from runtime.errors import BackendError

ALIGNMENT = 256  # bytes; TensorRT demands it of every tensor
Call = Callable[[], object]


class OutOfMemory(Exception):
    """The device has no room for this batch; a smaller one may fit."""

    def fatal(self) -> BackendError:
        return BackendError(f"no memory is left on the GPU ({self}); free some, or use --backend cpu")


@dataclass(frozen=True)
class Buffer:
    """A tensor on the device, and its twin on the host. On a CPU the two are the same memory."""

    address: int
    host: np.ndarray

    def __getitem__(self, index: Any) -> "Buffer":
        view = self.host[index]
        return Buffer(self.address + view.ctypes.data - self.host.ctypes.data, view)

    @property
    def span(self) -> int:
        """Bytes from the first element to past the last, with any padding between."""
        return self.host.itemsize + sum(
            (n - 1) * s for n, s in zip(self.host.shape, self.host.strides, strict=True)
        )


class Engine(Protocol):
    def bind(self, tensors: Mapping[str, Buffer]) -> Call:
        """Give a call that runs the graph on these buffers, one for each of its inputs and outputs."""


class Memory(ABC):
    """One stream of work on a device. The defaults are those of the host, where there is nothing to copy."""

    stride = 1  # steps to run before looking whether the captions have ended
    on_host = True  # so any number of rows can be bound, and ended images can be dropped from the batch

    @abstractmethod
    def reserve(self, size: int, copied: bool) -> Buffer:
        """`size` aligned bytes. Only if they will be `copied` need the host's twin be real, pinned memory."""

    def allocate(self, shape: Sequence[int], dtype: str, copied: bool = False, slots: int = 0) -> Buffer:
        """A tensor or, with `slots`, a stack of that many, each aligned."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        pitch = -(-size // ALIGNMENT) * ALIGNMENT
        block = self.reserve(pitch * max(slots, 1), copied)
        stack = block.host.reshape(-1, pitch)[:, :size].view(dtype).reshape(-1, *shape)
        return Buffer(block.address, stack if slots else stack[0])

    def upload(self, buffer: Buffer) -> None:  # noqa: B027
        """Queue a copy from the host's twin."""

    def download(self, *buffers: Buffer) -> None:  # noqa: B027
        """Copy to the host's twins, and wait for that and for all earlier work."""

    def capture(self, calls: Sequence[Call]) -> Call:
        """One call that makes all of these. It must not run them now: the buffers hold a search in progress."""

        def run() -> None:
            for call in calls:
                call()

        return calls[0] if len(calls) == 1 else run


@dataclass(frozen=True)
class Lane:
    """What one batch at a time runs on."""

    memory: Memory
    engines: Mapping[str, Engine]  # by graph name
    encoder_rows: int | None = None  # on the host, the most images to put through the encoder at a time


class Backend(ABC):
    """Making one raises `BackendError` if it cannot work here."""

    name: str
    batch: int  # images at a time, unless the caller says otherwise
    largest_batch: int
    lanes: int  # batches that can usefully run at once

    def __init__(self, bundle: Bundle, precision: str, beam: int, threads: int) -> None:
        self.bundle, self.precision, self.beam, self.threads = bundle, precision, beam, threads

    def bucket(self, images: int) -> int:
        """The capacity of the lane that takes so many images."""
        return min(1 << (images - 1).bit_length(), self.largest_batch)

    @abstractmethod
    def prove(self) -> None:
        """Raise `BackendError` unless it runs here and agrees with the probes."""

    @abstractmethod
    def lane(self, capacity: int) -> Lane: ...
