"""ONNX Runtime's CUDA provider and TensorRT's runtime on the simulated driver. The CPU provider does the arithmetic."""

import re
import weakref
from functools import cache
from types import SimpleNamespace

import numpy as np

from runtime.backends.onnx_runtime import ort

RealSession = ort.InferenceSession


@cache
def cpu_session(graph):
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return RealSession(graph, options, ["CPUExecutionProvider"])


class Faults:
    """What goes wrong with one library."""

    error = None  # the message with which every run fails
    tamper = None  # changes a run's outputs, given them by name
    waits = False  # a run waits for its stream, so it cannot be captured
    forgets = False  # a capture records nothing
    forgets_batches = False  # the same, but only for more than one image
    runs = 0


def enqueue(driver, faults, owner, stream, graph, tensors):
    """`tensors` holds (address, shape, dtype) by name. An output may leave out its shape."""
    session, alive = cpu_session(graph), weakref.ref(owner)
    inputs, outputs = ([one.name for one in side] for side in (session.get_inputs(), session.get_outputs()))
    faults.runs += 1

    def work():
        assert alive() is not None or not replayed, "a graph outlived its engine"
        results = session.run(outputs, {name: driver.view(*tensors[name]) for name in inputs})
        results = dict(zip(outputs, results, strict=True))
        if faults.tamper:
            faults.tamper(results)
        for name, values in results.items():
            address, shape, dtype = tensors[name]
            assert (shape, dtype) in ((values.shape, values.dtype), (None, None))
            driver.view(address, values.shape, values.dtype)[:] = values

    replayed = driver.capturing(stream)
    if replayed and faults.waits:
        driver.streams[stream].spoiled = True
        return False
    forgets = faults.forgets or (faults.forgets_batches and tensors["score"][1][0] > 1)
    if not (replayed and forgets):
        driver.enqueue(stream, work)
    return True


class Binding:
    def __init__(self):
        self.tensors = {}

    def bind_input(self, name, device_type, device_id, element_type, shape, buffer_ptr):
        assert (device_type, device_id) == ("cuda", 0)
        self.tensors[name] = buffer_ptr, shape, element_type

    bind_output = bind_input


class CudaSession:
    def __init__(self, driver, faults, graph, settings):
        driver.wait_for_all()
        self.driver, self.faults, self.graph, self.runs = driver, faults, graph, 0
        self.stream, self.io_binding = int(settings["user_compute_stream"]), Binding
        self.get_inputs, self.get_outputs = cpu_session(graph).get_inputs, cpu_session(graph).get_outputs

    def get_providers(self):
        return ["CUDAExecutionProvider", "CPUExecutionProvider"]

    def run_with_iobinding(self, binding, options):
        assert options.get_run_config_entry("disable_synchronize_execution_providers") == "1"
        assert self.runs >= 2 or not self.driver.capturing(self.stream), "captured before it was warm"
        self.runs += 1
        if self.faults.error:
            raise RuntimeError(self.faults.error)
        if not enqueue(self.driver, self.faults, self, self.stream, self.graph, binding.tensors):
            raise RuntimeError("CUDA failure 900: operation not permitted when stream is capturing")


def simulate_provider(patch, driver):
    faults = Faults()

    def session(graph, options, providers, **more):
        if isinstance(providers[0], str):
            return RealSession(graph, options, providers, **more)
        return CudaSession(driver, faults, graph, providers[0][1])

    patch.setattr(ort, "InferenceSession", session)
    patch.setattr(ort, "preload_dlls", lambda: None)
    patch.setattr(ort, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"])
    return faults


class Like:
    """Lets through only what a class of the real bindings has, with arguments that one of its signatures takes."""

    def __init__(self, real, stand_in):
        self.__dict__.update(real=real, stand_in=stand_in)

    def __setattr__(self, name, value):
        assert _takes(getattr(self.real, name).fset, [value]), f"{self.real.__name__}.{name} = {value!r}"
        setattr(self.stand_in, name, value)

    def __getattr__(self, name):
        real, member = getattr(self.real, name), getattr(self.stand_in, name)
        if isinstance(real, property):
            return member

        def method(*arguments):
            assert _takes(real, arguments), f"{self.real.__name__}.{name}{arguments!r}"
            return member(*arguments)

        return method


def _takes(function, arguments):
    """The bindings state each overload's types in the docstring."""
    aliases = {"int": "(SupportsInt|int)", "bytes": "[Bb]uffer"}
    kinds = [(one.real if isinstance(one, Like) else type(one)).__name__ for one in arguments]
    wanted = "".join(rf", \w+: [\w.:]*\b{aliases.get(kind, kind)}\b[^,()]*" for kind in kinds)
    return re.search(rf"\(\w+: [\w.]+{wanted}\) ->", function.__doc__) is not None


class Context:
    def __init__(self, engine):
        self.engine, self.driver = engine, engine.driver
        self.shapes, self.addresses, self.batches = {}, {}, engine.target.profiles[0]
        self.warm = self.captured = self.memory = None

    def _change(self):
        assert not self.captured, "a context changed after it was captured"
        return True

    def set_optimization_profile_async(self, index, stream):
        self.batches, self.shapes = self.engine.target.profiles[index], {}
        return self._change()

    def set_input_shape(self, name, shape):
        self.shapes[name], self.warm = shape, False
        return self._change() and self.batches[0] <= shape[0] <= self.batches[2]

    def update_device_memory_size_for_shapes(self):
        assert set(self.shapes) == set(self.engine.inputs)
        return 1024 * self.shapes["score"][0]

    def set_device_memory(self, address, size):
        self.memory = self._change() and (address, (size,))

    def set_tensor_address(self, name, address):
        self.addresses[name] = address
        return self._change() and address % 256 == 0

    def execute_async_v3(self, stream):
        engine = self.engine
        self.driver.need_context()
        assert self.driver.view(*self.memory).size >= self.update_device_memory_size_for_shapes()
        if self.driver.capturing(stream):
            assert self.warm, "the first run after a change of shapes was captured"
            self.captured = True
        self.warm = True
        if engine.faults.error:
            engine.logger.log(engine.trt.ILogger.Severity.ERROR, engine.faults.error)
            return False
        tensors = {n: (self.addresses[n], self.shapes.get(n), engine.inputs.get(n)) for n in engine.names}
        return enqueue(self.driver, engine.faults, self, stream, engine.graph, tensors)


class Engine:
    def __init__(self, trt, logger, driver, faults, graph, target):
        self.trt, self.logger, self.driver, self.faults = trt, logger, driver, faults
        self.graph, self.target, session = graph, target, cpu_session(graph)
        self.inputs = {
            one.name: np.dtype("float32" if one.type == "tensor(float)" else one.type[len("tensor(") : -1])
            for one in session.get_inputs()
        }
        self.names = [*self.inputs, *(one.name for one in session.get_outputs())]
        self.num_io_tensors, self.get_tensor_name = len(self.names), self.names.__getitem__

    def get_tensor_mode(self, name):
        return self.trt.TensorIOMode.INPUT if name in self.inputs else self.trt.TensorIOMode.OUTPUT

    def create_runtime_config(self):
        config = SimpleNamespace(
            set_execution_context_allocation_strategy=lambda strategy: None,
            create_runtime_cache=lambda: Like(self.trt.IRuntimeCache, None),
            set_runtime_cache=lambda kernels: True,
        )
        return Like(self.trt.IRuntimeConfig, config)

    def create_execution_context(self, settings):
        self.driver.wait_for_all()
        return Like(self.trt.IExecutionContext, Context(self))


def simulate_runtime(patch, driver, trt, sources):
    """`sources` tells the graph and the target of each engine that the real builder has made."""
    faults, real = Faults(), trt.Runtime

    def runtime(logger):
        def load(plan):
            driver.need_context()
            if plan in sources:
                return Like(trt.ICudaEngine, Engine(trt, logger, driver, faults, *sources[plan]))
            return None

        return Like(real, SimpleNamespace(deserialize_cuda_engine=load))

    patch.setattr(trt, "Runtime", runtime)
    return faults
