from types import SimpleNamespace

import numpy as np
import pytest
import torch
from onnx import TensorProto, helper
from timm.models.vision_transformer import VisionTransformer
from torch.nn import functional

from export.activations import observe
from export.graph import Graph
from export.int8.transformer import PLACEHOLDER, insert_blocks, is_transformer, without_blocks

TOKENS, WIDTH = 17, 96


def transformer(**options):
    torch.manual_seed(0)
    network = VisionTransformer(64, embed_dim=WIDTH, depth=3, num_heads=3, **options).requires_grad_(False)
    for name, parameter in network.blocks.named_parameters():
        parameter.normal_(float(("norm" in name and "weight" in name) or "gamma" in name), 0.1)
    return SimpleNamespace(encoder=SimpleNamespace(network=network))


def in_8_bits(model, tokens):
    values = [[helper.make_tensor_value_info(n, TensorProto.FLOAT, ["batch", TOKENS, WIDTH])] for n in "xy"]
    nodes = [helper.make_node(PLACEHOLDER, ["x"], ["y"])]
    insert_blocks(graph := Graph(helper.make_model(helper.make_graph(nodes, "blocks", *values))), model)
    return dict(observe(graph, ["y"], [{"x": tokens.numpy()}]))["y"]


@pytest.mark.parametrize("options", [{"act_layer": "gelu_tanh"}, {"init_values": 1.0, "qkv_bias": False}])
def test_the_blocks_stay_faithful_with_a_huge_channel_and_whatever_the_batch(options):
    model, tokens = transformer(**options), torch.randn(4, TOKENS, WIDTH) + 1
    tokens[..., 5] += 10
    tokens[3] *= 100
    assert is_transformer(model)
    found, exact = in_8_bits(model, tokens), model.encoder.network.blocks(tokens)
    ours, theirs = (functional.layer_norm(torch.as_tensor(one), [WIDTH]) for one in (found, exact))
    assert (ours - theirs).std() < 0.03 < 0.3 < (functional.layer_norm(tokens, [WIDTH]) - theirs).std()
    np.testing.assert_allclose(in_8_bits(model, tokens[1:2]), found[1:2], atol=1e-5)


@pytest.mark.parametrize("options", [{"qk_norm": True}, {"act_layer": "silu"}, {"final_norm": False}])
def test_other_kinds_of_block_are_left_to_the_general_path(options):
    assert not is_transformer(transformer(**options))


def test_folding_the_attention_pool_changes_nothing():
    model, tokens = transformer(global_pool="map", class_token=False), torch.randn(2, TOKENS, WIDTH)
    model.encoder.pooled, pool = True, model.encoder.network.attn_pool
    for parameter in pool.parameters():
        parameter.normal_(0, 0.2)
    folded = without_blocks(model).encoder.network.attn_pool
    assert type(folded) is not type(pool)
    torch.testing.assert_close(folded(tokens), pool(tokens), atol=1e-4, rtol=1e-4)
