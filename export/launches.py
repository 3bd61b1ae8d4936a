"""Exact rewrites for GPUs, where one image's time is the number of kernels launched, not the arithmetic in them.

They use standard operators alone, so TensorRT reads the same graphs and the CPU can verify them.
"""

import numpy as np
from onnx import NodeProto

from export.graph import Graph, attribute
from export.rewrites import stack_left_matrix

TILE = 8  # tensor cores want a product's inner size to be a multiple of this


def cut_launches(source: Graph) -> Graph:
    graph = source.copy()
    graph.apply(RULES)
    return graph


def _shorten_sum(graph: Graph, add: NodeProto) -> None:
    """Take a tree of additions as one sum. Join its products, and put its constants where they cost nothing."""
    total = add.output[0]
    if graph.only_reader(total, "Add"):
        return
    terms = _terms(graph, add)
    if (additions := len(terms) - 1) < 2:
        return
    constants = [graph.constants[name] for name in terms if name in graph.constants]
    bias = sum(constants[1:], constants[0]) if constants else None
    terms, nodes = [name for name in terms if name not in graph.constants], []

    # x @ V + y @ W = [x, y] @ [V; W]
    products = [node for name in terms if (node := _dense(graph, name, total))]
    if len(products) > 1:
        inputs, weights = [p.input[0] for p in products], [graph.constants[p.input[1]] for p in products]
        if bias is not None and bias.ndim == 1 and (lookup := _lookup(graph, inputs[0])):
            # A column of ones in the table reads the bias from a row of the weights.
            table = graph.constants[lookup.input[0]]
            extra = np.eye(1, TILE, dtype=table.dtype)
            lookup.input[0] = graph.constant(np.hstack([table, extra.repeat(len(table), 0)]))
            weights[0], bias = np.vstack([weights[0], extra.T * bias]), None
        nodes.append(graph.node("Concat", *inputs, axis=-1))
        nodes.append(graph.node("MatMul", nodes[-1].output[0], np.vstack(weights)))
        joined = [product.output[0] for product in products]
        terms = [nodes[-1].output[0], *(name for name in terms if name not in joined)]
        graph.shapes[terms[0]] = graph.shapes[total]

    lookup = next((node for name in terms if (node := _lookup(graph, name))), None)
    if bias is not None and bias.ndim == 1 and lookup:
        lookup.input[0], bias = graph.constant(graph.constants[lookup.input[0]] + bias), None

    # Sum is one kernel if nothing is broadcast. The expanded bias is folded at load; only a step's is small.
    whole = [name for name in terms if graph.shapes.get(name) == graph.shapes[total]]
    rest = [*(name for name in terms if name not in whole), *([] if bias is None else [graph.constant(bias)])]
    if bias is not None and len(whole) > 1 and "beam" in graph.shapes[total]:
        nodes.append(graph.node("Shape", whole[0]))
        nodes.append(graph.node("Expand", rest.pop(), nodes[-1].output[0]))
        whole.append(nodes[-1].output[0])
    if len(whole) > 2:
        nodes.append(graph.node("Sum", *whole))
        whole = [nodes[-1].output[0]]
    result, *others = *whole, *rest
    if len(others) == additions:  # no shorter, and another order could spoil an engine's own fusions
        return
    for name in others:
        nodes.append(graph.node("Add", result, name))
        result = nodes[-1].output[0]
    nodes[-1].output[0] = total
    graph.replace(add, *nodes)


def _terms(graph: Graph, add: NodeProto) -> list[str]:
    terms: list[str] = []
    for name in add.input:
        inner = graph.only_reader(name, "Add") and graph.producer(name, "Add")
        terms += _terms(graph, inner) if inner else [name]
    return terms


def _dense(graph: Graph, name: str, total: str) -> NodeProto | None:
    """The product with a constant matrix that gives `name`, if it serves the sum alone and is not broadcast."""
    product = graph.producer(name, "MatMul")
    if not (product and graph.only_reader(name, "Add") and graph.constant_rank(product.input[1]) == 2):
        return None
    return product if graph.shapes.get(product.input[0], [])[:-1] == graph.shapes[total][:-1] else None


def _lookup(graph: Graph, name: str) -> NodeProto | None:
    """The lookup of a table's rows that gives `name`, if only one node reads them."""
    gather = graph.producer(name, "Gather")
    if not (gather and graph.only_reader(name, "Add", "MatMul")) or attribute(gather, "axis", 0):
        return None
    return gather if graph.constant_rank(gather.input[0]) == 2 else None


def _share_sigmoid(graph: Graph, split: NodeProto) -> None:
    """One sigmoid of all of an LSTM's gates and a second split, for three sigmoids."""
    sigmoids = [graph.only_reader(part, "Sigmoid") for part in split.output]
    if sum(node is not None for node in sigmoids) < 3:
        return
    squashed, parts = graph.node("Sigmoid", split.input[0]), NodeProto()
    parts.CopyFrom(split)
    parts.input[0] = squashed.output[0]
    parts.output[:] = [node.output[0] if node else graph.name() for node in sigmoids]
    graph.replace(split, split, squashed, parts)
    for node in filter(None, sigmoids):
        graph.replace(node)


def _gather_from_all_rows(graph: Graph, first: NodeProto) -> None:
    """GatherND takes two kernels for each state. Number the rows through the batch once, and Gather takes one."""
    unsqueeze = graph.producer(first.input[1], "Unsqueeze")
    if not (unsqueeze and attribute(first, "batch_dims") == 1 and any(node is first for node in graph.nodes)):
        return
    nodes: list[NodeProto] = []

    def add(kind: str, *inputs: str | np.ndarray | np.generic) -> str:
        nodes.append(graph.node(kind, *inputs))
        return nodes[-1].output[0]

    shape = add("Shape", first.input[0])
    batch, beam = (add("Gather", shape, np.int64(axis)) for axis in (0, 1))
    starts = add("Mul", add("Range", np.int64(0), batch, np.int64(1)), beam)
    rows = add("Add", unsqueeze.input[0], add("Unsqueeze", starts, np.array([1])))
    for gather in [
        node for node in graph.nodes if node.op_type == "GatherND" and node.input[1] == first.input[1]
    ]:
        flat = graph.node("Flatten", gather.input[0], axis=2)
        graph.replace(
            gather, *nodes, flat, graph.node("Gather", flat.output[0], rows, output=gather.output[0])
        )
        nodes.clear()


def _mean_as_product(graph: Graph, mean: NodeProto) -> None:
    """ReduceMean takes three kernels. The mean of an image's regions is one product with a row."""
    shape = graph.shapes.get(mean.input[0], [])
    if len(shape) == 3 and np.array_equal(graph.constants.get(mean.input[1], []), [1]):
        nodes = [graph.node("MatMul", np.full((1, shape[1]), 1 / shape[1], np.float32), mean.input[0])]
        if not attribute(mean, "keepdims", 1):
            nodes.append(graph.node("Squeeze", nodes[0].output[0], mean.input[1]))
        nodes[-1].output[0] = mean.output[0]
        graph.replace(mean, *nodes)


def _shift_in_norm(graph: Graph, sub: NodeProto) -> None:
    """A constant that is subtracted from a layer norm's result is that norm's bias."""
    norm = graph.only_reader(sub.input[0], "Sub") and graph.producer(sub.input[0], "LayerNormalization")
    if norm and len(norm.input) == 2 and graph.constant_rank(sub.input[1]) == 1:
        norm.input.append(graph.constant(-graph.constants[sub.input[1]]))
        norm.output[0] = sub.output[0]
        graph.replace(sub)


RULES = (
    ("Add", _shorten_sum),
    ("Split", _share_sigmoid),
    ("GatherND", _gather_from_all_rows),
    ("ReduceMean", _mean_as_product),
    ("MatMul", stack_left_matrix),
    ("Sub", _shift_in_norm),
)
