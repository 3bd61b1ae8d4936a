"""Evening out a tensor's channels, which is exact, and lets one 8-bit scale serve them all.

In some networks, MobileNetV4 and DINOv2 among them, a few channels are a hundred times the size of the rest.
Each is divided by a factor where it is made, and multiplied again in the weights that read it.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from onnx import NodeProto

from export.activations import Feed, observe
from export.graph import Graph, attribute

SCALING = ("Relu", "MaxPool")  # a factor passes through them
MOVED = 0.7  # the share of a product's unevenness that moves from its input to its weights
# The largest channel over the median one, from which a sum is worth a node that rescales its input.
UNEVEN = 4.0


def even_products(
    graph: Graph, products: list[NodeProto], feeds: Sequence[Feed]
) -> dict[str, tuple[float, float]]:
    """Even out what these products read, as Xiao et al. 2023 ("SmoothQuant") do, and give its new ranges."""
    ranges = {}
    for name, (low, high) in _extremes(graph, {node.input[0] for node in products}, feeds, axis=-1).items():
        readers = [node for node in products if node.input[0] == name]
        weights = np.abs(np.hstack([graph.constants[node.input[1]] for node in readers])).max(1)
        peak, weights = _floored(np.maximum(-low, high)), _floored(weights)
        factor = peak**MOVED / weights ** (1 - MOVED)
        graph.replace(readers[0], division := graph.node("Mul", name, 1 / factor), readers[0])
        for node in readers:
            node.input[:] = (
                division.output[0],
                graph.constant(graph.constants[node.input[1]] * factor[:, None]),
            )
        ranges[division.output[0]] = float((low / factor).min()), float((high / factor).max())
    return ranges


def even_convolutions(graph: Graph, feeds: Sequence[Feed]) -> None:
    """Between convolutions, where the factor goes into the weights on both sides."""
    nodes = _Network(graph)
    extremes = _extremes(graph, {nodes.end(node) for node in nodes.makers}, feeds, axis=1)
    factors: dict[str, np.ndarray] = {}  # what each tensor's channels are now divided by

    for node in nodes.makers:
        peak = np.abs(extremes[nodes.end(node)]).max(0)
        factor = _evening(peak, nodes.weight_sizes(nodes.end(node))) if nodes.is_free(node) else None
        if node.op_type == "Conv":
            _scale_inputs(graph, node, factors.get(node.input[0]))
            if nodes.is_branch(node.output[0]):
                continue  # its sum chooses the factor
        wanted = np.ones_like(peak) if factor is None else factor
        if node.op_type == "Conv":
            _scale_outputs(graph, node, wanted)
        else:
            skips = [name for name in node.input if not nodes.is_branch(name)]
            if factor is not None and skips and _is_even(peak / (inherited := factors.get(skips[0], 1))):
                wanted = np.ones_like(peak) * inherited
            for index, name in enumerate(node.input):
                if name not in skips:
                    _scale_outputs(graph, nodes.made_by[name], wanted)
                elif ((ratio := factors.get(name, 1) / wanted) != 1).any():
                    rescale = graph.node("Conv", name, ratio.reshape(-1, 1, 1, 1), group=len(ratio))
                    graph.replace(node, rescale, node)
                    node.input[index] = rescale.output[0]
        factors |= dict.fromkeys(nodes.chain(node), wanted)


class _Network:
    """The convolutions, and the sums that join them, as they are before any change."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.makers = graph, list[NodeProto]()
        self.made_by = {node.output[0]: node for node in graph.nodes}
        self.readers = defaultdict(list)
        for node in graph.nodes:
            for name in node.input:
                self.readers[name].append(node)
        planes: set[str] = set()
        for node in graph.nodes:
            same_shapes = len({str(graph.shapes.get(name)) for name in node.input}) == 1
            if graph.convolves(node) or (
                node.op_type == "Add" and planes.issuperset(node.input) and same_shapes
            ):
                self.makers.append(node)
                planes.update(self.chain(node))
        self._makers, self._outputs = set(map(id, self.makers)), {value.name for value in graph.outputs}

    def chain(self, node: NodeProto) -> list[str]:
        """A node's output, and what rectifiers and pooling then make of it."""
        names = [node.output[0]]
        while len(readers := self.readers[names[-1]]) == 1 and readers[0].op_type in SCALING:
            names.append(readers[0].output[0])
        return names

    def end(self, node: NodeProto) -> str:
        return self.chain(node)[-1]

    def is_free(self, node: NodeProto) -> bool:
        """Whether all that read its result can take a factor back."""
        readers = self.readers[self.end(node)]
        return self._outputs.isdisjoint(self.chain(node)) and self._makers.issuperset(map(id, readers))

    def is_branch(self, name: str) -> bool:
        """Whether a convolution makes this for one sum alone."""
        maker = self.made_by[name]
        return (
            maker.op_type == "Conv"
            and self.is_free(maker)
            and [n.op_type for n in self.readers[name]] == ["Add"]
        )

    def weight_sizes(self, name: str) -> np.ndarray | None:
        """For each channel, its largest weight in the dense convolutions that read it, relative to their others."""
        sizes = []
        for node in self.readers[name]:
            if node.op_type == "Conv" and attribute(node, "group", 1) == 1:
                weight = np.abs(self.graph.constants[node.input[1]]).max((2, 3))
                sizes.append((weight / weight.max(1, keepdims=True).clip(min=1e-12)).max(0))
        return np.max(sizes, 0) if sizes else None


def _extremes(
    graph: Graph, names: set[str], feeds: Sequence[Feed], axis: int
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each channel's least and greatest value, zero included."""
    found: dict[str, tuple[np.ndarray, np.ndarray]] = {}
    for name, values in observe(graph, sorted(names), feeds if names else []):
        others, (low, high) = tuple(np.delete(range(values.ndim), axis)), found.get(name, (0, 0))
        found[name] = np.minimum(low, values.min(others)), np.maximum(high, values.max(others))
    return found


def _floored(sizes: np.ndarray) -> np.ndarray:
    """Small channels count as middling ones: if the calibration images hardly woke one, others may."""
    return sizes.clip(min=max(np.median(sizes), 1e-2 * sizes.max(), 1e-12))


def _evening(peak: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """A dense reader's weights have one scale for all channels too, so the two share the unevenness."""
    size = _floored(peak if weights is None else np.sqrt(peak / weights.clip(min=1e-3)))
    return size / size.min()


def _is_even(peak: np.ndarray) -> bool:
    return bool(peak.max() <= UNEVEN * np.median(peak))


def _scale_inputs(graph: Graph, convolution: NodeProto, factor: np.ndarray | None) -> None:
    if factor is not None:
        weight = graph.constants[convolution.input[1]]
        by_group = factor.reshape(-1, weight.shape[1])
        by_output = by_group.repeat(len(weight) // len(by_group), 0)
        convolution.input[1] = graph.constant(weight * by_output[..., None, None])


def _scale_outputs(graph: Graph, convolution: NodeProto, factor: np.ndarray) -> None:
    for index, name in enumerate(convolution.input[1:], 1):
        convolution.input[index] = graph.constant((graph.constants[name].T / factor).T)
