"""Calibrated 8-bit convolutions."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from onnx import NodeProto, TensorProto

from export.activations import Feed, best_ranges, mean_cosine
from export.graph import MICROSOFT, Graph, attribute, attributes
from export.int8.channels import even_convolutions
from export.int8.levels import Quantised, levels, symmetric
from export.int8.rounding import Inputs, convolution_inputs, rounded
from export.int8.stem import TO_PIXELS, TO_PLANES, pixels_as_levels, widen_stem

MOVES = ("MaxPool", "Transpose", "Reshape")  # they change no value, so they work on levels as they are
JOINS = ("Add", "Concat")  # ONNX Runtime has each in 8 bits
SMALL_MAP = 1 << 16  # values for one image; up to here, floats stay in the cache and cost no more than 8 bits
FAITHFUL = 0.95  # the least cosine between the last convolution's output and its fp32 twin


def quantise_convolutions(exact: Graph, feeds: Sequence[Feed]) -> Iterator[Graph]:
    """The graph with all of them in 8 bits, then with a quarter fewer each time, and last with none.

    Late layers are the likeliest to have a few huge activations that swamp the rest. Unfaithful graphs are left out.
    """
    if sum(map(exact.convolves, exact.nodes)) < 2:
        yield exact.copy()  # a transformer's patches would be most of its error, for under 1% of its time
        return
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
    inputs = convolution_inputs(source, feeds[:64])
    for count in sorted({total * quarters // 4 for quarters in range(1, 5)} - {0}, reverse=True):
        graph = source.copy()
        _Convolutions(graph, count, pixels).quantise(ranges, inputs)
        if mean_cosine(graph, exact, last, feeds[:16]) >= FAITHFUL:
            yield _stored_in_fp16(graph)
    yield _stored_in_fp16(exact.copy())


def _stored_in_fp16(graph: Graph) -> Graph:
    """The weights of the convolutions that stay in floats. They are widened again at load."""
    for node in [node for node in graph.nodes if node.op_type == "Conv" and node.input[1] in graph.constants]:
        stored = graph.constants.pop(node.input[1]).astype(np.float16)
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


def _only_scales(graph: Graph, node: NodeProto) -> bool:
    """Whether it is a convolution that multiplies each channel by a factor, as those that equalising adds do."""
    plain = node.op_type == "Conv" and len(node.input) == 2 and attributes(node).keys() == {"group"}
    return plain and np.shape(graph.constants.get(node.input[1], 0)) == (attribute(node, "group"), 1, 1, 1)


class _Convolutions:
    """Keeps tensors in 8 bits from one convolution to the next, across sums, concatenation, pooling and rectifiers.

    Sums of small maps stay in floats, so that rounding errors do not pile up along a residual stream.
    """

    def __init__(self, graph: Graph, count: int, quantised: dict[str, Quantised]) -> None:
        """Plan for the first `count` convolutions. The tensors in `quantised` are in 8 bits already."""
        self.graph = graph
        self.nodes: list[NodeProto] = []
        self.plan: dict[int, str] = {}  # for each node to quantise, the tensor that it will give
        self.absorbed: set[int] = set()
        self.to_floats: set[int] = set()  # the planned convolutions that give floats
        given = set(quantised)
        self.needed: set[str] = set()  # the tensors whose ranges the plan needs
        for node in graph.nodes:
            convolves = graph.convolves(node)
            count -= convolves
            if count < 0:
                break
            moves = node.op_type in MOVES and node.input[0] in given
            if convolves and node.input[0] not in given and _only_scales(graph, node):
                factors = graph.constants[node.input[1]].reshape(-1, 1, 1)
                node.CopyFrom(graph.node("Mul", node.input[0], factors, output=node.output[0]))
            elif convolves and self._may_give_floats(node):
                self.to_floats.add(id(node))
                self.plan[id(node)] = self._rectified(node)
                self.needed.add(node.input[0])
            elif convolves or moves or (node.op_type in JOINS and given.issuperset(node.input)):
                output = node.output[0]
                if not moves and (rectifier := self._rectifier(output)):
                    self.absorbed.add(id(rectifier))
                    output = rectifier.output[0]
                self.plan[id(node)] = output
                given.add(output)
                self.needed.update([node.input[0], output])
        self.ranges: dict[str, tuple[float, float]] = {}
        self.quantised = dict(quantised)

    def _may_give_floats(self, node: NodeProto) -> bool:
        """Whether it is pointwise, and makes a small map for a sum or for what is no convolution."""
        graph, shape = self.graph, self.graph.shapes.get(node.output[0], [])[1:]
        pointwise = graph.constants[node.input[1]].shape[2:] == (1, 1) and attribute(node, "group", 1) == 1
        dense = max(attribute(node, "strides", [1])) == 1 and not any(attribute(node, "pads", []))
        if not (pointwise and dense and shape and math.prod(shape) <= SMALL_MAP):
            return False
        result = self._rectified(node)
        readers = [other for other in graph.nodes if result in other.input]
        if any(other.op_type == "Add" or _only_scales(graph, other) for other in readers):
            return True
        return not any(other.op_type in ("Conv", "MaxPool", "Concat") for other in readers)

    def _rectified(self, node: NodeProto) -> str:
        return (self._rectifier(node.output[0]) or node).output[0]

    def _rectifier(self, name: str) -> NodeProto | None:
        """One that saturating at the ends of the output's range does for free."""
        node = self.graph.only_reader(name, "Relu", "Clip")
        return (
            node
            if node and (node.op_type == "Relu" or self.graph.constants.get(node.input[1]) == 0)
            else None
        )

    def quantise(self, ranges: dict[str, tuple[float, float]], inputs: dict[str, Inputs]) -> None:
        graph, self.ranges = self.graph, ranges
        for node in graph.nodes:
            if id(node) in self.absorbed:
                continue
            if (output := self.plan.get(id(node))) is None:
                self.nodes.append(node)
                continue
            if id(node) in self.to_floats:
                self._product(node, inputs[node.output[0]])
                continue
            values, result = self._input(node.input[0]), levels(graph.name(), self.ranges[output])
            if node.op_type == "Conv":
                kind, operands = (
                    "QLinearConv",
                    self._convolution(node, values, result, inputs[node.output[0]]),
                )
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

    def _weights(self, node: NodeProto, values: Quantised, inputs: Inputs) -> tuple[np.ndarray, ...]:
        """In 8 bits, with each filter's scale, and the bias corrected for their rounding."""
        weight = self.graph.constants[node.input[1]]
        bias = (
            self.graph.constants[node.input[2]] if len(node.input) > 2 else np.zeros(len(weight), np.float32)
        )
        # A dead channel has next to no weights; its scale must still let the bias fit in 32 bits.
        floor = np.maximum(np.abs(bias) / values.scale / 2**30, 1e-12).reshape(-1, 1, 1, 1)
        _, scales = symmetric(weight, (1, 2, 3), floor)
        packed, shift = rounded(weight / scales, inputs)
        return packed, scales.ravel(), bias - shift * scales.ravel()

    def _convolution(self, node: NodeProto, values: Quantised, result: Quantised, inputs: Inputs) -> list:
        packed, scales, bias = self._weights(node, values, inputs)
        integer_bias = np.rint(bias / (values.scale * scales)).astype(np.int32)
        return [*values, packed, scales, np.zeros(len(packed), np.int8), *result[1:], integer_bias]

    def _product(self, node: NodeProto, inputs: Inputs) -> None:
        """A pointwise convolution from 8 bits to floats. With channels last, both transposes fall away at load."""
        graph, values = self.graph, self._input(node.input[0])
        packed, scales, bias = self._weights(node, values, inputs)
        rows = graph.node("Transpose", values.name, perm=TO_PIXELS)
        operands: list = [rows.output[0], packed[..., 0, 0].T, values.scale, scales, values.zero, "", bias]
        product = graph.node("MatMulIntegerToFloat", *operands, domain=MICROSOFT)
        planes = graph.node("Transpose", product.output[0], output=node.output[0], perm=TO_PLANES)
        self.nodes += rows, product, planes
