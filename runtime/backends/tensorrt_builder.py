"""From an ONNX graph to a serialised engine, with TensorRT 10.3 or newer, or with TensorRT-RTX."""

import importlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

from runtime.backends.cuda_device import Gpu, failure
from runtime.errors import BackendError

Result = TypeVar("Result")
MODULES = ("tensorrt", "tensorrt_rtx", "tensorrt_rtx_bindings")
OLDEST = (10, 3)
_INSTALL = 'in edgecap\'s folder, run: pip install ".[tensorrt]"'


class Library:
    """TensorRT's module. Most calls fail by returning False or None, and give the reason to a logger."""

    def __init__(self, trt: Any) -> None:
        self.trt, self.rtx = trt, "rtx" in trt.__name__
        self.version = f"TensorRT{'-RTX' * self.rtx} {trt.__version__}"
        if not self.rtx and tuple(map(int, trt.__version__.split(".")[:2])) < OLDEST:
            raise BackendError(f"{self.version} is older than {OLDEST[0]}.{OLDEST[1]}; {_INSTALL}")
        errors = self._errors = deque[str](maxlen=3)

        class Logger(trt.ILogger):
            def log(self, severity: Any, message: str) -> None:
                if int(severity) <= int(trt.ILogger.Severity.ERROR):
                    errors.append(message)

        self.logger = Logger()

    def checked(self, result: Result | None, what: str) -> Result:
        detail = " ".join(self._errors)
        self._errors.clear()
        if result is None or result is False:
            raise failure(f"{self.version} could not {what}", detail, "use --backend cuda")
        return result

    @contextmanager
    def trying(self, what: str) -> Iterator[None]:
        """For the calls that fail by raising instead."""
        try:
            yield
        except (RuntimeError, ValueError) as error:
            self._errors.append(str(error))
            self.checked(None, what)

    def create(self, kind: str) -> Any:
        """A `Builder` or a `Runtime`. This is where a driver that is too old shows."""
        try:
            made = getattr(self.trt, kind)(self.logger)
        except TypeError:  # how the bindings report a null object
            made = None
        return self.checked(made, "start")


_library_of = cache(Library)  # one for the process, as TensorRT keeps the first logger that it is given


def library() -> Library:
    for name in MODULES:
        try:
            return _library_of(importlib.import_module(name))
        except (ImportError, OSError) as error:
            if not isinstance(error, ModuleNotFoundError) or error.name != name:
                raise BackendError(f"{name} cannot be loaded ({error}); {_INSTALL}") from error
    raise BackendError(f"TensorRT is not installed; {_INSTALL}")


@dataclass(frozen=True)
class Target:
    """What an engine is built for, besides its graph."""

    gpu: Gpu
    beam: int

    @property
    def profiles(self) -> tuple[tuple[int, int, int], ...]:
        """The least, usual and largest batch of each profile. One image has kernels of its own."""
        return (1, 1, 1), (2, self.gpu.batch, self.gpu.largest_batch)

    def profile(self, capacity: int) -> int:
        return next(index for index, (*_, largest) in enumerate(self.profiles) if capacity <= largest)


def build(graph: bytes, target: Target, timings: bytes = b"") -> tuple[bytes, bytes]:
    """The engine, and the timing cache with this build's measurements added. Precision is the graph's own."""
    with library().trying("build an engine"):
        return _build(graph, target, timings)


def _build(graph: bytes, target: Target, timings: bytes) -> tuple[bytes, bytes]:
    lib = library()
    trt, checked = lib.trt, lib.checked
    builder = lib.create("Builder")
    flags = 1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = checked(builder.create_network(flags), "make a network")
    parser = trt.OnnxParser(network, lib.logger)  # it holds the weights until the build ends
    checked(parser.parse(graph), "read the graph")
    config = checked(builder.create_builder_config(), "make a configuration")
    config.clear_flag(trt.BuilderFlag.TF32)
    config.max_aux_streams = 0  # the lanes give the overlap, and a context stays small
    _add_profiles(builder, network, config, target)
    if lib.rtx:
        _aim(config, target.gpu)
        return bytes(checked(builder.build_serialized_network(network, config), "build an engine")), b""
    for content in (timings, b""):  # timings from another driver may be refused
        measured = config.create_timing_cache(content)
        if attached := measured is not None and config.set_timing_cache(measured, False):
            break
    checked(attached, "make a timing cache")
    plan = bytes(checked(builder.build_serialized_network(network, config), "build an engine"))
    return plan, bytes(checked(measured.serialize(), "save its timings"))


def _add_profiles(builder: Any, network: Any, config: Any, target: Target) -> None:
    """Every input starts with the batch. Its only other open dimension is the beam, which is fixed here."""
    checked = library().checked
    inputs = [network.get_input(index) for index in range(network.num_inputs)]
    for tensor in inputs:
        tensor.shape = (-1, *(target.beam if size < 0 else size for size in tuple(tensor.shape)[1:]))
    for batches in target.profiles:
        profile = checked(builder.create_optimization_profile(), "make a profile")
        for tensor in inputs:
            profile.set_shape(tensor.name, *((batch, *tuple(tensor.shape)[1:]) for batch in batches))
        checked(config.add_optimization_profile(profile) >= 0, "add a profile")


def _aim(config: Any, gpu: Gpu) -> None:
    """TensorRT-RTX times nothing: it builds for a family of GPUs, and compiles kernels when a context is made."""
    lib = library()
    family = getattr(lib.trt.ComputeCapability, "SM{}{}".format(*gpu.capability), None)
    if family is None:
        raise BackendError(
            f"{lib.version} does not support the {gpu.name}; for the full TensorRT, {_INSTALL}"
        )
    config.num_compute_capabilities = 1
    lib.checked(config.set_compute_capability(family, 0), f"build for the {gpu.name}")
    config.set_flag(lib.trt.BuilderFlag.REQUIRE_USER_ALLOCATION)  # or its runs cannot be captured
