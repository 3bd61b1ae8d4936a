import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from onnx import TensorProto, helper

from export.activations import observe
from export.graph import Graph
from export.int8.convolutions import quantise_convolutions
from export.int8.levels import balanced
from export.int8.stem import TO_PLANES, widen_stem

random = np.random.default_rng(0)
FEEDS = [{"pixels": random.normal(size=(1, 16, 16, 3)).astype(np.float32)} for _ in range(8)]


def network(weights, stride=2):
    """Rectified convolutions in a row, after the pixels are turned to planes."""
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in ("pixels", "out")]
    graph = Graph(helper.make_model(helper.make_graph([], "test", *ends)))
    graph.nodes.append(graph.node("Transpose", "pixels", perm=TO_PLANES))
    graph.shapes["pixels"] = ["batch", 16, 16, 3]
    for index, weight in enumerate(weights):
        layout = {
            "pads": [weight.shape[2] // 2] * 4,
            "strides": [1 if index else stride] * 2,
            "dilations": [1, 1],
        }
        bias = random.normal(0, 0.1, len(weight)).astype(np.float32)
        node = graph.node(
            "Conv", graph.nodes[-1].output[0], weight.astype(np.float32), bias, group=1, **layout
        )
        graph.shapes[node.output[0]] = ["batch", len(weight), 16 // stride, 16 // stride]
        graph.nodes += [node, graph.node("Relu", node.output[0])]
    graph.nodes[-1].output[0] = "out"
    return graph


def outputs(graph):
    return np.stack([values for _, values in observe(graph, ["out"], FEEDS)])


@pytest.mark.parametrize(("taps", "stride"), [(3, 1), (3, 2), (7, 2), (5, 4)])
def test_reading_four_pixels_at_once_changes_nothing(taps, stride):
    plain = network([random.normal(size=(5, 3, taps, taps))], stride)
    wide = plain.copy()
    widen_stem(wide)
    assert [wide.constants[node.input[1]].shape[1] for node in wide.nodes if node.op_type == "Conv"] == [12]
    np.testing.assert_allclose(outputs(wide), outputs(plain), atol=1e-4)


def with_outliers(size):
    """Four convolutions. The third's first channel is `size` times the others, and the fourth hardly reads it."""
    weights = [random.normal(size=(16, 3, 3, 3)), *(random.normal(size=(16, 16, 1, 1)) for _ in range(3))]
    weights[2][0] = np.abs(weights[2][0]) * size
    weights[3][:, 0] /= size
    return network(weights)


def quantised(exact):
    graph = quantise_convolutions(exact, FEEDS)
    assert np.corrcoef(outputs(graph).ravel(), outputs(exact).ravel())[0, 1] > 0.99
    return sum(node.op_type == "QLinearConv" for node in graph.nodes)


def test_a_huge_channel_is_evened_out_so_that_every_layer_takes_eight_bits():
    assert quantised(with_outliers(1000)) == 4


def test_late_layers_that_eight_bits_cannot_hold_stay_in_floats(monkeypatch):
    monkeypatch.setattr("export.int8.convolutions.even_convolutions", lambda *_: None)
    assert quantised(with_outliers(1000)) == 2


@given(arrays(np.float32, (3, 9), elements=st.floats(-126, 126, width=32)))
def test_a_filters_rounding_errors_cancel(exact):
    error = balanced(exact) - exact
    assert np.abs(error).max() <= 1 and np.abs(error.sum(-1)).max() <= 0.501
