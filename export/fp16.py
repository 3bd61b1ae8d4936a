"""Half precision, for GPUs. Scores stay fp32."""

from collections.abc import Sequence

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from export.activations import Feed, observe
from export.graph import Graph
from export.launches import cut_launches
from runtime.errors import EdgecapError

LIMIT = float(np.finfo(np.float16).max)
FP32_TENSORS = ("score", "next_score", "prior")


def to_fp16(source: Graph, feeds: Sequence[Feed]) -> Graph:
    """Raises `EdgecapError` if a weight, or an activation on these feeds, would overflow."""
    graph = cut_launches(source)
    real, fixed = _float_tensors(graph, feeds), graph.fixed()
    # The float tensors that are fp32. Constants are converted where they are read.
    wide = {"score", *graph.constants}
    nodes: list[NodeProto] = []
    converted: dict[tuple[str, bool], str] = {}

    def as_type(name: str, half: bool) -> str:
        if (name, half) not in converted:
            result = name
            if name in graph.constants and (half or graph.constants[name].ndim > 1):
                result = graph.constant(graph.constants[name].astype(np.float16))
            if (result != name or name not in wide) != half:
                nodes.append(
                    graph.node("Cast", result, to=TensorProto.FLOAT16 if half else TensorProto.FLOAT)
                )
                result = nodes[-1].output[0]
            converted[name, half] = result
        return converted[name, half]

    for node in graph.nodes:
        scoring = node.op_type == "LogSoftmax" or any(
            name in wide and name not in fixed for name in node.input
        )
        half = not scoring and node.output[0] not in fixed
        for index, name in enumerate(node.input):
            if name in real and not (node.op_type == "Resize" and index):
                node.input[index] = as_type(name, half)
        nodes.append(node)
        if not half:
            wide.update(real.intersection(node.output))
            continue
        _halve_attributes(node)
        if (output := node.output[0]) in FP32_TENSORS:
            node.output[0] = converted[output, True] = graph.name()
            nodes.append(graph.node("Cast", node.output[0], output=output, to=TensorProto.FLOAT))
    graph.nodes = nodes
    for value in (*graph.inputs, *graph.outputs):
        if value.name in real and value.name not in FP32_TENSORS:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
    return graph


def _float_tensors(graph: Graph, feeds: Sequence[Feed]) -> set[str]:
    names = [*(value.name for value in graph.inputs), *(name for node in graph.nodes for name in node.output)]
    real, fixed = set(), graph.fixed()
    seen = [*graph.constants.items(), *observe(graph, [name for name in names if name in fixed], feeds[:1])]
    for source in (seen, observe(graph, [name for name in names if name not in fixed], feeds)):
        for name, values in source:
            if values.dtype == np.float32:
                real.add(name)
                if (largest := np.abs(values).max(initial=0, where=~np.isneginf(values))) > LIMIT:
                    raise EdgecapError(f"a value of {largest:.3g} overflows fp16")
    return real


def _halve_attributes(node: NodeProto) -> None:
    if node.op_type == "ConstantOfShape" and not node.attribute:  # its default is an fp32 zero
        node.attribute.append(
            helper.make_attribute("value", numpy_helper.from_array(np.zeros(1, np.float32)))
        )
    for setting in node.attribute:
        if node.op_type == "Cast" and setting.name == "to" and setting.i == TensorProto.FLOAT:
            setting.i = TensorProto.FLOAT16
        elif setting.t.data_type == TensorProto.FLOAT:
            setting.t.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(setting.t).astype(np.float16)))
