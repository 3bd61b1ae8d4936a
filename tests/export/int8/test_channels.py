import numpy as np
import pytest
import timm
import torch
from torch import nn

from export.activations import mean_cosine, observe
from export.int8.channels import even_convolutions, even_products
from export.int8.convolutions import quantise_convolutions
from export.int8.stem import pixels_as_levels
from export.rewrites import rewrite
from export.tracing import BATCH, _export

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 1, 32, 32, 3), np.uint8)
FEEDS = [{"pixels": pixels} for pixels in PIXELS]


class Network(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.body = body
        self.register_buffer("mean", torch.tensor([124.0, 116.0, 104.0]).repeat(32, 1))

    def forward(self, pixels):
        return self.body((pixels.float() - self.mean).permute(0, 3, 1, 2))


def traced(body):
    graph = _export(Network(body), (torch.from_numpy(PIXELS[:2, 0]),), ({0: BATCH},), ["pixels"], ["out"])
    rewrite(graph)
    return graph


def values(graph, name="out"):
    return np.concatenate([found for _, found in observe(graph, [name], FEEDS)])


def assert_same_outputs(graph, other):
    np.testing.assert_allclose(values(graph), values(other), atol=1e-4 * np.abs(values(other)).max())


@pytest.mark.parametrize("architecture", ["test_resnet", "mobilenetv4_conv_small_050"])
def test_evening_the_channels_of_a_residual_network_changes_no_output(architecture):
    torch.manual_seed(0)
    body = timm.create_model(architecture, num_classes=0)
    for layer in body.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.weight.data.log_normal_(0, 1.5)
            layer.momentum = 1.0
    body(torch.randn(8, 3, 32, 32) * 70)
    exact = traced(body)
    even_convolutions(evened := exact.copy(), FEEDS)
    assert len(evened.nodes) > len(exact.nodes)  # some sums had their skipped input rescaled
    assert_same_outputs(evened, exact)


def test_evening_a_products_input_narrows_it_and_changes_no_output():
    torch.manual_seed(0)
    body = nn.Sequential(nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 8))
    body[0].weight.data[0] *= 100
    exact = traced(body)
    evened = exact.copy()
    product = [node for node in evened.nodes if node.op_type == "MatMul"][-1]
    before = values(exact, product.input[0]).max((0, 1, 2))
    ((name, limits),) = even_products(evened, [product], FEEDS).items()
    after = values(evened, name).max((0, 1, 2))
    assert limits == pytest.approx((0, after.max()))
    assert after.max() / np.median(after) < 0.2 * before.max() / np.median(before)
    assert_same_outputs(evened, exact)


def test_reading_pixels_as_levels_is_exact_away_from_the_padding():
    exact = traced(nn.Conv2d(3, 4, 3, padding=1))
    shifted = exact.copy()
    ((name, levels),) = pixels_as_levels(shifted).items()
    np.testing.assert_array_equal(values(shifted, name), PIXELS[:, 0].astype(float) - levels.zero)
    np.testing.assert_allclose(*(values(one)[..., 1:-1, 1:-1] for one in (shifted, exact)), atol=1e-3)


class Branches(nn.Module):
    """Inception's pattern."""

    def __init__(self):
        super().__init__()
        self.stem, self.pooled, self.last = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 1), nn.Conv2d(16, 8, 1)

    def forward(self, images):
        stem = self.stem(images).relu()
        return self.last(torch.cat([stem, self.pooled(nn.functional.avg_pool2d(stem, 3, 1, 1))], 1))


def test_tensors_stay_in_eight_bits_through_pooling_and_concatenation():
    torch.manual_seed(0)
    exact = traced(Branches())
    graph = next(quantise_convolutions(exact, FEEDS))
    assert mean_cosine(graph, exact, "out", FEEDS) > 0.99
    graph.prune()
    kinds = [node.op_type for node in graph.nodes]
    assert "QLinearConcat" in kinds and "DequantizeLinear" not in kinds


def test_pixels_that_two_convolutions_read_are_left_alone():
    exact = traced(timm.models.byobnet.RepVggBlock(3, 8, stride=2))
    shifted = exact.copy()
    assert not pixels_as_levels(shifted)
    assert_same_outputs(shifted, exact)
