"""Frozen transformers in 8 bits, for the hours that features and labels take on a CPU.

oneDNN's integer products are twice as fast as its bf16 ones. Activations are scaled row by row, so nothing
is calibrated, and no image affects another. SigLIP2's embeddings keep a cosine of 0.995 to fp32's.
"""

import copy

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn

from train import hardware

ZERO = 128  # the unsigned level that stands for 0


def available() -> bool:
    """Without VNNI the products saturate, and without bf16 the layers between them are slow."""
    return hardware.device().type == "cpu" and hardware.has_bfloat16() and torch.cpu._is_vnni_supported()


class Int8Linear(nn.Module):
    """A linear layer from bf16 to bf16, with a scale for each row of its input and of its weights."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight = layer.weight.detach().float()
        self.scales = weight.abs().amax(1).clamp(min=1e-12) / 127
        quantised = (weight / self.scales.unsqueeze(1)).round().to(torch.int8)
        self.packed = torch.ops.onednn.qlinear_prepack(quantised, None)
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)
        self.bias = (torch.zeros(len(weight)) if layer.bias is None else layer.bias.detach()).bfloat16()

    def forward(self, values: Tensor) -> Tensor:
        rows = values.bfloat16().flatten(0, -2)
        # Without their signs, floats sort as the integers with the same bits, which is faster.
        largest = (rows.view(torch.int16) & 0x7FFF).amax(1, keepdim=True).view(torch.bfloat16)
        scale = largest.clamp_(min=1e-12) / 126
        quantised = rows.float().mul_(1 / scale.float()).add_(ZERO + 0.5).to(torch.uint8)
        product = torch.ops.onednn.qlinear_pointwise(
            quantised,
            1.0,
            ZERO,
            self.packed,
            self.scales,
            self.zeros,
            None,
            1.0,
            0,
            torch.bfloat16,
            "none",
            [],
            "",
        )
        return torch.addcmul(self.bias, product, scale, out=product).unflatten(0, values.shape[:-1])


class _Attention(nn.Module):
    """timm's attention in plain products: on a CPU, torch's fused kernel takes twice as long in bf16."""

    def __init__(self, attention: nn.Module) -> None:
        super().__init__()
        self.qkv, self.proj = Int8Linear(attention.qkv), Int8Linear(attention.proj)  # type: ignore[arg-type]
        self.heads, self.scale = attention.num_heads, attention.scale

    def forward(self, values: Tensor, **_: object) -> Tensor:
        parts = self.qkv(values).unflatten(-1, (3, self.heads, -1)).permute(0, 2, 3, 1, 4)
        mixed = [((q * self.scale) @ k.mT).softmax(-1) @ v for q, k, v in parts]  # each [heads, tokens, size]
        return self.proj(torch.stack([heads.transpose(0, 1) for heads in mixed]).flatten(2))


def accelerated(network: nn.Module) -> nn.Module | None:
    """A bf16 copy of a timm vision transformer with its blocks in 8 bits; None for other networks and CPUs."""
    blocks = {name: block for name, block in network.named_modules() if _is_plain(block)}
    if not blocks or not available():
        return None
    fast = copy.deepcopy(network).bfloat16()
    for name, block in blocks.items():
        fast.set_submodule(f"{name}.attn", _Attention(block.attn))
        fast.set_submodule(f"{name}.mlp.fc1", Int8Linear(block.mlp.fc1))
        fast.set_submodule(f"{name}.mlp.act", nn.GELU())  # within 0.001 of the tanh form, and faster
        fast.set_submodule(f"{name}.mlp.fc2", Int8Linear(block.mlp.fc2))
    return fast


def _is_plain(block: nn.Module) -> bool:
    if type(block) is not Block or type(block.mlp).__name__ != "Mlp":
        return False
    unnormalised = all(isinstance(norm, nn.Identity) for norm in (block.attn.q_norm, block.attn.norm))
    return unnormalised and type(block.mlp.act).__name__ in ("GELU", "GELUTanh")
