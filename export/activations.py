"""The values that flow through a graph: what int8 must cover, and what fp16 must hold."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx

from export.graph import Graph
from runtime.backends.onnx_runtime import ort, session_options
from runtime.beams import first_scores
from runtime.manifest import ENCODER
from train.models.model import Model
from train.models.reference import ReferenceCaptioner

Feed = Mapping[str, np.ndarray]
SAMPLE = 1 << 18  # values kept per tensor


def record_feeds(
    model: Model, pixels: np.ndarray, steps: Mapping[str, Sequence[str]]
) -> dict[str, list[Feed]]:
    """Each graph's inputs, as they are while the reference captions these images. `steps` names each step's."""
    reference = ReferenceCaptioner(model)
    feeds: dict[str, list[Feed]] = {name: [] for name in (ENCODER, *steps)}
    feeds[ENCODER] = [{"pixels": image[None], "score": first_scores(1, 1)} for image in pixels]
    for name, step in zip(steps, reference.steps.values(), strict=True):

        def record(_: object, inputs: tuple, name: str = name) -> None:
            token, score, state, memory = inputs
            arrays = (tensor.contiguous().numpy() for tensor in (token, score, *state, *memory))
            feeds[name].append(dict(zip(steps[name], arrays, strict=True)))

        step.register_forward_pre_hook(record)
    for start in range(0, len(pixels), 16):
        reference.traces(reference.encode(pixels[start : start + 16]))
    return feeds


def observe(graph: Graph, names: Collection[str], feeds: Sequence[Feed]) -> Iterator[tuple[str, np.ndarray]]:
    model, given = graph.model(also=names), {value.name for value in graph.inputs}
    wanted, listed = [name for name in names if name not in given], {value.name for value in graph.outputs}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted if name not in listed)
    options = session_options()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    for feed in feeds:
        yield from ((name, feed[name]) for name in names if name in given)
        if wanted:
            yield from zip(wanted, session.run(wanted, feed), strict=True)


def mean_cosine(graph: Graph, other: Graph, name: str, feeds: Sequence[Feed]) -> float:
    """The mean cosine between a tensor in one graph and in the other."""
    ours, theirs = (
        np.stack([values.ravel() for _, values in observe(one, [name], feeds)]) for one in (graph, other)
    )
    sizes = np.linalg.norm(ours, axis=1) * np.linalg.norm(theirs, axis=1)
    return float(((ours * theirs).sum(1) / sizes.clip(min=1e-12)).mean())


def best_ranges(
    graph: Graph, names: Collection[str], feeds: Sequence[Feed]
) -> dict[str, tuple[float, float]]:
    """For each tensor, the range whose 256 levels give the least error: rare outliers are clipped."""
    random, samples = np.random.default_rng(0), defaultdict(list)
    for name, values in observe(graph, sorted(names), feeds):
        samples[name].append(values.ravel()[random.integers(0, values.size, SAMPLE // len(feeds))])
    return {name: _best_range(np.concatenate(parts)) for name, parts in samples.items()}


def _best_range(values: np.ndarray) -> tuple[float, float]:
    tails = np.array([0, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3])
    used = np.sort(values[values != 0])  # zero is always exact
    if not used.size:
        return 0.0, 1.0
    lows, highs = np.minimum(np.quantile(used, tails), 0), np.maximum(np.quantile(used, 1 - tails), 0)

    def error(low: float, high: float) -> float:
        below, above = used[: used.searchsorted(low)], used[used.searchsorted(high) :]
        clipped = np.square(below - low).sum() + np.square(above - high).sum()
        return clipped / used.size + ((high - low) / 255) ** 2 / 12

    return min(((float(low), float(high)) for low in lows for high in highs), key=lambda pair: error(*pair))
