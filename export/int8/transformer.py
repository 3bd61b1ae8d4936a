"""A vision transformer's blocks in 8 bits, with no calibration.

A few channels of its residual stream are many times the size of the rest. An orthogonal rotation, folded into the
weights on both sides, spreads them over all channels, as in Ashkboos et al. 2024 ("QuaRot"). A normalised row is
then close to a unit Gaussian, so its scale is known in advance. The two products that write to the stream take a
scale per row at run time.

Every QuantizeLinear has a constant scale, since only then does OpenVINO, too, run the products in 8 bits.
"""

import copy
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from onnx import NodeProto
from timm.layers import Attention, AttentionPoolLatent, GELUTanh, Mlp
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from export.graph import MICROSOFT, Graph
from export.int8.levels import symmetric
from train.models.model import Model

PLACEHOLDER = "Blocks"
UNROTATED_BLOCKS = 1  # on the rotated stream, the first block would be half of all the error
UNIT = 4 / 127  # the scale of a normalised row, which is clipped at four standard deviations
MIDDLE = 128  # the zero point of signed values
GELU_LEAST, GELU_ZERO = -0.17, 12  # a GELU's lowest value, and a zero point that leaves room for it
BY_HEAD = [0, 2, 1, 3]  # between `[batch, tokens, heads, size]` and `[batch, heads, tokens, size]`
Dense = tuple[np.ndarray, np.ndarray]  # a weight `[inputs, outputs]`, and a bias


def is_transformer(model: Model) -> bool:
    """Whether the encoder is made of the plain pre-norm blocks that this module knows."""
    network = model.encoder.network
    return (
        type(network) is VisionTransformer
        and isinstance(network.norm, nn.LayerNorm)
        and len(network.blocks) > UNROTATED_BLOCKS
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


class _FoldedPool(nn.Module):
    """Attention from one fixed query, with no key or value for each token. It is exact.

    The query moves into the keys' weights, and tokens are averaged before the values' weights, not after.
    """

    @torch.no_grad()
    def __init__(self, pool: Any) -> None:
        super().__init__()
        self.pool, heads = pool, pool.num_heads
        key, value = pool.kv.weight.view(2, heads, pool.head_dim, -1)
        query = pool.q(pool.latent).view(heads, 1, -1) * pool.scale
        self.scores = nn.Parameter((query @ key)[:, 0].T.contiguous())  # [width, heads]
        self.values = nn.Parameter(value.mT.contiguous())  # [heads, width, head]
        self.bias = nn.Parameter(pool.kv.bias.chunk(2)[1].clone())

    def forward(self, tokens: Tensor) -> Tensor:
        means = (tokens @ self.scores).mT.softmax(-1) @ tokens  # [batch, heads, width]
        pooled = self.pool.proj((means.unsqueeze(2) @ self.values).flatten(1) + self.bias)
        return pooled + self.pool.mlp(self.pool.norm(pooled))


def without_blocks(model: Model) -> Model:
    """A copy that traces one node in place of the blocks, which is also many times as quick."""
    network: Any = model.encoder.network
    swapped: dict[int, nn.Module] = {id(network.blocks): _Placeholder()}
    if model.encoder.pooled and type(network.attn_pool) is AttentionPoolLatent:
        swapped[id(network.attn_pool)] = _FoldedPool(network.attn_pool)
    return copy.deepcopy(model, swapped)


def insert_blocks(graph: Graph, model: Model) -> None:
    """Put the model's blocks, in 8 bits, into an encoder graph that was traced `without_blocks`."""
    placeholder = next(node for node in graph.nodes if node.op_type == PLACEHOLDER)
    network: Any = model.encoder.network
    _, tokens, width = graph.shapes[placeholder.input[0]]
    plain, rotated = _Writer(graph, tokens, width), _RotatedWriter(graph, tokens, width)
    stream = plain.blocks(placeholder.input[0], network.blocks[:UNROTATED_BLOCKS])
    stream = rotated.blocks(rotated.enter(stream), network.blocks[UNROTATED_BLOCKS:])
    rotated.leave(stream, placeholder.output[0])
    graph.replace(placeholder, *plain.nodes, *rotated.nodes)


def _hartley(size: int) -> np.ndarray:
    """The discrete Hartley transform: orthogonal, symmetric, of any size, and with no entry much above the rest."""
    angles = 2 * np.pi * np.outer(range(size), range(size)) / size
    return ((np.cos(angles) + np.sin(angles)) / np.sqrt(size)).astype(np.float32)


def _dense(layer: nn.Linear) -> Dense:
    weight = layer.weight.detach().numpy().T
    return weight, np.zeros_like(weight[0]) if layer.bias is None else layer.bias.detach().numpy()


class _Writer:
    """Writes the nodes of blocks on the model's own stream, `[batch, tokens, width]`, with a scale for each row."""

    def __init__(self, graph: Graph, tokens: int, width: int) -> None:
        self.graph, self.tokens, self.width, self.nodes = graph, tokens, width, list[NodeProto]()
        # A Kronecker product, so that entering and leaving are two small products each.
        outer = max(size for size in range(1, math.isqrt(width) + 1) if width % size == 0)
        self.factors = _hartley(outer), _hartley(width // outer)
        self.signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), width)
        self.rotation = self.signs[:, None] * np.kron(*self.factors)

    def blocks(self, stream: str, blocks: Iterable[Any]) -> str:
        for block in blocks:
            stream = self._feed_forward(self._attend(stream, block), block)
        return stream

    def _read(self, stream: str, norm: nn.LayerNorm, *layers: Dense) -> list[str]:
        """Each layer's result on the normalised stream, which is rotated for the purpose."""
        gain, shift = (part.detach().numpy() * self.signs for part in (norm.weight, norm.bias))
        rows = self._mix(self._node("LayerNormalization", stream, gain, shift, epsilon=norm.eps))
        return self._signed(rows, *((self.rotation.T @ weight, bias) for weight, bias in layers))

    def _writing(self, layer: Dense, layer_scale: Any) -> Dense:
        """The layer, as it adds to the stream."""
        gain = 1 if isinstance(layer_scale, nn.Identity) else layer_scale.gamma.detach().numpy()
        return layer[0] * gain, layer[1] * gain

    def _attend(self, stream: str, block: Any) -> str:
        heads, (weight, bias), out = block.attn.num_heads, _dense(block.attn.qkv), _dense(block.attn.proj)
        size = len(out[0]) // heads
        turn = np.kron(np.eye(heads, dtype=np.float32), _hartley(size))  # of each head's values
        q, k, v = zip(np.split(weight, 3, 1), np.split(bias, 3), strict=True)
        layers = (q[0] * block.attn.scale, q[1] * block.attn.scale), k, (v[0] @ turn, v[1] @ turn)
        query, key, value = (
            self._node("Transpose", self._reshape(part, self.tokens, heads, size), perm=BY_HEAD)
            for part in self._read(stream, block.norm1, *layers)
        )
        # Transposing the keys in a node of their own takes OpenVINO a third as long as the attention.
        scores = self._node("FusedMatMul", query, key, transB=1, domain=MICROSOFT)
        mixed = self._node("MatMul", self._node("Softmax", scores, axis=-1), value)
        mixed = self._reshape(self._node("Transpose", mixed, perm=BY_HEAD), self.tokens, heads * size)
        return self._node(
            "Add", stream, *self._signed(mixed, self._writing((turn @ out[0], out[1]), block.ls1))
        )

    def _feed_forward(self, stream: str, block: Any) -> str:
        # The tanh form is within 0.0005 of this one, far under a step of 8 bits, and slower in both engines.
        hidden = self._node("Gelu", *self._read(stream, block.norm2, _dense(block.mlp.fc1)), domain=MICROSOFT)
        scale = self._row_scale(hidden, 255 - GELU_ZERO, -GELU_LEAST / GELU_ZERO)
        layer = self._writing(_dense(block.mlp.fc2), block.ls2)
        return self._node("Add", stream, *self._by_row(hidden, scale, GELU_ZERO, layer))

    def _signed(self, rows: str, *layers: Dense) -> list[str]:
        return self._by_row(rows, self._row_scale(self._node("Abs", rows), 127, 1e-12), MIDDLE, *layers)

    def _row_scale(self, rows: str, steps: int, least: float) -> str:
        largest = self._node("ReduceMax", rows, np.array([2], np.int64))
        return self._node("Max", self._node("Mul", largest, 1 / steps), least)

    def _by_row(self, rows: str, scale: str, zero: int, *layers: Dense) -> list[str]:
        scaled = self._node("Mul", rows, self._node("Div", 1.0, scale))
        rows = self._node("QuantizeLinear", scaled, 1.0, np.array(zero, np.uint8))
        return [
            self._node("Add", self._node("Mul", self._product(rows, 1.0, zero, weight), scale), bias)
            for weight, bias in layers
        ]

    def _product(self, rows: str, scale: float, zero: int, weight: np.ndarray, *bias: np.ndarray) -> str:
        packed, scales = symmetric(weight, 0)
        operands: list[Any] = [rows, packed, scale, scales[0], np.array(zero, np.uint8), "", *bias]
        return self._node("MatMulIntegerToFloat", *operands, domain=MICROSOFT)

    def _mix(self, values: str) -> str:
        outer, inner = self.factors
        blocks = self._node("MatMul", self._reshape(values, len(outer), len(inner)), inner)
        return self._reshape(self._node("MatMul", outer, blocks), self.tokens, self.width)

    def _reshape(self, values: str, *shape: int) -> str:
        return self._node("Reshape", values, np.array([-1, *shape], np.int64))

    def _node(self, kind: str, *inputs: str | float | np.ndarray, **settings: Any) -> str:
        operands = [np.array(one, np.float32) if isinstance(one, float) else one for one in inputs]
        self.nodes.append(self.graph.node(kind, *operands, **settings))
        return self.nodes[-1].output[0]


class _RotatedWriter(_Writer):
    """The stream is the model's own, less each row's mean, rotated."""

    def enter(self, tokens: str) -> str:
        centred = self._node("Sub", tokens, self._node("ReduceMean", tokens, np.array([-1], np.int64)))
        return self._mix(self._node("Mul", centred, self.signs))

    def leave(self, stream: str, output: str) -> None:
        """The rows' means stay out: the layer norm that follows would remove them."""
        self._node("Mul", self._mix(stream), self.signs, output=output)

    def _read(self, stream: str, norm: nn.LayerNorm, *layers: Dense) -> list[str]:
        """The norm's gain and shift go into the layers, which leaves rows of a known size."""
        gain, shift = norm.weight.detach().numpy(), norm.bias.detach().numpy()
        rows = self._node("SimplifiedLayerNormalization", stream, np.ones_like(gain), epsilon=norm.eps)
        rows = self._node("QuantizeLinear", rows, UNIT, np.array(MIDDLE, np.uint8))
        return [
            self._product(rows, UNIT, MIDDLE, (self.rotation.T * gain) @ weight, bias + shift @ weight)
            for weight, bias in layers
        ]

    def _writing(self, layer: Dense, layer_scale: Any) -> Dense:
        (weight, bias), turn = super()._writing(layer, layer_scale), self.rotation - self.rotation.mean(0)
        return weight @ turn, bias @ turn
