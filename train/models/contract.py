"""What a model must provide. Training, sampling, the reference and the exported graphs call nothing else."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from train.loop.recipe import Recipe
from train.models.encoders import EncoderConfig

Memory = tuple[Tensor, ...]  # each [batch, ...]: shared by an image's beams, never copied or reordered
State = tuple[Tensor, ...]  # each [batch, beam, size]


class Step(NamedTuple):
    hidden: Tensor  # [batch, beam, size]
    state: State
    attention: Tensor | None = None  # [batch, beam, regions]


@dataclass(frozen=True)
class Sizes:
    words: int  # ids, the unknown and start tokens included
    regions: int
    channels: int
    embedding: int
    hidden: int
    dropout: float
    feature_dropout: float
    normalise: bool  # layer norm on the encoder's features
    summary: bool = False  # the whole image has a projection of its own, in designs that read it apart
    pooled: bool = False  # the last region is the encoder's vector for the whole image


class Decoder(nn.Module, ABC):
    attends = False  # steps give attention weights
    sentinel = False  # the last of those weights is for language, not for a place in the image
    embed: nn.Embedding
    output: nn.Linear  # the head's last layer: a row per word

    @abstractmethod
    def start(self, features: Tensor) -> tuple[Memory, State]:
        """Everything that depends on the image alone. `features` is `[batch, regions, channels]`; beam is 1."""

    @abstractmethod
    def step(self, token: Tensor, memory: Memory, state: State) -> Step:
        """Read one word per beam, `[batch, beam]`."""

    @abstractmethod
    def head(self, hidden: Tensor) -> Tensor:
        """Logits for any stack of hidden vectors."""


def widen(state: State, beam: int) -> State:
    return tuple(part.expand(-1, beam, -1) for part in state)


def forced(decoder: Decoder, features: Tensor, inputs: Tensor) -> Tensor:
    """Teacher forcing: the hidden vectors `[steps, batch, beam, size]` for `inputs` `[steps, batch, beam]`."""
    memory, state = decoder.start(features)
    state, hidden = widen(state, inputs.shape[2]), []
    for token in inputs:
        step = decoder.step(token, memory, state)
        state = step.state
        hidden.append(step.hidden)
    return torch.stack(hidden)


@dataclass(frozen=True)
class Design:
    """A registry entry: an architecture, and the ways to train it."""

    decoder: type[Decoder]
    encoder: EncoderConfig
    embedding: int
    hidden: int
    recipes: dict[str, Recipe]
    reversed: tuple[bool, ...] = (False,)  # one decoder each; True reads right to left
    summary: bool = False  # see `Sizes`
