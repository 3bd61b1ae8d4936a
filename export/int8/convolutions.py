"""Calibrated 8-bit convolutions."""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, TensorProto

from export.activations import Feed, best_ranges, channel_means, likeness
from export.graph import MICROSOFT, Graph, attribute, attributes
from export.int8.channels import even_convolutions
from export.int8.levels import Quantised, balanced, levels, symmetric
from export.int8.stem import pixels_as_levels, widen_stem

MOVES = ("MaxPool", "Transpose", "Reshape")  # they change no value, so they work on levels as they are
JOINS = ("Add", "Concat")  # ONNX Runtime has each in 8 bits
FAITHFUL = 0.95  # the least cosine between the last convolution's output and its fp32 twin


def quantise_convolutions(exact: Graph, feeds: Sequence[Feed], most: int = 4) -> Graph:
    """Quantise the first `most` quarters of them, or else fewer: whichever first stays faithful.

    Late layers are the likeliest to have a few huge activations that swamp the rest.
    """
    if sum(map(exact.convolves, exact.nodes)) < 2:
        return exact  # a transformer's patches would be most of its error, for under 1% of its time
    source = exact.copy()
    even_convolutions(source, feeds[:64])
    _pools_to_convolutions(source)
    pixels = pixels_as_levels(source)
    widen_stem(source)
    total = sum(map(source.convolves, source.nodes))
    whole = _Convolutions(source.copy(), total, pixels)
    ranges, planned = best_ranges(source, sorted(whole.needed), feeds), list(whole.plan.values())
    # The last map, not a squeeze-and-excite gate.
    last = next((name for name in planned[::-1] if exact.shapes.get(name, [])[2:] != [1, 1]), planned[-1])
    means = channel_means(
        source, {node.input[0] for node in source.nodes if node.op_type == "Conv"}, feeds[:64]
    )
    for quarters in range(most, 0, -1):
        graph = source.copy()
        _Convolutions(graph, total * quarters // 4, pixels).quantise(ranges, means)
        if likeness(graph, exact, last, feeds[:16]) >= FAITHFUL:
            break
    else:
        graph = exact.copy()
    for node in [node for node in graph.nodes if node.op_type == "Conv" and node.input[1] in graph.constants]:
        stored = graph.constants.pop(node.input[1]).astype(np.float16)  # widened again at load
        graph.nodes.insert(0, graph.node("Cast", stored, output=node.input[1], to=TensorProto.FLOAT))
    return graph


def _pools_to_convolutions(graph: Graph) -> None:
    """In 8 bits, a depthwise convolution averages many times as fast as a pool."""
    for pool in [node for node in graph.nodes if node.op_type == "AveragePool"]:
        shape, window = graph.shapes.get(pool.input[0]), attribute(pool, "kernel_shape")
        if shape and attribute(pool, "count_include_pad") and not attribute(pool, "ceil_mode"):
            weight = np.full((shape[1], 1, *window), 1 / np.prod(window), np.float32)
            layout = {name: attribute(pool, name) for name in ("pads", "strides")}
            graph.replace(
                pool,
                graph.node("Conv", pool.input[0], weight, output=pool.output[0], group=shape[1], **layout),
            )


class _Convolutions:
    """Keeps tensors in 8 bits from one convolution to the next, across sums, concatenation, pooling and rectifiers."""

    def __init__(self, graph: Graph, count: int, quantised: dict[str, Quantised]) -> None:
        """Plan for the first `count` convolutions. The tensors in `quantised` are in 8 bits already."""
        self.graph = graph
        self.nodes: list[NodeProto] = []
        self.plan: dict[int, str] = {}  # for each node to quantise, the tensor that it will give
        self.absorbed: set[int] = set()
        given = set(quantised)
        self.needed: set[str] = set()  # the tensors whose ranges the plan needs
        for node in graph.nodes:
            convolves = graph.convolves(node)
            count -= convolves
            if count < 0:
                break
            moves = node.op_type in MOVES and node.input[0] in given
            if convolves or moves or (node.op_type in JOINS and given.issuperset(node.input)):
                output = node.output[0]
                if not moves and (rectifier := self._rectifier(output)):
                    self.absorbed.add(id(rectifier))
                    output = rectifier.output[0]
                self.plan[id(node)] = output
                given.add(output)
                self.needed.update([node.input[0], output])
        self.ranges: dict[str, tuple[float, float]] = {}
        self.quantised = dict(quantised)

    def _rectifier(self, name: str) -> NodeProto | None:
        """One that saturating at the ends of the output's range does for free."""
        node = self.graph.only_reader(name, "Relu", "Clip")
        return (
            node
            if node and (node.op_type == "Relu" or self.graph.constants.get(node.input[1]) == 0)
            else None
        )

    def quantise(self, ranges: dict[str, tuple[float, float]], means: dict[str, np.ndarray]) -> None:
        graph, self.ranges = self.graph, ranges
        for node in graph.nodes:
            if id(node) in self.absorbed:
                continue
            if (output := self.plan.get(id(node))) is None:
                self.nodes.append(node)
                continue
            values, result = self._input(node.input[0]), levels(graph.name(), self.ranges[output])
            if node.op_type == "Conv":
                kind, operands = "QLinearConv", self._convolution(node, values, result, means[node.input[0]])
            elif node.op_type in JOINS:
                kind, read = (
                    f"QLinear{node.op_type}",
                    [part for name in node.input for part in self._input(name)],
                )
                operands = [*result[1:], *read] if node.op_type == "Concat" else [*read, *result[1:]]
            else:
                kind, operands, result = (
                    node.op_type,
                    [values.name, *node.input[1:]],
                    values._replace(name=result.name),
                )
            domain = MICROSOFT if node.op_type in JOINS else None
            self.nodes.append(
                graph.node(kind, *operands, output=result.name, domain=domain, **attributes(node))
            )
            # This is pruned if nothing reads it.
            self.nodes.append(graph.node("DequantizeLinear", *result, output=output))
            self.quantised[output] = result
        graph.nodes = self.nodes

    def _input(self, name: str) -> Quantised:
        if name not in self.quantised:
            self.quantised[name] = made = levels(self.graph.name(), self.ranges[name])
            self.nodes.append(self.graph.node("QuantizeLinear", name, *made[1:], output=made.name))
        return self.quantised[name]

    def _convolution(self, node: NodeProto, values: Quantised, result: Quantised, mean: np.ndarray) -> list:
        weight = self.graph.constants[node.input[1]]
        bias = (
            self.graph.constants[node.input[2]] if len(node.input) > 2 else np.zeros(len(weight), np.float32)
        )
        # A dead channel has next to no weights; its scale must still let the bias fit in 32 bits.
        floor = np.maximum(np.abs(bias) / values.scale / 2**30, 1e-12).reshape(-1, *[1] * (weight.ndim - 1))
        _, scales = symmetric(weight, tuple(range(1, weight.ndim)), floor)
        packed = balanced((weight / scales).reshape(*weight.shape[:2], -1)).reshape(weight.shape)
        # Rounded weights shift each output by their error times the mean input; the bias takes that back.
        error = (packed * scales - weight).reshape(*weight.shape[:2], -1).sum(2)  # [outputs, group inputs]
        seen = mean.reshape(-1, weight.shape[1])  # [groups, inputs of a group]
        bias = bias - (error * seen.repeat(len(weight) // len(seen), 0)).sum(1)
        integer_bias = np.rint(bias / (values.scale * scales.ravel())).astype(np.int32)
        return [*values, packed, scales.ravel(), np.zeros(len(weight), np.int8), *result[1:], integer_bias]
