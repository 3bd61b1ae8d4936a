"""OpenVINO, with its telemetry off, as the engine of an encoder."""

import ctypes
import os
import sys
import weakref
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

from runtime.backends.interface import Buffer, Call, Engine

# Importing OpenVINO reports to its maker, and so does NNCF. Neither sends anything if it cannot import the sender.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402


def compile_graph(
    source: bytes | Path, batch: int, beam: int, threads: int, streams: int, **settings: object
) -> openvino.CompiledModel:
    """For `streams` runs at once, which share `threads`. A `batch` of -1 takes any, a little more slowly."""
    core = openvino.Core()
    model, shapes = core.read_model(source), {}
    for port in model.inputs:
        sizes = [size.get_length() if size.is_static else beam for size in port.partial_shape]
        shapes[port.any_name] = [batch, *sizes[1:]]
    model.reshape(shapes)
    hint = "LATENCY" if streams == 1 else "THROUGHPUT"
    settings |= {"PERFORMANCE_HINT": hint, "INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams}
    return core.compile_model(model, "CPU", settings)


class OpenVinoEngine:
    """Its threads do not survive a fork, so a child process runs the engine that `after_fork` gives."""

    def __init__(
        self,
        graph: bytes,
        batch: int,
        beam: int,
        threads: int,
        streams: int,
        after_fork: Callable[[], Engine],
    ) -> None:
        # Pinned, every process would take the same first cores.
        self.compiled = compile_graph(graph, batch, beam, threads, streams, ENABLE_CPU_PINNING=False)
        self.process, self.after_fork = os.getpid(), after_fork
        self.requests: list[openvino.InferRequest] = []
        _ENGINES.add(self)

    def bind(self, tensors: Mapping[str, Buffer]) -> Call:
        in_child = cache(lambda: self.after_fork().bind(tensors))
        if os.getpid() != self.process:
            return in_child()
        self.requests.append(request := self.compiled.create_infer_request())
        for port in (*self.compiled.inputs, *self.compiled.outputs):
            (name,) = port.names & tensors.keys()
            request.set_tensor(port, openvino.Tensor(tensors[name].host, shared_memory=True))

        def run() -> None:
            if os.getpid() != self.process:
                in_child()()
                return
            request.start_async()  # on a free stream; `infer` would wait for the one that this thread had before
            request.wait()

        return run


def _keep_for_ever() -> None:
    """Freeing an engine joins its threads, which crashes a child that has none of them."""
    for engine in _ENGINES:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(engine))


_ENGINES = weakref.WeakSet[OpenVinoEngine]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_for_ever)
