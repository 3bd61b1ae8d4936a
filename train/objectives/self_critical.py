"""Self-critical training (Rennie et al. 2017): sample captions, and favour those with a better CIDEr-D."""

import numpy as np
import torch
from torch import Tensor, nn

from runtime.vocabulary import STOP
from train.inputs.batches import Batch, Corpus
from train.metrics import CiderReward
from train.models.contract import Decoder, widen
from train.models.model import Model
from train.models.search import Masks
from train.objectives.cross_entropy import cross_entropy

SAMPLES = 5  # per image; each one's baseline is the mean reward of the others
ENDING = 0.02  # a word may end a caption if it does in this share of its uses
TEMPERATURE = 0.6  # samples stay near the captions that a search finds, and clear of label smoothing's noise


class Reward:
    """CIDEr-D, if the caption repeats nothing and stops after a word on which captions do stop; else nothing.

    CIDEr-D alone teaches captions to end in "with a". Counting the stop word as a word mends that too, but
    favours stock endings, and scored lower on validation.
    """

    def __init__(self, references: list[list[list[int]]], words: int) -> None:
        self.cider = CiderReward(references)
        captions = [ids for image in references for ids in image if ids]
        uses = np.bincount([token for ids in captions for token in ids], minlength=words)
        self.may_end = np.bincount([ids[-1] for ids in captions], minlength=len(uses)) > ENDING * uses

    def __call__(self, images: np.ndarray, tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """`lengths` count the stop word."""
        rows = np.arange(len(tokens))
        ends_well = (tokens[rows, lengths - 1] == STOP) & self.may_end[
            tokens[rows, (lengths - 2).clip(min=0)]
        ]
        return self.cider(images, tokens, lengths - 1) * (ends_well & ~repeats(tokens, lengths - 1))


def repeats(tokens: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Which rows say a word or a pair of words twice running, or any three words twice."""
    place = np.arange(tokens.shape[1])
    words = np.where(place < lengths[:, None], tokens, -1 - place)  # what lies past the end matches nothing
    same = words[:, :, None] == words[:, None]  # [rows, place, place]
    pairs = same[:, :-1, :-1] & same[:, 1:, 1:]
    triples = pairs[:, :-1, :-1] & pairs[:, 1:, 1:]
    running = same.diagonal(1, 1, 2).any(1) | pairs.diagonal(2, 1, 2).any(1)
    return running | np.triu(triples, 1).any((1, 2))


class SelfCritical(nn.Module):
    def __init__(self, model: Model, corpus: Corpus) -> None:
        super().__init__()
        self.rewards = [
            Reward(
                [[ids[::-1] if reverse else ids for ids in image] for image in corpus.references],
                len(model.vocabulary),
            )
            for reverse in model.reversed
        ]

    def forward(self, model: Model, batch: Batch, features: Tensor) -> tuple[Tensor, float]:
        """The loss to differentiate, and the samples' mean reward."""
        total, mean = features.new_zeros((), dtype=torch.float32), 0.0
        for decoder, reward_of in zip(model.decoders, self.rewards, strict=True):
            tokens, used, logits = _sample(model, decoder, features)
            flat, lengths = tokens.flatten(1).T.cpu().numpy(), used.sum(0).flatten().cpu().numpy()
            reward = reward_of(np.repeat(batch.images, SAMPLES), flat, lengths).reshape(-1, SAMPLES)
            advantage = (reward - reward.mean(1, keepdims=True)) * SAMPLES / (SAMPLES - 1)
            weights = torch.from_numpy(advantage).to(total).expand_as(used)[used] / len(logits)
            total = total + cross_entropy(logits, tokens[used], weights)
            mean += reward.mean() / len(self.rewards)
        return total, mean


def _sample(model: Model, decoder: Decoder, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Tokens and the mask of real ones, `[steps, batch, samples]`, and the real ones' logits `[words, vocabulary]`."""
    memory, state = decoder.start(features)
    state = widen(state, SAMPLES)
    token = torch.full((len(features), SAMPLES), model.vocabulary.start, device=features.device)
    live, masks = torch.ones_like(token, dtype=torch.bool), Masks(model.vocabulary).to(features.device)
    tokens: list[Tensor] = []
    used, logits = [], []
    while len(tokens) < model.config.max_steps and live.any():
        hidden, state, _ = decoder.step(token, memory, state)
        offered = decoder.head(hidden[live]) / TEMPERATURE
        logits.append(offered + masks.to(offered.dtype)(token[live]))
        cumulative = logits[-1].detach().float().softmax(-1).cumsum(-1)
        drawn = torch.searchsorted(cumulative, torch.rand_like(cumulative[:, :1]) * cumulative[:, -1:])
        token = torch.zeros_like(token).masked_scatter(live, drawn.clamp(max=model.vocabulary.unknown - 1))
        tokens.append(token)
        used.append(live)
        live = token != STOP
    return torch.stack(tokens), torch.stack(used), torch.cat(logits)
