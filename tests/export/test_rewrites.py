import numpy as np
from onnx import TensorProto, helper

from export.activations import observe
from export.graph import Graph
from export.rewrites import for_cpus


def test_the_rewrites_for_cpus_change_no_value():
    random = np.random.default_rng(0)
    gain, centre, factor = random.normal(size=(3, 8)).astype(np.float32)
    ends = [
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in names] for names in ("x", "yz")
    ]
    graph = Graph(helper.make_model(helper.make_graph([], "test", *ends)))
    graph.shapes["scaled"] = ["batch", 5, 8]
    graph.nodes = [
        graph.node("LayerNormalization", "x", gain, output="normal"),
        graph.node("Sub", "normal", centre, output="centred"),
        graph.node("Mul", "centred", factor, output="scaled"),
        graph.node("ReduceMean", "scaled", np.array([1]), output="y", keepdims=0),
        graph.node("ReduceMean", "scaled", np.array([1]), output="z"),
    ]
    fast, feeds = for_cpus(graph), [{"x": random.normal(size=(2, 5, 8)).astype(np.float32)}]
    assert [node.op_type for node in fast.nodes] == ["LayerNormalization", "MatMul", "MatMul"]
    for (_, ours), (_, theirs) in zip(
        *(observe(one, ["y", "z"], feeds) for one in (fast, graph)), strict=True
    ):
        assert ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-5)
