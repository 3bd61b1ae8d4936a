"""ONNX Runtime on the CPU: a core to each batch, or several to one image's heavy encoder.

A heavy transformer's int8 encoder runs in OpenVINO, if that is installed and passes the probes here.
"""

import hashlib
import importlib.util
import logging
import os
import platform
from contextlib import suppress
from functools import partial

import numpy as np

from runtime.backends.interface import ALIGNMENT, Backend, Buffer, Engine, Lane, Memory
from runtime.backends.onnx_runtime import SessionEngine, ort, session_options
from runtime.bundle import Bundle
from runtime.files import cache_folder
from runtime.manifest import ENCODER, SATURATION, graph_file
from runtime.probes import check_probes

log = logging.getLogger("edgecap")
# A light graph on one image gains little from a second thread, and stalls when another program holds that core.
HEAVY_GFLOPS, MOST_THREADS = 1.0, 8
# Images through the encoder at a time: enough to share each read of its weights, few enough to stay in the cache.
ENCODER_ROWS, LIGHT_INT8_ROWS = 4, 8
OLDEST_OPENVINO = (2026, 4)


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
        self._heavy = bundle.manifest.encoder_gflops >= HEAVY_GFLOPS
        self._graphs = {graph: bundle.read(graph_file(precision, graph)) for graph in bundle.graphs}
        self._saturates = precision == "int8" and _saturates(bundle)
        self._engines: dict[tuple[str, int], Engine] = {}
        self._openvino: dict[bool, Engine] | None = None  # while it is in use: for one image, and for batches
        self._process = os.getpid()

    def bucket(self, images: int) -> int:
        return 1 if images == 1 else max(self.batch, super().bucket(images))

    def prove(self) -> None:
        """Export has proved ONNX Runtime. OpenVINO takes the encoder from it only once it is proved too."""
        if not self._suits_openvino():
            return
        self._openvino = {}
        try:
            self._prove_openvino()
        except (ImportError, RuntimeError) as error:  # OpenVINO raises nothing more particular
            self._openvino = None
            log.warning("Not using OpenVINO: %s", " ".join(str(error).split())[:300])
        else:
            log.info("Encoder: OpenVINO")

    def lane(self, capacity: int) -> Lane:
        steps = {decoder.graph: self._engine(decoder.graph, 1) for decoder in self.bundle.decoders}
        rows = LIGHT_INT8_ROWS if self.precision == "int8" and not self._heavy else ENCODER_ROWS
        return Lane(HostMemory(), {ENCODER: self._encoder(alone=capacity == 1), **steps}, rows)

    def _suits_openvino(self) -> bool:
        """Its 8-bit kernels are for x86, and have no exact form for the CPUs that saturate."""
        return (
            self.bundle.precisions[self.precision].openvino
            and self._heavy
            and platform.machine() in ("x86_64", "AMD64")
            and not self._saturates
            and os.environ.get("EDGECAP_OPENVINO") != "0"
            and importlib.util.find_spec("openvino") is not None
        )

    def _prove_openvino(self) -> None:
        """It takes seconds, so a pass is recorded for this bundle, release and processor."""
        from runtime.backends.open_vino import openvino

        if tuple(map(int, openvino.__version__.split(".")[:2])) < OLDEST_OPENVINO:
            raise RuntimeError(
                "it is older than {}.{}; run: pip install -U openvino".format(*OLDEST_OPENVINO)
            )
        processor = openvino.Core().get_property("CPU", "FULL_DEVICE_NAME")
        key = repr((self.bundle.manifest.digest, openvino.__version__, processor))
        passed = cache_folder("openvino") / hashlib.sha256(key.encode()).hexdigest()[:24]
        if os.path.exists(passed):
            return
        for capacity in (1, 2):
            if (agreement := check_probes(self, capacity)).failure:
                raise RuntimeError(f"it fails the bundle's probes, as {agreement}")
        with suppress(OSError):
            passed.parent.mkdir(parents=True, exist_ok=True)
            passed.touch()

    def _encoder(self, alone: bool) -> Engine:
        threads = min(self.threads, MOST_THREADS) if alone and self._heavy else 1
        usual = partial(self._engine, ENCODER, threads)
        if self._openvino is None or os.getpid() != self._process:
            return usual()
        if alone not in self._openvino:
            from runtime.backends.open_vino import OpenVinoEngine

            batch, streams = 1 if alone else -1, self.threads // threads
            self._openvino[alone] = OpenVinoEngine(
                self._graphs[ENCODER], batch, self.beam, threads * streams, streams, usual
            )
        return self._openvino[alone]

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
