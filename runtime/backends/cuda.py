"""ONNX Runtime's CUDA provider. Each lane has sessions of its own, with fixed shapes, on the lane's stream."""

import io
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout
from functools import partial
from typing import Any

from runtime.backends.cuda_device import EXCLUSIVE, Gpu, failure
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
# PyPI's wheel has kernels for compute capabilities 7.5 to 9.0 and 12.0 alone. These errors mean another GPU.
NO_CODE = ("no kernel image is available", "ARCH_MISMATCH")
OLDEST_FOR_CUDA_13 = (7, 5)  # its libraries fail on older GPUs, in several ways


def _checked(gpu: Gpu, function: Callable[[], Any]) -> Any:
    try:
        return function()
    except Exception as error:  # ONNX Runtime's exceptions have no common base
        raise failure("ONNX Runtime failed on the GPU", str(error), _remedy(gpu, str(error))) from error


def _remedy(gpu: Gpu, detail: str) -> str:
    cuda = getattr(ort, "cuda_version", "")
    too_old = gpu.capability < OLDEST_FOR_CUDA_13 and cuda.startswith("13")
    if too_old or any(sign in detail for sign in NO_CODE):
        major, minor = gpu.capability
        return (
            f"this build of ONNX Runtime has no code for the {gpu.name} (compute capability {major}.{minor}), "
            f"and reinstalling will not help; use --backend {'cpu' if too_old else 'tensorrt or cpu'}"
        )
    return (
        f"it needs cuDNN 9, and the libraries and a driver for CUDA {cuda}: "
        'in edgecap\'s folder, run pip install ".[cuda]", or use --backend cpu'
    )


class CudaEngine:
    def __init__(self, session: ort.InferenceSession, memory: CudaMemory) -> None:
        run = ort.RunOptions()
        run.add_run_config_entry("disable_synchronize_execution_providers", "1")
        self._engine, self._memory, self._warm = SessionEngine(session, "cuda", run), memory, False
        self._checked = partial(_checked, memory.device.gpu)

    def bind(self, tensors: Mapping[str, Buffer]) -> Call:
        if not self._warm:
            with EXCLUSIVE:
                rehearsal = self._engine.bind(self._memory.scratch(tensors))
                for _ in range(WARM_UP_RUNS):
                    self._checked(rehearsal)
                self._memory.download()
            self._warm = True
        return partial(self._checked, self._engine.bind(tensors))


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
        half = str(int(self.precision == "fp16"))
        settings = {
            "user_compute_stream": str(int(memory.stream)),
            # Off, it bars cuDNN from tensor cores in any precision; but fp32 must give PyTorch's tokens.
            "use_tf32": half,
            "prefer_nhwc": half,  # the layout that tensor cores read, and that the pixels have
            "fuse_conv_bias": half,
            "cudnn_conv_algo_search": "HEURISTIC",  # timing every algorithm would delay each new lane
            "arena_extend_strategy": "kSameAsRequested",
        }
        content = self.bundle.read(graph_file(self.precision, graph))
        gpu = self.device.gpu
        session = _checked(
            gpu, lambda: ort.InferenceSession(content, options, [(PROVIDER, settings)], enable_fallback=False)
        )
        if PROVIDER not in session.get_providers():  # it has fallen back to the CPU
            raise failure(
                "ONNX Runtime cannot load its CUDA provider", self._missing, _remedy(gpu, self._missing)
            )
        return CudaEngine(session, memory)
