"""Any timm network, or SigLIP, as an encoder: uint8 pixels in, a grid of feature vectors out."""

import copy
import json
from dataclasses import dataclass, replace
from pathlib import Path

import timm
import torch
from huggingface_hub import hf_hub_download, try_to_load_from_cache
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.flop_counter import FlopCounterMode

from runtime.errors import EdgecapError
from runtime.files import sha256
from train.models import siglip
from train.models.accelerated import accelerated

FILES = ("config.json", "model.safetensors")


@dataclass(frozen=True)
class EncoderConfig:
    name: str  # a timm or SigLIP model on the Hugging Face hub, or a folder holding its two files
    size: int  # images are squashed to size x size
    grid: int  # cells a side; 1 takes the vector that feeds the network's classifier
    tuned: bool = False  # training changed the weights, so the checkpoint holds them
    # What `pinned` reads from the model's files:
    sha256: str = ""
    architecture: str = ""
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    fixed_size: bool = False

    def pinned(self) -> "EncoderConfig":
        folder = weights_folder(self.name)
        described = json.loads((folder / FILES[0]).read_bytes())
        if described.get("model_type") == siglip.ARCHITECTURE:
            described = siglip.DESCRIPTION
        if "pretrained_cfg" not in described:
            raise EdgecapError(
                f"{self.name} is neither a timm nor a SigLIP model; choose one from huggingface.co/timm"
            )
        preparation = described["pretrained_cfg"]
        return replace(
            self,
            name=str(folder.resolve()) if Path(self.name).is_dir() else self.name,
            sha256=sha256(folder / FILES[1]),
            architecture=described["architecture"],
            mean=tuple(preparation["mean"]),
            std=tuple(preparation["std"]),
            fixed_size=preparation.get("fixed_input_size", False),
        )


def weights_folder(name: str) -> Path:
    """Find an encoder's files. The hub is asked only for what is not on this machine."""
    from huggingface_hub.constants import HF_HOME

    copied = Path(HF_HOME) / "edgecap" / Path(name).name
    for folder in (Path(name), copied):
        if all((folder / file).is_file() for file in FILES):
            return folder
    repository = name if "/" in name else f"timm/{name}"
    try:
        paths = [
            cached
            if isinstance(cached := try_to_load_from_cache(repository, file), str)
            else hf_hub_download(repository, file)
            for file in FILES
        ]
    except (OSError, ValueError) as error:
        raise EdgecapError(
            f"cannot fetch the encoder {name} ({type(error).__name__}); check its name, or copy "
            f"{' and '.join(FILES)} from https://huggingface.co/{repository} to {copied}"
        ) from error
    return Path(paths[1]).parent


class Encoder(nn.Module):
    """Gives `[batch, regions, channels]`: the grid row by row, then a transformer's class token or pooled vector."""

    mean: Tensor
    scale: Tensor
    pool: Tensor | None

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.network = _network(config)
        # MobileNetV3 and V4 have a large layer after pooling.
        if config.grid > 1 and hasattr(self.network, "norm_head"):
            self.network.conv_head = self.network.norm_head = nn.Identity()
        # A whole row of means, because engines broadcast slowly over a last axis of 3.
        self.register_buffer("mean", 255 * torch.tensor(config.mean).repeat(config.size, 1), persistent=False)
        self.register_buffer("scale", 1 / (255 * torch.tensor(config.std).view(1, 3, 1, 1)), persistent=False)
        self.register_buffer("pool", None, persistent=False)
        self.eval().requires_grad_(False)
        self.pooled = (
            config.architecture == siglip.ARCHITECTURE
        )  # its embedding of the image is the last region
        _, found, self.channels = self(torch.zeros(1, config.size, config.size, 3, dtype=torch.uint8)).shape
        self.prefix = 0 if config.grid == 1 else getattr(self.network, "num_prefix_tokens", 0) + self.pooled
        self.regions = config.grid**2 + min(self.prefix, 1)
        if found != self.regions or self.prefix:
            self.pool = _pooling(found - self.prefix, self.prefix, config.grid)

    def forward(self, pixels: Tensor) -> Tensor:
        images = (pixels.float() - self.mean).permute(0, 3, 1, 2) * self.scale
        if self.config.grid == 1:
            return self.network(images).unsqueeze(1)
        features = self.network.forward_features(images)  # type: ignore[operator]
        if self.pooled:
            features = torch.cat([self.network.attn_pool(features).unsqueeze(1), features], 1)  # type: ignore[operator]
        if features.dim() == 4:
            channels_last = getattr(self.network, "output_fmt", "NCHW") == "NHWC"
            features = (features if channels_last else features.permute(0, 2, 3, 1)).flatten(1, 2)
        return features if self.pool is None else self.pool @ features

    def fastest(self) -> "Encoder":
        """This encoder, or a faster and less exact copy to run under mixed precision."""
        if (network := accelerated(self.network)) is None:
            return self
        return copy.deepcopy(self, {id(self.network): network})

    def gflops(self) -> float:
        """Billions of operations for one image."""
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            self(self.mean.new_zeros(1, self.config.size, self.config.size, 3))
        return counter.get_total_flops() / 1e9


def _network(config: EncoderConfig) -> nn.Module:
    options: dict = {"num_classes": 0, **({"img_size": config.size} if config.fixed_size else {})}
    is_siglip = config.architecture == siglip.ARCHITECTURE
    if config.tuned and not is_siglip:
        return timm.create_model(config.architecture, **options)
    folder = weights_folder(config.name)
    if sha256(folder / FILES[1]) != config.sha256:
        raise EdgecapError(
            f"{folder / FILES[1]} is not the encoder that this model was trained on; "
            f"restore the file with SHA-256 {config.sha256}, or train again"
        )
    if is_siglip:
        return siglip.image_tower(
            json.loads((folder / FILES[0]).read_bytes()), config.size, folder / FILES[1]
        )
    return timm.create_model(f"local-dir:{folder}", pretrained=True, **options)


def _pooling(cells: int, prefix: int, grid: int) -> Tensor:
    """Average pooling as a `[regions, tokens]` matrix, which exports for any pair of sizes."""
    side = round(cells**0.5)
    pooled = functional.adaptive_avg_pool2d(torch.eye(cells).view(cells, side, side), grid).flatten(1).T
    class_token = torch.eye(prefix + cells)[: min(prefix, 1)]
    return torch.cat([functional.pad(pooled, (prefix, 0)), class_token])
