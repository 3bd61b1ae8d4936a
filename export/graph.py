"""An ONNX graph in a form that is easy to rewrite: a list of nodes and a dictionary of constants."""

import copy
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET, IR_VERSION = 18, 10  # the newest that TensorRT 10.3 reads
MICROSOFT = "com.microsoft"  # the domain of ONNX Runtime's own operators


def attribute(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    return next(
        (helper.get_attribute_value(found) for found in node.attribute if found.name == name), default
    )


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {found.name: helper.get_attribute_value(found) for found in node.attribute}


class Graph:
    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        # Nodes are made anew, without the exporter's notes, which hold paths of the machine that exported.
        self.nodes = [helper.make_node(n.op_type, n.input, n.output, **attributes(n)) for n in graph.node]
        self.inputs, self.outputs = (
            [helper.make_value_info(v.name, v.type) for v in vs] for vs in (graph.input, graph.output)
        )
        values = [*graph.input, *graph.value_info, *graph.output]
        self.types = {value.name: value.type.tensor_type.elem_type for value in values}
        self.shapes = {
            v.name: [d.dim_value or d.dim_param for d in v.type.tensor_type.shape.dim] for v in values
        }
        self._names = 0

    def copy(self) -> "Graph":
        """A copy to rewrite. The arrays are shared, since rewrites replace them and never change them."""
        return copy.deepcopy(self, {id(array): array for array in self.constants.values()})

    def name(self) -> str:
        self._names += 1
        return f"t{self._names}"

    def constant(self, value: np.ndarray | np.generic) -> str:
        self.constants[name := self.name()] = np.asarray(value)
        return name

    def node(
        self, kind: str, *inputs: str | np.ndarray | np.generic, output: str | None = None, **settings: Any
    ) -> onnx.NodeProto:
        """A new node, not yet in the graph. Arrays among the inputs become constants."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        return helper.make_node(kind, names, [output or self.name()], **settings)

    def replace(self, old: onnx.NodeProto, *new: onnx.NodeProto) -> None:
        index = next(index for index, node in enumerate(self.nodes) if node is old)
        self.nodes[index : index + 1] = new

    def rename(self, name: str) -> str:
        """Give a computed tensor a new name in all nodes, which frees its old one."""
        new = self.name()
        for names in (side for node in self.nodes for side in (node.input, node.output)):
            names[:] = [new if one == name else one for one in names]
        return new

    def apply(self, rules: Iterable[tuple[str, Callable[["Graph", onnx.NodeProto], None]]]) -> None:
        """Offer each rule, in turn, every node of its kind."""
        for kind, rule in rules:
            for node in [node for node in self.nodes if node.op_type == kind]:
                rule(self, node)
            self.prune()

    def producer(self, name: str, *kinds: str) -> onnx.NodeProto | None:
        return next((node for node in self.nodes if name in node.output and node.op_type in kinds), None)

    def only_reader(self, name: str, *kinds: str) -> onnx.NodeProto | None:
        found = [node for node in self.nodes if name in node.input]
        alone = len(found) == 1 and all(output.name != name for output in self.outputs)
        return found[0] if alone and found[0].op_type in kinds else None

    def constant_rank(self, name: str) -> int | None:
        """None if the tensor is not a constant."""
        return self.constants[name].ndim if name in self.constants else None

    def convolves(self, node: onnx.NodeProto) -> bool:
        """In two dimensions, with weights that are known now."""
        known = node.op_type == "Conv" and all(name in self.constants for name in node.input[1:])
        return known and self.constant_rank(node.input[1]) == 4

    def prune(self, also: Collection[str] = ()) -> None:
        needed, kept = {*also, *(output.name for output in self.outputs)}, []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                kept.append(node)
        self.nodes = kept[::-1]
        self.constants = {name: value for name, value in self.constants.items() if name in needed}

    def fixed(self, given_shapes: bool = False) -> set[str]:
        """The tensors that depend on constants alone, or on those and on shapes."""
        fixed = {"", *self.constants}
        for node in self.nodes:
            if fixed.issuperset(node.input) or (given_shapes and node.op_type == "Shape"):
                fixed.update(node.output)
        return fixed

    def model(self, also: Collection[str] = ()) -> onnx.ModelProto:
        """Only what the outputs, and the tensors in `also`, depend on."""
        self.prune(also)
        constants = [numpy_helper.from_array(value, name) for name, value in self.constants.items()]
        graph = helper.make_graph(self.nodes, "edgecap", self.inputs, self.outputs, constants)
        opsets = [helper.make_opsetid("", OPSET)]
        if any(node.domain == MICROSOFT for node in self.nodes):
            opsets.append(helper.make_opsetid(MICROSOFT, 1))
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="edgecap")
