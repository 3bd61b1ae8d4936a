"""TensorRT engines in the CUDA backend's memory and graphs."""

from collections.abc import Mapping
from typing import Any

from runtime.backends.cuda_device import EXCLUSIVE
from runtime.backends.cuda_memory import CudaMemory
from runtime.backends.gpu import GpuBackend
from runtime.backends.interface import ALIGNMENT, Buffer, Call, Engine
from runtime.backends.tensorrt_builder import Target, library
from runtime.backends.tensorrt_cache import EngineCache


class LoadedEngine:
    """One graph's weights on the GPU, which all lanes share."""

    def __init__(self, runtime: Any, engine: Any) -> None:
        lib, self.engine, self._runtime = library(), engine, runtime  # the runtime must outlive the engine
        self.tensors = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        self.inputs = [n for n in self.tensors if engine.get_tensor_mode(n) == lib.trt.TensorIOMode.INPUT]
        # Left to itself, each context would reserve activations for the largest batch.
        self._settings = strategy = lib.trt.ExecutionContextAllocationStrategy.USER_MANAGED
        if lib.rtx:
            config = self._settings = lib.checked(engine.create_runtime_config(), "configure the engine")
            config.set_execution_context_allocation_strategy(strategy)
            # A capture must record the final kernels, and they are compiled once for all contexts.
            eager = lib.trt.DynamicShapesKernelSpecializationStrategy.EAGER
            config.dynamic_shapes_kernel_specialization_strategy = eager
            self._kernels = lib.checked(config.create_runtime_cache(), "make a kernel cache")
            lib.checked(config.set_runtime_cache(self._kernels), "use a kernel cache")

    def context(self) -> Any:
        return library().checked(self.engine.create_execution_context(self._settings), "make a context")


class TensorRtEngine:
    """A context must not change once it is captured, so each binding has its own. They share activations."""

    def __init__(self, loaded: LoadedEngine, profile: int, memory: CudaMemory) -> None:
        self._contexts: dict[tuple[int, ...], Any] = {}
        self._loaded, self._profile, self._memory = loaded, profile, memory
        self._stream, self._checked = int(memory.stream), library().checked
        self._scratch: Mapping[str, Buffer] = {}

    def bind(self, tensors: Mapping[str, Buffer]) -> Call:
        key = tuple(tensors[name].address for name in self._loaded.tensors)
        if key not in self._contexts:
            with EXCLUSIVE, library().trying("set up the engine"):
                self._contexts[key] = self._context(tensors)
        return lambda: self._enqueue(self._contexts[key])

    def _context(self, tensors: Mapping[str, Buffer]) -> Any:
        self._memory.device.enter()
        context, checked = self._loaded.context(), self._checked
        checked(context.set_optimization_profile_async(self._profile, self._stream), "select a profile")
        for name in self._loaded.inputs:
            checked(context.set_input_shape(name, tensors[name].host.shape), f"set the shape of {name}")
        needed = context.update_device_memory_size_for_shapes()
        if not self._scratch:
            self._activations = self._memory.reserve(max(needed, ALIGNMENT), copied=False)
            self._scratch = self._memory.scratch(tensors)
        context.set_device_memory(self._activations.address, self._activations.span)
        # The first run after shapes are set does deferred work, which cannot be captured.
        self._point(context, self._scratch)
        self._enqueue(context)
        self._memory.download()
        self._point(context, tensors)
        return context

    def _point(self, context: Any, tensors: Mapping[str, Buffer]) -> None:
        for name in self._loaded.tensors:
            self._checked(context.set_tensor_address(name, tensors[name].address), f"bind {name}")

    def _enqueue(self, context: Any) -> None:
        self._checked(context.execute_async_v3(self._stream), "run the engine")


class TensorRtBackend(GpuBackend):
    name = "tensorrt"

    def load(self) -> None:
        lib, self._target = library(), Target(self.device.gpu, self.beam)
        self.cache = EngineCache(self.bundle, self.precision, self._target)
        self.remedy = f"delete {self.cache.folder} to build it again, or use --backend cuda"
        with EXCLUSIVE, lib.trying("load the engine"):
            runtime = lib.create("Runtime")
            self._loaded = {
                graph: LoadedEngine(runtime, self.cache.engine(graph, runtime.deserialize_cuda_engine))
                for graph in self.bundle.graphs
            }

    def engine(self, graph: str, capacity: int, memory: CudaMemory) -> Engine:
        return TensorRtEngine(self._loaded[graph], self._target.profile(capacity), memory)
