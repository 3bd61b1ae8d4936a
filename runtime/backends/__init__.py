"""Choosing a backend and a precision."""

import importlib
import logging

from runtime.backends import nvidia
from runtime.backends.interface import Backend
from runtime.bundle import Bundle
from runtime.cores import usable_cores
from runtime.errors import BackendError, EdgecapError
from runtime.options import BACKENDS, PRECISIONS

log = logging.getLogger("edgecap")
_CLASSES = {"tensorrt": "TensorRtBackend", "cuda": "CudaBackend", "cpu": "CpuBackend"}


def precisions_for(bundle: Bundle, backend: str) -> list[str]:
    """The bundle's precisions that suit a backend, the one that `auto` takes first."""
    suited = [name for name in ("int8" if backend == "cpu" else "fp16", "fp32") if name in bundle.precisions]
    return sorted(suited, key=lambda name: not bundle.precisions[name].default)


def open_backend(bundle: Bundle, name: str, precision: str, beam: int, threads: int | None = None) -> Backend:
    """Open exactly this backend, or raise `BackendError`. It has not been held to the probes yet."""
    if name not in BACKENDS or precision not in ("auto", *PRECISIONS):
        raise EdgecapError(
            f"choose a backend of {', '.join(BACKENDS)} and a precision of {', '.join(PRECISIONS)}"
        )
    if precision == "int8" and name != "cpu":
        raise BackendError(f"int8 is for the CPU; use fp16 or fp32 with {name}")
    if precision == "auto":
        precision = next(iter(precisions_for(bundle, name)), "fp32")
    if precision not in bundle.precisions:
        raise BackendError(
            f"{bundle.path} has {' and '.join(bundle.precisions)} but no {precision}; "
            f"run: edgecap export --model {bundle.name}"
        )
    if name != "cpu" and (reason := nvidia.why_no_gpu()):
        raise BackendError(f"{reason}, or use --backend cpu")
    kind = getattr(importlib.import_module(f"runtime.backends.{name}"), _CLASSES[name])
    return kind(bundle, precision, beam, threads or usable_cores())


def choose_backend(
    bundle: Bundle, name: str, precision: str, beam: int, threads: int | None = None
) -> Backend:
    """A backend that is known to work. `auto` takes the first that does, and says why any before it did not."""

    def proven(candidate: str) -> Backend:
        backend = open_backend(bundle, candidate, precision, beam, threads)
        backend.prove()
        log.info("Backend: %s, %s", backend.name, backend.precision)
        return backend

    if name != "auto":
        return proven(name)
    if precision != "int8" and not nvidia.why_no_gpu():
        for candidate in BACKENDS[:-1]:
            try:
                return proven(candidate)
            except BackendError as error:
                # As text, because a record that held the error would hold its GPU memory.
                log.warning("Not using %s: %s", candidate, str(error))
    return proven("cpu")
