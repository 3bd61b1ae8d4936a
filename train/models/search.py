"""One step of beam search, as a module, so that it is traced into the step graph with the decoder."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.vocabulary import STOP, Vocabulary
from train.models.contract import Decoder, Memory, State

NEVER = -torch.inf


class Beams(NamedTuple):
    token: Tensor  # [batch, beam]
    score: Tensor  # [batch, beam], falling along the beam
    parent: Tensor  # [batch, beam]
    state: State
    attention: Tensor | None  # [batch, beam, regions], by the slot before this step


class Masks(nn.Module):
    """Added to logits, the mask for a token leaves only what may follow it.

    That is never the unknown or start token, and no caption is empty or stops after a dangling word. After the stop
    word comes only the stop word, with a probability of one, which is how an ended beam keeps its score.
    """

    kinds: Tensor
    rows: Tensor

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        word, first, ended = range(3)
        kinds, rows = torch.full((len(vocabulary),), word), torch.zeros(3, len(vocabulary))
        kinds[[vocabulary.start, *vocabulary.dangling]], kinds[STOP] = first, ended
        rows[:, [vocabulary.unknown, vocabulary.start]] = rows[first, STOP] = rows[ended, STOP + 1 :] = NEVER
        self.register_buffer("kinds", kinds)
        self.register_buffer("rows", rows)

    def forward(self, token: Tensor) -> Tensor:
        return functional.embedding(self.kinds[token], self.rows)


class SearchStep(nn.Module):
    def __init__(self, decoder: Decoder, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.decoder, self.masks = decoder, Masks(vocabulary)

    def log_probabilities(self, hidden: Tensor, token: Tensor) -> Tensor:
        """Log-probabilities of what follows `token`, in a column for each word."""
        return (self.decoder.head(hidden) + self.masks(token)).float().log_softmax(-1)

    def word(self, column: Tensor) -> Tensor:
        return column

    def forward(self, token: Tensor, score: Tensor, state: State, memory: Memory) -> Beams:
        hidden, state, attention = self.decoder.step(token, memory, state)
        offers = self.log_probabilities(hidden, token) + score.unsqueeze(-1)  # [batch, beam, columns]
        score, choice = offers.flatten(1).topk(token.shape[1])
        parent, column = choice.div(offers.shape[-1], rounding_mode="trunc"), choice.fmod(offers.shape[-1])
        state = tuple(part.gather(1, parent.unsqueeze(-1).expand_as(part)) for part in state)
        return Beams(self.word(column), score, parent, state, attention)
