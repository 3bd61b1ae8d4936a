"""8-bit graphs, for ONNX Runtime on a CPU.

No scale comes from the batch at run time, so a caption never depends on its neighbours. A scale is either
calibrated, which is fastest, or taken row by row, which needs no data and bears outliers.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from export.activations import Feed, best_ranges, observe
from export.graph import IR_VERSION, MICROSOFT, OPSET, Graph
from export.int8.channels import even_products
from export.int8.convolutions import quantise_convolutions
from export.int8.levels import Quantised, levels, symmetric
from export.rewrites import for_cpus, with_tables

SMALL = 1 << 14  # fewer weights than this are not worth a quantised product
BLOCK = 128  # weights that share a scale, where activations are scaled at run time
HELD_BACK = 8  # images on which calibrated products are tried
MOST_ERROR = 0.025  # that one may have, as a share of how its result varies from row to row
MOST_ERROR_AFTER_CONVOLUTIONS = 0.05  # in 8 bits, they have put several times as much into its input


def int8_step(source: Graph, feeds: Sequence[Feed]) -> Graph:
    """With no `feeds`, only what needs no calibration is quantised."""
    source = with_tables(source)
    read = {node.input[0] for node in _products(source)}
    return _quantise_products(source, best_ranges(source, read, feeds) if feeds else {})


def int8_encoders(source: Graph, feeds: Sequence[Feed]) -> Iterator[Graph]:
    """The fastest first, then ever more faithful ones. With no `feeds`, there is only one."""
    if not feeds:
        yield for_cpus(_quantise_products(source, {}))
        return
    for graph in quantise_convolutions(source, feeds):
        yield for_cpus(_calibrate_products(graph, feeds))


def _calibrate_products(graph: Graph, feeds: Sequence[Feed]) -> Graph:
    """A product over many regions gets a calibrated scale, three times as fast, if that suits images held back.

    One with a single row per image gains little, and the calibration images would give it too few values.
    """
    tall = [node for node in _products(graph) if set(graph.shapes.get(node.input[0], [])[1:-1]) - {1}]
    ranges = even_products(graph, tall, feeds[: len(feeds) // 2 + 1])
    seen = defaultdict(list)
    for name, values in observe(graph, ranges, feeds[-HELD_BACK:] if tall else []):
        seen[name].append(values.reshape(-1, values.shape[-1]))
    trials = [_trial(graph, node, np.concatenate(seen[node.input[0]]), ranges) for node in tall]
    convolved = any(node.op_type == "QLinearConv" for node in graph.nodes)
    most = MOST_ERROR_AFTER_CONVOLUTIONS if convolved else MOST_ERROR
    unsuited = {node.input[0] for node, (error, _) in zip(tall, trials, strict=True) if error > most}
    for node, (_, shift) in zip(tall, trials, strict=True):
        if node.input[0] not in unsuited and (add := _bias_of(graph, node)):
            add.input[1] = graph.constant(graph.constants[add.input[1]] - shift)
    return _quantise_products(graph, {name: ranges[name] for name in ranges if name not in unsuited})


def _trial(
    graph: Graph, product: NodeProto, rows: np.ndarray, ranges: dict[str, tuple[float, float]]
) -> tuple[float, np.ndarray]:
    """What calibrated 8 bits do to a product: its relative error, and the mean shift that a bias can take back."""
    weight, limits = graph.constants[product.input[1]], ranges[product.input[0]]
    step, (packed, scales), exact = levels("", limits).scale, symmetric(weight, 0), rows @ weight
    error = np.rint(rows.clip(*limits) / step) * step @ (packed * scales) - exact
    return float(np.sqrt(error.var(0).sum() / max(exact.var(0).sum(), 1e-12))), error.mean(0)


def _bias_of(graph: Graph, product: NodeProto) -> NodeProto | None:
    add, outputs = graph.only_reader(product.output[0], "Add"), graph.constants[product.input[1]].shape[1:]
    return add if add and np.shape(graph.constants.get(add.input[1], 0)) == outputs else None


def _products(graph: Graph) -> list[NodeProto]:
    fixed = graph.fixed()
    return [
        node
        for node in graph.nodes
        if node.op_type == "MatMul" and node.output[0] not in fixed and _is_matrix(graph, node.input[1])
    ]


def _quantise_products(source: Graph, ranges: dict[str, tuple[float, float]]) -> Graph:
    """A product whose input has no range is scaled row by row."""
    graph = source.copy()
    inputs: dict[str, Quantised] = {}
    for node in _products(graph):
        weight, output, bias = graph.constants[node.input[1]], node.output[0], []
        if add := _bias_of(graph, node):
            output, bias = add.output[0], [add.input[1]]
            graph.replace(add)
        if node.input[0] in ranges:
            graph.replace(node, *_static_product(graph, node.input[0], weight, bias, output, ranges, inputs))
        else:
            graph.replace(node, _blockwise_product(graph, node.input[0], weight, bias, output))
    graph.prune()
    _pack_tables(graph)
    return graph


def saturation_test() -> bytes:
    """A graph with no inputs. It gives the error in a product of the largest 8-bit values: zeros, on most CPUs."""
    values, weights = np.full((4, 64), 255, np.uint8), np.full((64, 16), 127, np.int8)
    constants = {"values": values, "weights": weights, "exact": values.astype(np.int32) @ weights}
    graph = helper.make_graph(
        [
            helper.make_node("MatMulInteger", ["values", "weights"], ["found"]),
            helper.make_node("Sub", ["found", "exact"], ["error"]),
        ],
        "saturation",
        [],
        [helper.make_tensor_value_info("error", TensorProto.INT32, [4, 16])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION
    ).SerializeToString()


def _is_matrix(graph: Graph, name: str) -> bool:
    return name in graph.constants and graph.constants[name].ndim == 2 and graph.constants[name].size >= SMALL


def _static_product(
    graph: Graph,
    values: str,
    weight: np.ndarray,
    bias: list[str],
    output: str,
    ranges: dict[str, tuple[float, float]],
    inputs: dict[str, Quantised],
) -> list[NodeProto]:
    nodes = []
    if values not in inputs:
        inputs[values] = levels(graph.name(), ranges[values])
        nodes.append(graph.node("QuantizeLinear", values, *inputs[values][1:], output=inputs[values].name))
    (name, scale, zero), (packed, scales) = inputs[values], symmetric(weight, 0)
    product = graph.node(
        "MatMulIntegerToFloat",
        name,
        packed,
        scale,
        scales[0],
        zero,
        "",
        *bias,
        output=output,
        domain=MICROSOFT,
    )
    return [*nodes, product]


def _blockwise_product(
    graph: Graph, values: str, weight: np.ndarray, bias: list[str], output: str
) -> NodeProto:
    inputs, outputs = weight.shape
    packed, scales = symmetric(
        np.pad(weight.T, ((0, 0), (0, -inputs % BLOCK))).reshape(outputs, -1, BLOCK), 2
    )
    settings = {"K": inputs, "N": outputs, "bits": 8, "block_size": BLOCK, "accuracy_level": 4}
    operands: list = [values, packed.view(np.uint8) ^ 128, scales[..., 0], *(["", "", *bias] if bias else [])]
    return graph.node("MatMulNBits", *operands, output=output, domain=MICROSOFT, **settings)


def _pack_tables(graph: Graph) -> None:
    """Store the factors of what is folded at load in 8 bits too."""
    fixed = graph.fixed()
    factors = {name for node in graph.nodes if node.output[0] in fixed for name in node.input}
    for name in sorted(name for name in factors if _is_matrix(graph, name)):
        packed, scales = symmetric(graph.constants.pop(name), 1)
        cast = graph.node("Cast", packed, to=TensorProto.FLOAT)
        graph.nodes[:0] = cast, graph.node("Mul", cast.output[0], scales, output=name)
