import numpy as np
import pytest
from onnx import TensorProto, helper

from export.activations import observe
from export.graph import Graph
from export.int8.convolutions import quantise_convolutions
from export.int8.rounding import convolution_inputs, rounded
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
    graph = next(quantise_convolutions(exact, FEEDS))
    assert np.corrcoef(outputs(graph).ravel(), outputs(exact).ravel())[0, 1] > 0.99
    return graph


def in_8_bits(graph):
    return sum(node.op_type in ("QLinearConv", "MatMulIntegerToFloat") for node in graph.nodes)


def test_a_huge_channel_is_evened_out_so_that_every_layer_takes_eight_bits():
    assert in_8_bits(quantised(with_outliers(1000))) == 4


def test_late_layers_that_eight_bits_cannot_hold_stay_in_floats(monkeypatch):
    monkeypatch.setattr("export.int8.convolutions.even_convolutions", lambda *_: None)
    assert in_8_bits(quantised(with_outliers(1000))) == 2


def test_each_later_version_leaves_more_convolutions_in_floats():
    versions = list(quantise_convolutions(with_outliers(1), FEEDS))
    assert [in_8_bits(graph) for graph in versions] == [4, 3, 2, 1, 0]


def residual():
    graph = network(
        [random.normal(size=(16, 3, 3, 3)), *(random.normal(size=(16, 16, 1, 1)) for _ in range(3))]
    )
    _, _, _, skipped, _, branch, rectifier, last, _ = graph.nodes
    graph.replace(rectifier, graph.node("Add", skipped.output[0], branch.output[0], output=last.input[0]))
    branch.input[0] = skipped.output[0]
    graph.prune()
    return graph


@pytest.mark.parametrize(("small", "kind"), [(1 << 16, "Add"), (0, "QLinearAdd")])
def test_a_residual_sum_stays_in_floats_only_on_a_small_map(monkeypatch, small, kind):
    monkeypatch.setattr("export.int8.convolutions.SMALL_MAP", small)
    graph = quantised(residual())
    assert in_8_bits(graph) == 4 and [n.op_type for n in graph.nodes if "Add" in n.op_type] == [kind]


@pytest.mark.parametrize(("groups", "taps", "part"), [(1, 1, 600), (1, 3, 40), (16, 3, 600)])
def test_rounding_errors_cancel_on_inputs_that_resemble_each_other(monkeypatch, groups, taps, part):
    monkeypatch.setattr("export.int8.rounding.PART", part)
    exact = random.uniform(-100, 100, (16, 16 // groups, taps, taps)).astype(np.float32)
    graph = network([])
    layout = {"group": groups, "dilations": [2, 1]}
    graph.nodes = [graph.node("Conv", "pixels", exact, output="out", **layout)]
    common = 5 + random.normal(size=(64, 1, 1, 1, 1))
    feeds = [
        {"pixels": (level + random.normal(0, 0.1, (1, 16, 8, 8))).astype(np.float32)} for level in common
    ]
    packed, shift = rounded(exact, convolution_inputs(graph, feeds)["out"])

    def errors(weight):
        graph.constants[graph.nodes[0].input[1]] = (weight - exact).astype(np.float32)
        return np.concatenate([values for _, values in observe(graph, ["out"], feeds)]).transpose(0, 2, 3, 1)

    plain = errors(np.rint(exact))
    assert np.square(errors(packed) - shift).mean() < 0.5 * plain.var((0, 1, 2)).mean()
