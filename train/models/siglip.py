"""SigLIP's image tower, from its files in transformers' format, as a timm network."""

from pathlib import Path

import torch
from safetensors import safe_open
from timm.layers import resample_abs_pos_embed
from timm.models.vision_transformer import VisionTransformer

NAME = "google/siglip2-base-patch16-224"
ARCHITECTURE = "siglip"
DESCRIPTION = {  # as a timm model's config.json would have it
    "architecture": ARCHITECTURE,
    "pretrained_cfg": {"mean": [0.5] * 3, "std": [0.5] * 3, "fixed_input_size": True},
}
_RENAMED = {  # a part of timm's name for a weight, and transformers'
    "patch_embed.proj": "embeddings.patch_embedding",
    "blocks": "encoder.layers",
    "norm1": "layer_norm1",
    "norm2": "layer_norm2",
    "attn.proj": "self_attn.out_proj",
    "attn_pool.latent": "head.probe",
    "attn_pool.proj": "head.attention.out_proj",
    "attn_pool.norm": "head.layernorm",
    "attn_pool.mlp": "head.mlp",
}


def image_tower(described: dict, size: int, weights: Path) -> VisionTransformer:
    """`described` is the model's config.json, which leaves out the sizes of the base model."""
    sizes = described.get("vision_config", {})
    width, patch = sizes.get("hidden_size", 768), sizes.get("patch_size", 16)
    with torch.device("meta"):
        tower = VisionTransformer(
            size,
            patch,
            num_classes=0,
            global_pool="map",
            embed_dim=width,
            depth=sizes.get("num_hidden_layers", 12),
            num_heads=sizes.get("num_attention_heads", 12),
            mlp_ratio=sizes.get("intermediate_size", 3072) / width,
            class_token=False,
            act_layer="gelu_tanh",
        )
    with safe_open(weights, "pt") as file:
        state = {name: _weight(file, name, size // patch) for name in tower.state_dict()}
    tower.load_state_dict(state, assign=True)
    return tower


def _weight(file: safe_open, name: str, side: int) -> torch.Tensor:
    def read(theirs: str) -> torch.Tensor:
        return file.get_tensor(f"vision_model.{theirs}").float().clone()

    layer, _, kind = name.rpartition(".")
    if name == "pos_embed":
        places = read("embeddings.position_embedding.weight").unsqueeze(0)
        return resample_abs_pos_embed(places, [side, side], num_prefix_tokens=0)
    if layer == "norm":
        return read(f"post_layernorm.{kind}")
    if layer in ("attn_pool.q", "attn_pool.kv"):
        query, *others = read(f"head.attention.in_proj_{kind}").chunk(3)
        return query if layer.endswith("q") else torch.cat(others)
    for ours, theirs in _RENAMED.items():
        name = name.replace(ours, theirs)
    if "attn.qkv" in name:
        return torch.cat([read(name.replace("attn.qkv", f"self_attn.{part}_proj")) for part in "qkv"])
    return read(name)
