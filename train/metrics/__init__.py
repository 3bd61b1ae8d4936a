"""Caption metrics with pycocoevalcap's values, in NumPy."""

from train.metrics.bootstrap import intervals, paired_interval
from train.metrics.cider import CiderReward
from train.metrics.java import java_score
from train.metrics.scores import References, Scores, score
from train.metrics.tokenizer import tokenize
from train.metrics.wellformed import is_ill_formed

__all__ = [
    "CiderReward",
    "References",
    "Scores",
    "intervals",
    "is_ill_formed",
    "java_score",
    "paired_interval",
    "score",
    "tokenize",
]
