"""The peers that run a plain export, on ONNX Runtime or OpenVINO, and search in NumPy."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from export.compare.contenders import Entry, Setting
from export.compare.peer import Peer
from runtime.beams import Trace, first_scores, settled
from runtime.bundle import Bundle
from runtime.manifest import ENCODER, DecoderGraph
from runtime.result import Caption

Run = Callable[[Mapping[str, np.ndarray]], Mapping[str, np.ndarray]]


def _onnx_runtime(file: Path, entry: Entry, setting: Setting, batch: int, alone: bool) -> Run:
    from runtime.backends.onnx_runtime import ort, session_options

    options = session_options(batch=batch, beam=setting.beam)
    options.intra_op_num_threads = setting.threads if alone else 1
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


def _openvino(file: Path, setting: Setting, batch: int, alone: bool) -> Run:
    from export.compare import open_vino

    return open_vino.load(file, batch, setting.beam, setting.threads, 1 if alone else setting.threads)


class PlainPeer(Peer):
    def __init__(self, entry: Entry, setting: Setting) -> None:
        self.bundle = Bundle.open(setting.bundle)
        super().__init__(entry, setting, self.bundle.size)
        self.search, self.postprocessor = self.bundle.search(setting.beam), self.bundle.postprocessor()
        self.loaded: dict[tuple[int, bool], dict[str, Run]] = {}

    def _engine(self, graph: str, batch: int, alone: bool) -> Run:
        assert self.setting.graphs
        file = self.setting.graphs / f"{graph}.{'xml' if self.entry.name == 'openvino-int8' else 'onnx'}"
        if self.entry.name == "onnx-plain":
            return _onnx_runtime(file, self.entry, self.setting, batch, alone)
        return _openvino(file, self.setting, batch, alone)

    def caption_pixels(self, pixels: np.ndarray, alone: bool) -> list[Caption]:
        batch = len(pixels)
        if (batch, alone) not in self.loaded:
            self.loaded[batch, alone] = {
                name: self._engine(name, batch, alone) for name in self.bundle.graphs
            }
        graphs, score = self.loaded[batch, alone], first_scores(batch, self.search.beam)
        started = graphs[ENCODER]({"pixels": pixels, "score": score})
        traces = [self._search(graphs[one.graph], one, started, score) for one in self.bundle.decoders]
        return self.postprocessor.captions(zip(*traces, strict=True), started["prior"][:, 0].tolist())

    def _search(
        self, step: Run, decoder: DecoderGraph, started: Mapping[str, np.ndarray], score: np.ndarray
    ) -> list[Trace]:
        feed = {name: started[f"{decoder.graph}_{name}"] for name in (*decoder.state, *decoder.memory)}
        (batch, beam), tokens, parents = score.shape, [], []
        token, rows = np.full(score.shape, self.postprocessor.vocabulary.start), np.arange(batch)[:, None]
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
