"""Scoring a checkpoint or a results file on a split. `docs/evaluation.md` is the manual.

Only `train.evaluation.sweep`, which runs a checkpoint, imports PyTorch.
"""

from train.evaluation.outcome import Evaluation, Row
from train.evaluation.scorer import Scoring, evaluate_results
from train.evaluation.subjects import SubjectScores, score_subjects

__all__ = ["Evaluation", "Row", "Scoring", "SubjectScores", "evaluate_results", "score_subjects"]
