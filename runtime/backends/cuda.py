"""ONNX Runtime's CUDA provider. Each lane has sessions of its own, with fixed shapes, on the lane's stream."""

import io
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from functools import partial
from typing import Any

from runtime.backends.cuda_device import EXCLUSIVE, failure
from runtime.backends.cuda_memory import CudaMemory
from runtime.backends.gpu import GpuBackend
from runtime.backends.interface import Buffer, Call, Engine
from runtime.backends.onnx_runtime import SessionEngine, ort, session_options
from runtime.errors import BackendError
from runtime.manifest import graph_file

PROVIDER = "CUDAExecutionProvider"
# Older releases' GatherND copies from a host buffer that is gone by the time a graph replays the copy.
CAPTURES_SINCE = (1, 32)
WARM_UP_RUNS = 2  # the first picks kernels, and the second lays out memory


def _checked(function: Callable[[], Any]) -> Any:
    try:
        return function()
    except Exception as error:  # ONNX Runtime's exceptions have no common base
        raise failure("ONNX Runtime failed on the GPU", str(error), _remedy()) from error


def _remedy() -> str:
    return (
        f"it needs cuDNN 9, and the libraries and a driver for CUDA {getattr(ort, 'cuda_version', '')}: "
        'in edgecap\'s folder, run pip install ".[cuda]", or use --backend cpu'
    )


class CudaEngine:
    def __init__(self, session: ort.InferenceSession, memory: CudaMemory) -> None:
        run = ort.RunOptions()
        run.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._engine, self._memory, self._warm = SessionEngine(session, "cuda", run), memory, False

    def bind(self, tensors: Mapping[str, Buffer]) -> Call:
        if not self._warm:
            with EXCLUSIVE:
                rehearsal = self._engine.bind(self._memory.scratch(tensors))
                for _ in range(WARM_UP_RUNS):
                    _checked(rehearsal)
                self._memory.download()
            self._warm = True
        return partial(_checked, self._engine.bind(tensors))


class CudaBackend(GpuBackend):
    name = "cuda"

    def load(self) -> None:
        if PROVIDER not in ort.get_available_providers():
            raise BackendError(
                "this build of ONNX Runtime has no CUDA provider; uninstall onnxruntime and "
                "reinstall onnxruntime-gpu, or on a Jetson use --backend tensorrt"
            )
        if tuple(map(int, ort.__version__.split(".")[:2])) < CAPTURES_SINCE:
            self.device.forgo_graphs("they need ONNX Runtime {}.{} or newer".format(*CAPTURES_SINCE))
        with redirect_stdout(io.StringIO()) as printed:  # stdout is for results
            ort.preload_dlls()
        self._missing = next((line for line in printed.getvalue().splitlines() if "Failed" in line), "")

    def engine(self, graph: str, capacity: int, memory: CudaMemory) -> Engine:
        options = session_options(batch=capacity, beam=self.beam)
        options.intra_op_num_threads = 1
        settings = {
            "user_compute_stream": str(int(memory.stream)),
            "use_tf32": "0",  # fp32 must give PyTorch's tokens
            "cudnn_conv_algo_search": "HEURISTIC",  # timing every algorithm would delay each new lane
            "arena_extend_strategy": "kSameAsRequested",
        }
        content = self.bundle.read(graph_file(self.precision, graph))
        session = _checked(
            lambda: ort.InferenceSession(content, options, [(PROVIDER, settings)], enable_fallback=False)
        )
        if PROVIDER not in session.get_providers():  # it has fallen back to the CPU
            raise failure("ONNX Runtime cannot load its CUDA provider", self._missing, _remedy())
        return CudaEngine(session, memory)
