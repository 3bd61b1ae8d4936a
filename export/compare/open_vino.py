"""OpenVINO and its quantiser, NNCF, with their telemetry off."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from runtime.backends.open_vino import compile_graph, openvino
from runtime.errors import EdgecapError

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
    compiled = compile_graph(file, batch, beam, threads, streams)
    inputs = [port.any_name for port in compiled.inputs]
    names, own = [port.names for port in compiled.outputs], threading.local()

    def run(feed: Feed) -> Feed:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        results = own.request.infer(
            {name: feed[name] for name in inputs}, share_inputs=True, share_outputs=True
        )
        found = zip(names, results.to_tuple(), strict=True)
        return {name: result for aliases, result in found for name in aliases}

    return run
