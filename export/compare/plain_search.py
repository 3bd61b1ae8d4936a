"""The peers that run a plain export, on ONNX Runtime or OpenVINO, and search in NumPy."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from export.compare.contenders import Entry, Setting
from export.compare.loading import read_ahead
from runtime.beams import Trace, first_scores, settled
from runtime.bundle import Bundle
from runtime.manifest import ENCODER, DecoderGraph
from runtime.result import Caption

Run = Callable[[Mapping[str, np.ndarray]], Mapping[str, np.ndarray]]


def _onnx_runtime(file: Path, entry: Entry, setting: Setting, batch: int) -> Run:
    from runtime.backends.onnx_runtime import ort, session_options

    options = session_options(batch=batch, beam=setting.beam)
    options.intra_op_num_threads = setting.threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # twice as fast as its default here
    provider = "CUDAExecutionProvider" if entry.device == "cuda" else "CPUExecutionProvider"
    if entry.device == "cuda":
        ort.preload_dlls()
    session = ort.InferenceSession(file, options, [provider])
    if session.get_providers()[0] != provider:
        raise RuntimeError(f"ONNX Runtime could not use its {provider}")
    names = [output.name for output in session.get_outputs()]
    inputs = [tensor.name for tensor in session.get_inputs()]
    return lambda feed: dict(
        zip(names, session.run(names, {name: feed[name] for name in inputs}), strict=True)
    )


def _openvino(file: Path, entry: Entry, setting: Setting, batch: int) -> Run:
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]  # importing its converter sends telemetry
    import openvino

    core = openvino.Core()
    model = core.read_model(file)
    shapes = {}
    for port in model.inputs:  # fixed shapes are much faster than its dynamic ones
        sizes = [size.get_length() if size.is_static else setting.beam for size in port.partial_shape]
        shapes[port.any_name] = [batch, *sizes[1:]]
    model.reshape(shapes)
    compiled = core.compile_model(
        model, "CPU", {"INFERENCE_NUM_THREADS": setting.threads, "PERFORMANCE_HINT": "LATENCY"}
    )
    request, names = compiled.create_infer_request(), [port.names for port in compiled.outputs]

    def run(feed: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        results = request.infer(
            {name: feed[name] for name in shapes}, share_inputs=True, share_outputs=True
        ).to_tuple()
        return {name: result for aliases, result in zip(names, results, strict=True) for name in aliases}

    return run


class PlainPeer:
    def __init__(self, entry: Entry, setting: Setting) -> None:
        self.entry, self.setting, self.bundle = entry, setting, Bundle.open(setting.bundle)
        self.search, self.phrasing = self.bundle.search(setting.beam), self.bundle.phrasing()
        self.loaded: dict[int, dict[str, Run]] = {}

    def one(self, pixels: np.ndarray) -> Caption:
        return self._caption(pixels[None])[0]

    def many(self, pixels: Iterable[np.ndarray], batch: int) -> Iterator[Caption]:
        images = iter(pixels)
        while chunk := list(islice(images, batch)):
            yield from self._caption(np.stack(chunk + chunk[-1:] * (batch - len(chunk))))[: len(chunk)]

    def files(self, paths: Sequence[Path], batch: int) -> Iterator[Caption]:
        return self.many(read_ahead(paths, self.bundle.size, self.setting.threads, 2 * batch), batch)

    def _caption(self, pixels: np.ndarray) -> list[Caption]:
        batch = len(pixels)
        if batch not in self.loaded:
            load = _openvino if self.entry.name == "openvino" else _onnx_runtime
            files = {graph: self.setting.plain / f"{graph}.onnx" for graph in self.bundle.graphs}
            self.loaded[batch] = {
                graph: load(file, self.entry, self.setting, batch) for graph, file in files.items()
            }
        graphs, score = self.loaded[batch], first_scores(batch, self.search.beam)
        started = graphs[ENCODER]({"pixels": pixels, "score": score})
        traces = [self._search(graphs[one.graph], one, started, score) for one in self.bundle.decoders]
        return self.phrasing.captions(zip(*traces, strict=True), started["prior"][:, 0].tolist())

    def _search(
        self, step: Run, decoder: DecoderGraph, started: Mapping[str, np.ndarray], score: np.ndarray
    ) -> list[Trace]:
        feed = {name: started[f"{decoder.graph}_{name}"] for name in (*decoder.state, *decoder.memory)}
        (batch, beam), tokens, parents = score.shape, [], []
        token, rows = np.full(score.shape, self.phrasing.vocabulary.start), np.arange(batch)[:, None]
        for _ in range(self.search.max_steps):
            result = step({"token": token, "score": score, **feed})
            offers = (result["words"] + score[..., None]).reshape(batch, -1)
            choice, score = np.empty_like(token), np.empty_like(score)
            # At these widths, repeated argmax is several times faster than argpartition.
            for slot in range(beam):
                choice[:, slot] = best = offers.argmax(1)
                score[:, slot] = offers[rows[:, 0], best]
                offers[rows[:, 0], best] = -np.inf
            parent, token = np.divmod(choice, result["words"].shape[2])
            feed |= {name: result[f"next_{name}"][rows, parent] for name in decoder.state}
            tokens.append(token)
            parents.append(parent)
            if all(settled(token, self.search.length_penalty)):
                break
        found = zip(np.stack(tokens, 1).tolist(), np.stack(parents, 1).tolist(), score.tolist(), strict=True)
        return [Trace(*row, decoder.reversed) for row in found]
