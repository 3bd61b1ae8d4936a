"""Exact algebra on ONNX graphs, for fewer and cheaper nodes. No rewrite knows any model."""

import numpy as np
from onnx import NodeProto, TensorProto

from export.graph import Graph, attribute


def rewrite(graph: Graph) -> None:
    """What every precision starts from."""
    graph.apply(RULES)
    _compute_constant_outputs(graph)


def with_tables(source: Graph) -> Graph:
    """`embedding[token] @ W + b` as one table, left as a product, since it is several times the size of its factors.

    For ONNX Runtime alone, which multiplies it out at load. TensorRT would do so at every step.
    """
    graph = source.copy()
    graph.apply((("MatMul", _look_up_last), ("Add", _look_up_last)))
    return graph


def to_fp32(source: Graph) -> Graph:
    """fp32 serves every backend, so its tables are stored whole."""
    graph = with_tables(source)
    graph.apply((("MatMul", _fold), ("Add", _fold), ("MatMul", stack_left_matrix)))
    return graph


def for_cpus(source: Graph) -> Graph:
    """Fewer passes over the regions, in ONNX Runtime's faster kernels."""
    graph = source.copy()
    graph.apply((("LayerNormalization", _into_layer_norm), ("ReduceMean", _mean_as_product)))
    return graph


def stack_left_matrix(graph: Graph, product: NodeProto) -> None:
    """Give each image its own copy of a constant left factor.

    To share one, ONNX Runtime uploads a list of pointers at every run, from memory that is gone when a graph replays.
    """
    if graph.constant_rank(product.input[0]) == 2 and len(graph.shapes.get(product.input[1], [])) == 3:
        batch = graph.node("Shape", product.input[1], end=1)
        shape = graph.node("Concat", batch.output[0], np.array([1, 1]), axis=0)
        stack = graph.node("Expand", product.input[0], shape.output[0])
        product.input[0] = stack.output[0]
        graph.replace(product, batch, shape, stack, product)


def _compute_constant_outputs(graph: Graph) -> None:
    """Add a computed zero to each output that depends on shapes alone, such as a first state of zeros.

    Given fixed shapes, ONNX Runtime would fold it and copy it from the host, which no CUDA graph records.
    """
    fixed, zero = graph.fixed(given_shapes=True), None
    for name in (output.name for output in graph.outputs if output.name in fixed):
        if zero is None:
            # The encoder's prior is one finite number for each image.
            column = graph.node("Unsqueeze", "prior", np.array([2]))
            zero = graph.node("Mul", column.output[0], np.float32(0))
            graph.nodes += column, zero
        constant = graph.rename(name)
        graph.nodes.append(graph.node("Add", constant, zero.output[0], output=name))


def _gemm_to_matmul(graph: Graph, gemm: NodeProto) -> None:
    """So that every dense layer has one form: a product with a constant, then a sum."""
    values, weight, *bias = gemm.input
    plain = attribute(gemm, "alpha", 1) == attribute(gemm, "beta", 1) == 1 and not attribute(
        gemm, "transA", 0
    )
    if plain and weight in graph.constants:
        matrix = graph.constants[weight].T if attribute(gemm, "transB", 0) else graph.constants[weight]
        product = graph.node(
            "MatMul", values, np.ascontiguousarray(matrix), output=None if bias else gemm.output[0]
        )
        graph.replace(
            gemm, product, *(graph.node("Add", product.output[0], b, output=gemm.output[0]) for b in bias)
        )


def _fold_transpose(graph: Graph, transpose: NodeProto) -> None:
    """The exporter leaves large weights to be transposed at run time."""
    if transpose.input[0] in graph.constants:
        turned = graph.constants[transpose.input[0]].transpose(attribute(transpose, "perm"))
        graph.constants[transpose.output[0]] = np.ascontiguousarray(turned)
        graph.replace(transpose)


def _look_up_last(graph: Graph, node: NodeProto) -> None:
    """table[token] @ W = (table @ W)[token], and so for a bias."""
    lookup = graph.producer(node.input[0], "Gather")
    if not lookup or attribute(lookup, "axis", 0) or node.input[1] not in graph.constants:
        return
    if lookup.input[0] in graph.fixed() and graph.constants[node.input[1]].ndim == (
        2 if node.op_type == "MatMul" else 1
    ):
        table = graph.node(node.op_type, lookup.input[0], node.input[1])
        graph.replace(
            node, table, graph.node("Gather", table.output[0], lookup.input[1], output=node.output[0])
        )


def _fold(graph: Graph, node: NodeProto) -> None:
    if all(name in graph.constants for name in node.input):
        operation = np.matmul if node.op_type == "MatMul" else np.add
        graph.constants[node.output[0]] = operation(*(graph.constants[name] for name in node.input))
        graph.replace(node)


def _scale_into_convolution(graph: Graph, convolution: NodeProto) -> None:
    """A scale per input channel moves into the weights. A mean could not: the border is padded with zeros."""
    product = graph.producer(convolution.input[0], "Mul")
    if product and product.input[1] in graph.constants and attribute(convolution, "group", 1) == 1:
        scale, weight = graph.constants[product.input[1]], graph.constants.get(convolution.input[1])
        if weight is not None and scale.shape == (1, weight.shape[1], 1, 1):
            convolution.input[:2] = product.input[0], graph.constant(weight * scale)


def _into_layer_norm(graph: Graph, norm: NodeProto) -> None:
    """Constants that are then subtracted from its channels, or multiply them, move into its gain and shift."""
    if not all(name in graph.constants for name in norm.input[1:]):
        return
    gain, shift = (graph.constants.get(name, np.float32(0)) for name in [*norm.input, ""][1:3])
    while node := graph.only_reader(norm.output[0], "Sub", "Mul"):
        if (value := graph.constants.get(node.input[1])) is None or value.shape != gain.shape:
            return
        gain, shift = (gain, shift - value) if node.op_type == "Sub" else (gain * value, shift * value)
        norm.input[1:], norm.output[0] = (graph.constant(gain), graph.constant(shift)), node.output[0]
        graph.replace(node)


def _mean_as_product(graph: Graph, mean: NodeProto) -> None:
    """A mean over the middle of three axes is four times as fast as a product with a row of weights."""
    shape, axes = graph.shapes.get(mean.input[0], []), graph.constants.get([*mean.input, ""][1])
    if len(shape) == 3 and isinstance(shape[1], int) and axes is not None and axes.tolist() == [1]:
        weights = np.full([1] * attribute(mean, "keepdims", 1) + shape[1:2], 1 / shape[1], np.float32)
        graph.replace(mean, graph.node("MatMul", weights, mean.input[0], output=mean.output[0]))


def _integer_division(graph: Graph, cast: NodeProto) -> None:
    """The exporter spells truncating division as sign(q) * floor(abs(q)) in floats. Div on integers truncates."""
    chain = [cast]
    for kind in ("Mul", "Floor", "Abs", "Div", "Cast"):
        if (earlier := graph.producer(chain[-1].input[0], kind)) is None:
            return
        chain.append(earlier)
    dividend, divisor = chain[-1].input[0], graph.constants.get(chain[-2].input[1])
    if (
        divisor is not None
        and divisor % 1 == 0
        and graph.types[dividend] == attribute(cast, "to") == TensorProto.INT64
    ):
        graph.replace(cast, graph.node("Div", dividend, divisor.astype(np.int64), output=cast.output[0]))


def _gather_rows(graph: Graph, gather: NodeProto) -> None:
    """An index expanded along the last axis picks whole rows, which GatherND copies at once."""
    expand = graph.producer(gather.input[1], "Expand")
    if expand and attribute(gather, "axis") == 1 and graph.shapes.get(expand.input[0], [])[2:] == [1]:
        rows = graph.node("GatherND", gather.input[0], expand.input[0], output=gather.output[0], batch_dims=1)
        graph.replace(gather, rows)


def _look_up(graph: Graph, gather: NodeProto) -> None:
    """The exporter spells table[index] as Unsqueeze and GatherND. It is one Gather."""
    unsqueeze = graph.producer(gather.input[1], "Unsqueeze")
    if unsqueeze and gather.input[0] in graph.constants and graph.constants.get(unsqueeze.input[1]) == -1:
        graph.replace(
            gather, graph.node("Gather", gather.input[0], unsqueeze.input[0], output=gather.output[0])
        )


def _gelu(graph: Graph, outer: NodeProto) -> None:
    """x * (0.5 * (1 + erf)) = (x * (1 + erf)) * 0.5, which is the order that engines know and fuse."""
    half = graph.producer(outer.input[1], "Mul")
    add = half and graph.producer(half.input[1], "Add")
    if half and add and graph.producer(add.input[0], "Erf"):
        whole = graph.node("Mul", outer.input[0], add.output[0])
        graph.replace(outer, whole, graph.node("Mul", whole.output[0], half.input[0], output=outer.output[0]))


def _flatten(graph: Graph, reshape: NodeProto) -> None:
    """Flatten needs no nodes to work out its shape."""
    before, after = graph.shapes.get(reshape.input[0]), graph.shapes.get(reshape.output[0])
    if before and after and len(after) == 2 and before[0] == after[0] == "batch":
        graph.replace(reshape, graph.node("Flatten", reshape.input[0], output=reshape.output[0], axis=1))


RULES = (
    ("Transpose", _fold_transpose),
    ("Gemm", _gemm_to_matmul),
    ("Conv", _scale_into_convolution),
    ("Cast", _integer_division),
    ("GatherND", _look_up),
    ("GatherElements", _gather_rows),
    ("Mul", _gelu),
    ("Reshape", _flatten),
)
