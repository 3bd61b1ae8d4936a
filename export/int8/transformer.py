"""A vision transformer's blocks in 8 bits, with no calibration.

A few channels of its residual stream are many times the size of the rest. An orthogonal rotation, folded into the
weights on both sides, spreads them over all channels, as in Ashkboos et al. 2024 ("QuaRot"). A normalised row is
then close to a unit Gaussian, so its scale is known in advance. The two products that write to the stream take a
scale per row at run time.
"""

import copy
import math
from typing import Any

import numpy as np
import torch
from onnx import NodeProto
from timm.layers import Attention, GELUTanh, Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from export.graph import MICROSOFT, Graph
from export.int8.levels import symmetric
from train.models.model import Model

PLACEHOLDER = "Blocks"
# Rotated, the first block would be half of all the error. It is traced, and takes the slower blockwise scales.
TRACED_BLOCKS = 1
UNIT = 4 / 127  # the scale of a normalised row, which is clipped at four standard deviations
MIDDLE = 128  # the zero point of signed values
GELU_LEAST, GELU_ZERO = -0.17, 12  # a GELU's lowest value, and a zero point that leaves room for it
Dense = tuple[np.ndarray, np.ndarray]  # a weight `[inputs, outputs]`, and a bias


def is_transformer(model: Model) -> bool:
    """Whether the encoder is made of the plain pre-norm blocks that this module knows."""
    network = model.encoder.network
    return (
        type(network) is VisionTransformer
        and isinstance(network.norm, nn.LayerNorm)
        and len(network.blocks) > TRACED_BLOCKS
        and all(map(_is_plain, network.blocks))
    )


def _is_plain(block: Any) -> bool:
    if type(block) is not Block or (type(block.attn), type(block.mlp)) != (Attention, Mlp):
        return False
    parts = [part for part in (*block.attn.children(), *block.mlp.children()) if list(part.parameters())]
    return (
        parts == [block.attn.qkv, block.attn.proj, block.mlp.fc1, block.mlp.fc2]
        and type(block.mlp.act) in (nn.GELU, GELUTanh)
        and all(
            isinstance(norm, nn.LayerNorm) and norm.bias is not None for norm in (block.norm1, block.norm2)
        )
    )


class _Placeholder(nn.Module):
    def forward(self, tokens: Tensor) -> Tensor:
        if not torch.onnx.is_in_onnx_export():
            return tokens
        return torch.onnx.ops.symbolic(
            f"edgecap::{PLACEHOLDER}", [tokens], dtype=tokens.dtype, shape=tokens.shape, version=1
        )


def _blocks(model: Model) -> Any:
    return model.encoder.network.blocks


def without_blocks(model: Model) -> Model:
    """A copy that traces one node in place of the blocks, which is also many times as quick."""
    blocks = _blocks(model)
    return copy.deepcopy(model, {id(blocks): nn.Sequential(*blocks[:TRACED_BLOCKS], _Placeholder())})


def insert_blocks(graph: Graph, model: Model) -> None:
    """Put the model's blocks, in 8 bits, into an encoder graph that was traced `without_blocks`."""
    placeholder = next(node for node in graph.nodes if node.op_type == PLACEHOLDER)
    _, tokens, width = graph.shapes[placeholder.input[0]]
    writer = _Writer(graph, tokens, width)
    stream = writer.enter(placeholder.input[0])
    for block in _blocks(model)[TRACED_BLOCKS:]:
        stream = writer.feed_forward(writer.attend(stream, block), block)
    writer.leave(stream, placeholder.output[0])
    graph.replace(placeholder, *writer.nodes)


def _hartley(size: int) -> np.ndarray:
    """The discrete Hartley transform: orthogonal, symmetric, of any size, and with no entry much above the rest."""
    angles = 2 * np.pi * np.outer(range(size), range(size)) / size
    return ((np.cos(angles) + np.sin(angles)) / np.sqrt(size)).astype(np.float32)


def _dense(layer: nn.Linear) -> Dense:
    weight = layer.weight.detach().numpy().T
    return weight, np.zeros_like(weight[0]) if layer.bias is None else layer.bias.detach().numpy()


class _Writer:
    """Writes the nodes. The stream is `[batch * tokens, width]`: the model's own, less each row's mean, rotated."""

    def __init__(self, graph: Graph, tokens: int, width: int) -> None:
        self.graph, self.tokens, self.width, self.nodes = graph, tokens, width, list[NodeProto]()
        # A Kronecker product, so that entering and leaving are two small products each.
        outer = max(size for size in range(1, math.isqrt(width) + 1) if width % size == 0)
        self.factors = _hartley(outer), _hartley(width // outer)
        self.signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), width)
        self.rotation = self.signs[:, None] * np.kron(*self.factors)
        self.zero_points: dict[int, str] = {}

    def enter(self, tokens: str) -> str:
        centred = self._node("Sub", tokens, self._node("ReduceMean", tokens, np.array([-1], np.int64)))
        return self._reshape(self._mix(self._node("Mul", centred, self.signs)), self.width)

    def leave(self, stream: str, output: str) -> None:
        """The rows' means stay out: the layer norm that follows would remove them."""
        self._node(
            "Mul", self._reshape(self._mix(stream), self.tokens, self.width), self.signs, output=output
        )

    def attend(self, stream: str, block: Any) -> str:
        heads, (weight, bias) = block.attn.num_heads, self._reading(block.norm1, block.attn.qkv)
        out_weight, out_bias = _dense(block.attn.proj)
        turn = np.kron(
            np.eye(heads, dtype=np.float32), _hartley(len(out_weight) // heads)
        )  # each head's values
        query, key, value = zip(np.split(weight, 3, 1), np.split(bias, 3), strict=True)
        rows = self._reshape(self._normalised(stream, block.norm1), self.tokens, self.width)
        parts = [
            self._product(rows, UNIT, MIDDLE, *part)
            for part in (query, key, (value[0] @ turn, value[1] @ turn))
        ]
        mixed = self._node("MultiHeadAttention", *parts, num_heads=heads, domain=MICROSOFT)
        mixed = self._reshape(mixed, len(out_weight))
        scale = self._row_scale(self._node("Abs", mixed), 127, 1e-12)
        return self._write(stream, mixed, scale, MIDDLE, (turn @ out_weight, out_bias), block.ls1)

    def feed_forward(self, stream: str, block: Any) -> str:
        rows = self._normalised(stream, block.norm2)
        hidden = self._product(rows, UNIT, MIDDLE, *self._reading(block.norm2, block.mlp.fc1))
        exact = getattr(block.mlp.act, "approximate", "tanh") == "none"
        hidden = self._node("Gelu" if exact else "FastGelu", hidden, domain=MICROSOFT)
        scale = self._row_scale(hidden, 255 - GELU_ZERO, -GELU_LEAST / GELU_ZERO)
        return self._write(stream, hidden, scale, GELU_ZERO, _dense(block.mlp.fc2), block.ls2)

    def _reading(self, norm: nn.LayerNorm, layer: nn.Linear) -> Dense:
        """The layer for rotated rows, with the norm's gain and shift folded in."""
        (weight, bias), gain, shift = _dense(layer), norm.weight.detach().numpy(), norm.bias.detach().numpy()
        return (self.rotation.T * gain) @ weight, bias + shift @ weight

    def _normalised(self, stream: str, norm: nn.LayerNorm) -> str:
        """Layer norm and quantisation in one pass: a row's scale is a fixed share of its deviation."""
        squares = self._node("ReduceSumSquare", stream, np.array([1], np.int64), keepdims=0)
        length = self._node("Sqrt", self._node("Add", squares, norm.eps * self.width))
        return self._quantised(stream, self._node("Mul", length, UNIT / self.width**0.5), MIDDLE)

    def _write(self, stream: str, rows: str, scale: str, zero: int, layer: Dense, layer_scale: Any) -> str:
        turn = self.rotation - self.rotation.mean(0)
        if not isinstance(layer_scale, nn.Identity):
            turn = layer_scale.gamma.detach().numpy()[:, None] * turn
        result = self._product(self._quantised(rows, scale, zero), 1.0, zero, layer[0] @ turn)
        result = self._node("Mul", result, self._node("Unsqueeze", scale, np.array([1], np.int64)))
        return self._node("Add", stream, self._node("Add", result, layer[1] @ turn))

    def _row_scale(self, rows: str, steps: int, least: float) -> str:
        largest = self._node("ReduceMax", rows, np.array([1], np.int64), keepdims=0)
        return self._node("Max", self._node("Mul", largest, 1 / steps), least)

    def _quantised(self, rows: str, scale: str, zero: int) -> str:
        if zero not in self.zero_points:
            self.zero_points[zero] = self._node(
                "Expand", np.array(zero, np.uint8), self._node("Shape", scale)
            )
        return self._node("QuantizeLinear", rows, scale, self.zero_points[zero], axis=0)

    def _product(self, rows: str, scale: float, zero: int, weight: np.ndarray, *bias: np.ndarray) -> str:
        packed, scales = symmetric(weight, 0)
        operands: list[Any] = [rows, packed, scale, scales[0], np.array(zero, np.uint8), "", *bias]
        return self._node("MatMulIntegerToFloat", *operands, domain=MICROSOFT)

    def _mix(self, values: str) -> str:
        outer, inner = self.factors
        blocks = self._reshape(values, len(outer), len(inner))
        return self._node("MatMul", outer, self._node("MatMul", blocks, inner))

    def _reshape(self, values: str, *shape: int) -> str:
        return self._node("Reshape", values, np.array([-1, *shape], np.int64))

    def _node(self, kind: str, *inputs: str | float | np.ndarray, **settings: Any) -> str:
        operands = [np.array(one, np.float32) if isinstance(one, float) else one for one in inputs]
        self.nodes.append(self.graph.node(kind, *operands, **settings))
        return self.nodes[-1].output[0]
