"""SmolVLM's forward pass for a CPU, on the weights that transformers loads.

Every photo has the same prompt and the same number of tokens, so nothing is padded or masked.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Linear = Callable[[nn.Linear], nn.Module]  # gives the layer that stands in for a linear one

PREFILL_PHOTOS = 8  # more would push the activations out of the cache
LARGEST_TOTAL = 2.0**100  # of a row of attention's weights; floats overflow at 2 ** 128


def _joined(*layers: nn.Linear) -> nn.Linear:
    """One layer with the outputs of all, so that their input is quantised once."""
    joined = nn.Linear(layers[0].in_features, 1, bias=layers[0].bias is not None, device="meta")
    joined.weight = nn.Parameter(torch.cat([layer.weight for layer in layers]))
    if joined.bias is not None:
        joined.bias = nn.Parameter(torch.cat([layer.bias for layer in layers]))
    return joined


def attend(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
    """One head's attention; each is `[patches, size]`.

    With centred keys, each row of scores has a mean of zero, which spares softmax's search for the largest.
    """
    weights = ((q * (scale / math.log(2))) @ (k - k.mean(0)).T).exp2_()
    totals = weights.sum(1, keepdim=True)
    if totals.max() < LARGEST_TOTAL:
        return (weights @ v).div_(totals)
    return ((q * scale) @ k.T).softmax(-1) @ v


class _ImageBlock(nn.Module):
    def __init__(self, layer: Any, linear: Linear) -> None:
        super().__init__()
        attention = layer.self_attn
        self.heads, self.scale = attention.num_heads, attention.scale
        self.norm1, self.norm2 = layer.layer_norm1, layer.layer_norm2
        self.qkv = linear(_joined(attention.q_proj, attention.k_proj, attention.v_proj))
        self.out, self.fc1, self.fc2 = map(linear, (attention.out_proj, layer.mlp.fc1, layer.mlp.fc2))

    def forward(self, x: Tensor) -> Tensor:  # [patches, width]
        heads = self.qkv(self.norm1(x)).unflatten(1, (3, self.heads, -1)).permute(2, 1, 0, 3).contiguous()
        # A head at a time stays in the cache, and takes under half as long as torch's fused kernel in bf16.
        x = x + self.out(torch.cat([attend(q, k, v, self.scale) for q, k, v in heads], 1))
        return x + self.fc2(F.gelu(self.fc1(self.norm2(x))))  # within 0.001 of the tanh form, and faster


class ImageTower(nn.Module):
    """From one photo's pixels, `[3, size, size]`, to its tokens, `[tokens, width]`."""

    def __init__(self, model: Any, size: int, linear: Linear) -> None:
        super().__init__()
        tower, embeddings = model.model.vision_model, model.model.vision_model.embeddings
        side = size // embeddings.patch_size
        self.patches = embeddings.patch_embedding
        grid = embeddings.position_embedding.weight.T.unflatten(1, (embeddings.num_patches_per_side, -1))
        positions = F.interpolate(grid[None].float(), (side, side), mode="bicubic")
        self.positions = positions[0].flatten(1).T.to(grid.dtype).contiguous()
        self.blocks = nn.Sequential(*(_ImageBlock(layer, linear) for layer in tower.encoder.layers))
        self.norm, self.connector = tower.post_layernorm, model.model.connector

    def forward(self, pixels: Tensor) -> Tensor:
        x = self.positions + self.patches(pixels.to(self.positions.dtype)).flatten(1).T
        return self.connector(self.norm(self.blocks(x))[None])[0]


class _TextBlock(nn.Module):
    def __init__(self, layer: Any, config: Any, linear: Linear) -> None:
        super().__init__()
        attention, mlp = layer.self_attn, layer.mlp
        self.heads, self.groups = config.num_attention_heads, config.num_key_value_heads
        self.scale = attention.scaling
        self.norm1, self.norm2 = layer.input_layernorm, layer.post_attention_layernorm
        self.qkv = linear(_joined(attention.q_proj, attention.k_proj, attention.v_proj))
        self.gate_up = linear(_joined(mlp.gate_proj, mlp.up_proj))
        self.out, self.down = linear(attention.o_proj), linear(mlp.down_proj)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, cache: Tensor, start: int) -> Tensor:
        """`x` is `[rows, new, width]`, and `cache` is `[rows, 2, groups, positions, size]`."""
        new, stop = x.shape[1], start + x.shape[1]
        heads = self.qkv(self.norm1(x)).unflatten(2, (self.heads + 2 * self.groups, -1)).transpose(1, 2)
        qk, v = heads.split([self.heads + self.groups, self.groups], 1)
        q, k = (qk * cos + qk.roll(qk.shape[-1] // 2, -1) * sin).split([self.heads, self.groups], 1)
        cache[:, 0, :, start:stop], cache[:, 1, :, start:stop] = k, v
        keys, values = cache[:, :, :, :stop].unbind(1)
        if new == 1:  # the heads of a group share their keys, so they can pass as its queries
            mixed = F.scaled_dot_product_attention(
                q.reshape(len(x), self.groups, -1, q.shape[-1]).float(), keys, values, scale=self.scale
            ).reshape(q.shape)
        else:
            mixed = F.scaled_dot_product_attention(
                q.float(), keys, values, is_causal=True, scale=self.scale, enable_gqa=True
            )
        x = x + self.out(mixed.to(x.dtype).transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.norm2(x)).chunk(2, -1)
        return x + self.down(F.silu(gate) * up)


class LanguageModel(nn.Module):
    """Greedy decoding in which a finished row costs nothing more."""

    def __init__(self, model: Any, linear: Linear) -> None:
        super().__init__()
        text, self.config = model.model.text_model, model.config.text_config
        self.embed, self.rotary, self.norm = text.embed_tokens, text.rotary_emb, text.norm
        self.blocks = nn.ModuleList(_TextBlock(layer, self.config, linear) for layer in text.layers)
        self.head = linear(model.lm_head)

    def generate(
        self, prompts: Tensor, stops: list[int], barred: list[int], max_tokens: int
    ) -> list[list[int]]:
        """The tokens that follow each of the embedded `prompts`, up to and including the first of `stops`.

        No answer begins with a token of `barred`.
        """
        count, length = prompts.shape[:2]
        cos, sin = (part[0] for part in self.rotary(prompts, torch.arange(length + max_tokens)[None]))
        sin[:, : sin.shape[1] // 2] *= -1
        groups = self.config.num_key_value_heads
        cache = torch.empty(count, len(self.blocks), 2, groups, length + max_tokens, cos.shape[1])

        def run(x: Tensor, rows: Tensor, start: int) -> Tensor:
            span = slice(start, start + x.shape[1])
            for index, block in enumerate(self.blocks):
                x = block(x, cos[span], sin[span], rows[:, index], start)
            return x[:, -1]

        parts = zip(prompts.split(PREFILL_PHOTOS), cache.split(PREFILL_PHOTOS), strict=True)
        hidden = torch.cat([run(x, rows, 0) for x, rows in parts])
        answers: list[list[int]] = [[] for _ in range(count)]
        owners = torch.arange(count)  # the photo in each row
        for step in range(max_tokens):
            logits = self.head(self.norm(hidden))
            if step == 0:
                logits[:, barred] = -torch.inf
            tokens = logits.argmax(-1)
            for owner, token in zip(owners.tolist(), tokens.tolist(), strict=True):
                answers[owner].append(token)
            finished = torch.isin(tokens, torch.tensor(stops))
            live = int((~finished).sum())
            if not live or step == max_tokens - 1:
                break
            # The last live rows move into the gaps, so that the rest of the cache is not copied.
            gaps, movers = finished[:live].nonzero()[:, 0], live + (~finished[live:]).nonzero()[:, 0]
            for values in (cache, owners, tokens):
                values[gaps] = values[movers]
            owners = owners[:live]
            hidden = run(self.embed(tokens[:live, None]), cache[:live], length + step)
        return answers
