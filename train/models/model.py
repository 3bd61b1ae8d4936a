"""A whole captioning model: an encoder, its decoders, its words and its confidence."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.beams import Postprocessor
from runtime.options import DEFAULT_BEAM, Search
from runtime.vocabulary import Vocabulary
from train.models import DESIGNS
from train.models.contract import Decoder, Sizes
from train.models.encoders import Encoder, EncoderConfig
from train.models.rehearsal_set import RehearsalSet

PROTOTYPES = 64


@dataclass(frozen=True)
class ModelConfig:
    design: str
    encoder: EncoderConfig
    embedding: int
    hidden: int
    normalise: bool = False
    dropout: float = 0.0
    feature_dropout: float = 0.0
    max_steps: int = 24
    length_penalty: float = 0.0
    summary: bool = False  # see `Sizes`
    unsure_below: float | None = None  # None until a confidence that is about the subject has been fitted


class Confidence(nn.Module):
    """The image's part of the confidence logit: what it looks like, and how near it is to the training photos."""

    centre: Tensor
    prototypes: Tensor
    weight: Tensor
    bias: Tensor
    evidence_weights: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("prototypes", torch.zeros(channels, PROTOTYPES))
        self.register_buffer("weight", torch.zeros(channels + 1, 1))
        self.register_buffer("bias", torch.zeros(1))
        self.register_buffer("evidence_weights", torch.zeros(2))

    def direction(self, pooled: Tensor) -> Tensor:
        return functional.layer_norm(
            functional.layer_norm(pooled, pooled.shape[-1:]) - self.centre, pooled.shape[-1:]
        )

    def describe(self, pooled: Tensor) -> Tensor:
        direction = self.direction(pooled)
        return torch.cat([direction, (direction @ self.prototypes).amax(-1, keepdim=True)], -1)

    def forward(self, features: Tensor) -> Tensor:
        return self.describe(features.mean(1)) @ self.weight + self.bias  # [batch, 1]


class Model(nn.Module):
    def __init__(self, config: ModelConfig, vocabulary: Vocabulary) -> None:
        super().__init__()
        design = DESIGNS[config.design]
        self.config, self.vocabulary, self.reversed = config, vocabulary, design.reversed
        self.encoder = Encoder(config.encoder)
        self.encoder.network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        sizes = Sizes(
            len(vocabulary),
            self.encoder.regions,
            self.encoder.channels,
            config.embedding,
            config.hidden,
            config.dropout,
            config.feature_dropout,
            config.normalise,
            config.summary,
            self.encoder.regions > config.encoder.grid**2,
        )
        self.decoders: list[Decoder] = nn.ModuleList(design.decoder(sizes) for _ in self.reversed)  # type: ignore[assignment]
        self.confidence = Confidence(self.encoder.channels)
        self.rehearsal: RehearsalSet | None = None
        self.eval()

    def train(self, mode: bool = True) -> "Model":
        """The encoder stays in evaluation mode: batches this small would spoil its batch norm."""
        super().train(mode)
        self.encoder.eval()
        return self

    def tune_encoder(self) -> None:
        """Let training change the encoder; from now on checkpoints hold its weights."""
        self.encoder.config = replace(self.encoder.config, tuned=True)
        self.config = replace(self.config, encoder=self.encoder.config)
        parameters = list(self.encoder.parameters())
        # The first layers are generic, and the costliest.
        for parameter in parameters[len(parameters) // 4 :]:
            parameter.requires_grad_(True)
        for layer in self.encoder.modules():
            if isinstance(layer, nn.Conv2d) and layer.groups > 1:
                layer.requires_grad_(False)  # few weights, whose gradients would take most of a CPU's time

    @property
    def device(self) -> torch.device:
        return self.encoder.mean.device

    def search(self, beam: int = DEFAULT_BEAM, direction: str = "combined") -> Search:
        return Search(beam, self.config.max_steps, self.config.length_penalty, direction)

    def postprocessor(self) -> Postprocessor:
        weights = self.confidence.evidence_weights.tolist()
        grid, sentinel = self.config.encoder.grid, self.decoders[0].sentinel
        return Postprocessor(
            self.vocabulary, self.config.length_penalty, weights, grid, sentinel, self.config.unsure_below
        )
