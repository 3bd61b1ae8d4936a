"""Cross-entropy with teacher forcing: plain, smoothed, weighted by consensus, or towards a teacher's words."""

from typing import Any

import torch
from torch import Tensor, nn

from train.inputs.batches import Batch, Targets
from train.models.contract import Decoder, forced
from train.models.model import Model
from train.objectives.distillation import Distillation


class _CrossEntropy(torch.autograd.Function):
    """Each position's loss times `weights`, summed. The gradient is made in the one pass over the logits."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, targets: Tensor, weights: Tensor, smoothing: float, soft: Tensor | None
    ) -> Tensor:
        chosen = torch.arange(len(targets), device=targets.device), targets
        gradient = logits.softmax(-1)
        hard = 1 - smoothing if soft is None else 0.5
        loss = -gradient[chosen].float().clamp(min=1e-30).log() @ weights
        gradient.sub_(smoothing / logits.shape[1]) if soft is None else gradient.sub_(soft, alpha=1 - hard)
        gradient[chosen] -= hard
        ctx.save_for_backward(gradient, weights)
        return loss

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None, None, None, None]:  # type: ignore[override]
        gradient, weights = ctx.saved_tensors
        return gradient.mul_((outer * weights).to(gradient.dtype).unsqueeze(1)), None, None, None, None


def cross_entropy(
    logits: Tensor, targets: Tensor, weights: Tensor, smoothing: float = 0.0, soft: Tensor | None = None
) -> Tensor:
    """The value is the targets' weighted cross-entropy, whatever the options, so that losses can be compared.

    The gradient is that of the smoothed loss, or of an even mix of the targets and the `soft` distribution.
    """
    with torch.autocast(logits.device.type, enabled=False):
        return _CrossEntropy.apply(logits, targets, weights, smoothing, soft)


def forced_loss(
    decoder: Decoder, features: Tensor, targets: Targets, smoothing: float = 0.0, soft: Tensor | None = None
) -> Tensor:
    logits = decoder.head(forced(decoder, features, targets.inputs).flatten(0, 2)[targets.used])
    return cross_entropy(logits, targets.words, targets.weights / len(logits), smoothing, soft)


class WordLoss(nn.Module):
    """Cross-entropy per word, summed over the decoders."""

    def __init__(self, smoothing: float = 0.0, distillation: Distillation | None = None) -> None:
        super().__init__()
        self.smoothing, self.distillation = smoothing, distillation

    def forward(self, model: Model, batch: Batch, features: Tensor) -> tuple[Tensor, Tensor]:
        """The loss to differentiate, and the figure to report."""
        total, teacher = features.new_zeros((), dtype=torch.float32), self.distillation
        for decoder, reverse, targets in zip(model.decoders, model.reversed, batch.targets, strict=True):
            soft = None
            if teacher and batch.teacher is not None:
                soft = teacher.words.probabilities(batch.teacher, targets, reverse)
            total = total + forced_loss(decoder, features, targets, self.smoothing, soft)
        figure = total.detach()
        if teacher and features.requires_grad:
            total = total + teacher.feature_loss(features, batch)
        return total, figure
