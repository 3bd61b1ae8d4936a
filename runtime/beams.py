"""From the tokens and parents that a search recorded to a caption. PyTorch and every engine share this."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from runtime.errors import ModelError
from runtime.result import UNSTATED_UNSURE_BELOW, Caption
from runtime.vocabulary import STOP, Vocabulary, sentence


class Trace(NamedTuple):
    """One decoder's search over one image."""

    tokens: Sequence[Sequence[int]]  # [steps][beam]
    parents: Sequence[Sequence[int]]  # [steps][beam]: the slot, one step earlier, that each token continues
    scores: Sequence[float]  # [beam], after the last step, falling
    reversed: bool = False
    attention: np.ndarray | None = None  # [steps, beam, regions], by the slot before that step


class Hypothesis(NamedTuple):
    tokens: list[int]  # in the order generated, with the stop word if it ended
    slots: list[int]  # the slot that produced each token
    score: float
    trace: Trace

    @property
    def ended(self) -> bool:
        return self.tokens[-1] == STOP


def first_scores(batch: int, beam: int) -> np.ndarray:
    """A search starts with one live beam, or the first step would fill the beam with one word."""
    scores = np.full((batch, beam), -np.inf, np.float32)
    scores[:, 0] = 0
    return scores


def settled(token: np.ndarray, length_penalty: float) -> list[bool]:
    """Which images of `token` `[batch, beam]` no further step can change.

    Scores only fall, so with no length penalty an ended best beam cannot be overtaken.
    """
    rows = token.tolist()  # at these sizes, several times as fast as NumPy
    return [not any(row) for row in rows] if length_penalty else [row[0] == STOP for row in rows]


def winner(traces: Iterable[Trace], length_penalty: float) -> Hypothesis | None:
    """The best ended hypothesis, else the best unfinished one; None if no score is a number."""
    found = []
    for trace in traces:
        for slot, score in enumerate(trace.scores):
            if math.isfinite(score):
                found.append(_backtrack(trace, slot))
                if not length_penalty and found[-1].ended:
                    break
    return max(
        found, key=lambda one: (one.ended, one.score / len(one.tokens) ** length_penalty), default=None
    )


def _backtrack(trace: Trace, slot: int) -> Hypothesis:
    score, tokens, slots = trace.scores[slot], [], []
    for step_tokens, step_parents in zip(trace.tokens[::-1], trace.parents[::-1], strict=True):
        tokens.append(step_tokens[slot])
        slot = step_parents[slot]
        slots.append(slot)
    tokens.reverse()
    slots.reverse()
    length = tokens.index(STOP) + 1 if STOP in tokens else len(tokens)
    return Hypothesis(tokens[:length], slots[:length], score, trace)


def evidence(best: Hypothesis) -> tuple[float, float]:
    """What confidence takes from the search: the score per token, and the number of tokens."""
    return best.score / len(best.tokens), len(best.tokens)


@dataclass(frozen=True)
class Postprocessor:
    """What it takes to turn a model's traces into captions."""

    vocabulary: Vocabulary
    length_penalty: float
    evidence_weights: Sequence[float]
    grid: int
    sentinel: bool
    unsure_below: float | None = None  # as the model states it, if it does

    def caption(self, traces: Iterable[Trace], prior: float) -> Caption | ModelError:
        """`prior` is the image's own part of the confidence, as a logit."""
        best = winner(traces, self.length_penalty)
        if best is None or math.isnan(prior):
            return ModelError("the model's scores for this image are not numbers; try --precision fp32")
        order = slice(None, None, -1 if best.trace.reversed else 1)
        words = tuple([self.vocabulary.words[token] for token in best.tokens if token != STOP][order])
        logit = prior + sum(w * x for w, x in zip(self.evidence_weights, evidence(best), strict=True))
        attention = grounding = None
        if best.trace.attention is not None:
            weights = best.trace.attention[range(len(words)), best.slots[: len(words)]][order].astype(
                np.float32
            )
            attention = weights[:, : self.grid**2].reshape(-1, self.grid, self.grid)
            grounding = 1 - weights[:, -1] if self.sentinel else None
        confidence = (1 + math.tanh(logit / 2)) / 2
        threshold = UNSTATED_UNSURE_BELOW if self.unsure_below is None else self.unsure_below
        return Caption(
            sentence(words), confidence, best.score, not best.ended, words, attention, grounding, threshold
        )

    def captions(self, traces: Iterable[Iterable[Trace]], priors: Iterable[float]) -> list[Caption]:
        """A caption for each image, or the first one's error."""
        captions = []
        for searched, prior in zip(traces, priors, strict=True):
            if isinstance(caption := self.caption(searched, prior), ModelError):
                raise caption
            captions.append(caption)
        return captions
