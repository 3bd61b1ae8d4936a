"""Drawing captions from a decoder."""

from typing import NamedTuple

import torch
from torch import Tensor

from runtime.vocabulary import STOP
from train.models.contract import Decoder, widen
from train.models.model import Model
from train.models.search import Masks

GREEDY = 0.01  # a temperature


class Samples(NamedTuple):
    tokens: Tensor  # [steps, batch, samples]; the stop word pads
    used: Tensor  # bool, of that shape: up to and including each stop word
    logits: Tensor  # [used tokens, vocabulary], over the temperature and masked


def sample(model: Model, decoder: Decoder, features: Tensor, temperatures: list[float]) -> Samples:
    """For each image, a caption at each temperature."""
    memory, state = decoder.start(features)
    state = widen(state, len(temperatures))
    token = torch.full((len(features), len(temperatures)), model.vocabulary.start, device=features.device)
    live = torch.ones_like(token, dtype=torch.bool)
    sharpness = (1 / torch.tensor(temperatures, device=token.device)).expand_as(token)
    masks = None
    tokens: list[Tensor] = []
    used, logits = [], []
    while len(tokens) < model.config.max_steps and live.any():
        hidden, state, _ = decoder.step(token, memory, state)
        offered = decoder.head(hidden[live])
        masks = masks or Masks(model.vocabulary).to(offered)
        logits.append(torch.addcmul(masks(token[live]), offered, sharpness[live].to(offered).unsqueeze(1)))
        cumulative = logits[-1].detach().float().softmax(-1).cumsum(-1)
        draw = (1 - torch.rand_like(cumulative[:, :1])) * cumulative[:, -1:]
        drawn = torch.searchsorted(cumulative, draw).clamp(max=model.vocabulary.unknown - 1)
        token = torch.zeros_like(token).masked_scatter(live, drawn)
        tokens.append(token)
        used.append(live)
        live = token != STOP
    return Samples(torch.stack(tokens), torch.stack(used), torch.cat(logits))
