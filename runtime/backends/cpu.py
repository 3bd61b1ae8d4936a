"""ONNX Runtime on the CPU: a core to each batch, or several to one image's heavy encoder."""

import numpy as np

from runtime.backends.interface import ALIGNMENT, Backend, Buffer, Engine, Lane, Memory
from runtime.backends.onnx_runtime import SessionEngine, ort, session_options
from runtime.bundle import Bundle
from runtime.manifest import ENCODER, SATURATION, graph_file

# A light graph on one image gains little from a second thread, and stalls when another program holds that core.
HEAVY_GFLOPS, MOST_THREADS = 1.0, 8


class HostMemory(Memory):
    def reserve(self, size: int, copied: bool) -> Buffer:
        block = np.zeros(size + ALIGNMENT, np.uint8)
        aligned = block[-block.ctypes.data % ALIGNMENT :][:size]
        return Buffer(aligned.ctypes.data, aligned)


def _saturates(bundle: Bundle) -> bool:
    """x86 CPUs without VNNI add pairs of 8-bit products in 16 bits. The bundle has a graph that shows it."""
    options = session_options()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(bundle.read(SATURATION), options, ["CPUExecutionProvider"])
    return bool(session.run(None, {})[0].any())


class CpuBackend(Backend):
    name, batch, largest_batch = "cpu", 16, 256

    def __init__(self, bundle: Bundle, precision: str, beam: int, threads: int) -> None:
        super().__init__(bundle, precision, beam, threads)
        self.lanes = threads
        self._graphs = {graph: bundle.read(graph_file(precision, graph)) for graph in bundle.graphs}
        self._saturates = precision == "int8" and _saturates(bundle)
        self._engines: dict[tuple[str, int], Engine] = {}

    def bucket(self, images: int) -> int:
        return 1 if images == 1 else max(self.batch, super().bucket(images))

    def lane(self, capacity: int) -> Lane:
        heavy = capacity == 1 and self.bundle.manifest.encoder_gflops >= HEAVY_GFLOPS
        threads = {ENCODER: min(self.threads, MOST_THREADS) if heavy else 1}
        return Lane(
            HostMemory(), {graph: self._engine(graph, threads.get(graph, 1)) for graph in self.bundle.graphs}
        )

    def _engine(self, graph: str, threads: int) -> Engine:
        if (graph, threads) not in self._engines:
            options = session_options(beam=self.beam)
            options.intra_op_num_threads = threads
            # Spinning threads would starve the next graph's, and keep the CPU busy between captions.
            options.add_session_config_entry("session.force_spinning_stop", "1")
            if self._saturates:  # unsigned weights are exact there, at half the speed
                options.add_session_config_entry("session.x64quantprecision", "1")
            self._engines[graph, threads] = SessionEngine(
                ort.InferenceSession(self._graphs[graph], options, ["CPUExecutionProvider"])
            )
        return self._engines[graph, threads]
