"""What the GPU backends share: lanes with a stream each, and the trial that comes before any caption."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from runtime.backends.cuda_device import EXCLUSIVE, Device
from runtime.backends.cuda_memory import CudaMemory
from runtime.backends.interface import Backend, Engine, Lane, OutOfMemory
from runtime.bundle import Bundle
from runtime.decode import Decoding
from runtime.errors import BackendError
from runtime.probes import check_probes

TRIED = (4, 1)  # a batch runs other kernels than one image does, and in TensorRT another profile


@contextmanager
def needing_memory() -> Iterator[None]:
    """For work that has no batch to halve."""
    try:
        yield
    except OutOfMemory as error:
        raise error.fatal() from error


class GpuBackend(Backend):
    lanes = 2  # one batch is copied and read back while the other is computed
    remedy = "try --precision fp32, or another --backend"

    def __init__(self, bundle: Bundle, precision: str, beam: int, threads: int) -> None:
        super().__init__(bundle, precision, beam, threads)
        self._spare: dict[int, Lane] = {}  # by capacity: the trial's lanes, so that engines load only once
        with needing_memory():
            self.device = Device()
            self.batch, self.largest_batch = self.device.gpu.batch, self.device.gpu.largest_batch
            self.load()

    @abstractmethod
    def load(self) -> None:
        """Get ready what all lanes share."""

    @abstractmethod
    def engine(self, graph: str, capacity: int, memory: CudaMemory) -> Engine: ...

    def lane(self, capacity: int) -> Lane:
        with EXCLUSIVE:
            if capacity in self._spare:
                return self._spare.pop(capacity)
            memory = CudaMemory(self.device, sleep=capacity > 1)
            return Lane(memory, {graph: self.engine(graph, capacity, memory) for graph in self.bundle.graphs})

    def prove(self) -> None:
        with needing_memory():
            for capacity in TRIED:
                lane = self.lane(capacity)
                self._spare[capacity] = lane
                self._check_replay(capacity)
                self._spare[capacity] = lane
                if (agreement := check_probes(self, capacity)).failure:
                    raise BackendError(f"the engine fails the bundle's probes, as {agreement}; {self.remedy}")
            self._spare[1] = lane

    def _check_replay(self, capacity: int) -> None:
        """A graph silently leaves out whatever an engine did on the host, and the probes mostly launch directly."""
        decoding, size = Decoding(self, capacity, self.bundle.search(self.beam)), self.bundle.size
        first, second = np.random.default_rng(0).integers(
            256, size=(2, capacity, size, size, 3), dtype=np.uint8
        )

        def scores(pixels: np.ndarray) -> list[float]:
            results = decoding.run(list(pixels))
            found = [score for traces, _ in results for trace in traces for score in trace.scores]
            return [*found, *(prior for _, prior in results)]

        scores(first)
        replayed = scores(second)
        if self.device.graphs:
            self.device.graphs = False
            launched = scores(second)
            self.device.graphs = True
            if not np.allclose(replayed, launched, atol=1e-2, equal_nan=True):
                self.device.forgo_graphs(
                    "a replay does not give what separate launches give; "
                    "if the bundle is from edgecap 0.2 or earlier, export it again"
                )
