"""OpenVINO and its quantiser, NNCF, with their telemetry off."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from runtime.errors import EdgecapError

# Importing the converter sends telemetry. NNCF sends none if it cannot import the sender.
sys.modules["openvino.tools.ovc"] = sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

Feed = Mapping[str, np.ndarray]


def quantise(source: Path, target: Path, feeds: Sequence[Feed], step: bool, transformer: bool) -> None:
    """NNCF's post-training int8, with its defaults. In a step, only the products with weights are quantised."""
    import nncf

    nncf.disable_logging()
    model = openvino.Core().read_model(source)
    names = [port.any_name for port in model.inputs]
    # The masks and the LSTM's cell do not fit in 8 bits.
    floats = nncf.Scope(types=["Add", "Multiply"], validate=False) if step else None
    try:
        with redirect_stdout(sys.stderr):  # its progress bars
            quantised = nncf.quantize(
                model,
                nncf.Dataset([{name: feed[name] for name in names} for feed in feeds]),
                subset_size=len(feeds),
                model_type=nncf.ModelType.TRANSFORMER if transformer else None,
                ignored_scope=floats,
            )
    except Exception as error:  # whatever a peer's library raises is that peer's failure, not the table's
        raise EdgecapError(f"NNCF could not quantise {source.name}: {str(error).strip()[:300]}") from error
    openvino.save_model(quantised, target, compress_to_fp16=False)


def load(file: Path, batch: int, beam: int, threads: int, streams: int) -> Callable[[Feed], Feed]:
    core = openvino.Core()
    model, shapes = core.read_model(file), {}
    for port in model.inputs:  # fixed shapes are much faster than its dynamic ones
        sizes = [size.get_length() if size.is_static else beam for size in port.partial_shape]
        shapes[port.any_name] = [batch, *sizes[1:]]
    model.reshape(shapes)
    hint = "LATENCY" if streams == 1 else "THROUGHPUT"
    settings = {"PERFORMANCE_HINT": hint, "INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": streams}
    compiled = core.compile_model(model, "CPU", settings)
    names, own = [port.names for port in compiled.outputs], threading.local()

    def run(feed: Feed) -> Feed:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        results = own.request.infer(
            {name: feed[name] for name in shapes}, share_inputs=True, share_outputs=True
        )
        found = zip(names, results.to_tuple(), strict=True)
        return {name: result for aliases, result in found for name in aliases}

    return run
