"""Muon (Jordan et al. 2024): momentum whose matrix is made nearly orthogonal before each step.

On a few thousand updates it learns about twice as fast as Adam. torch's own always multiplies in bf16,
which is very slow on CPUs that emulate it.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from train import hardware

MOMENTUM = 0.9
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    def __init__(self, matrices: Iterable[Tensor], rate: float, weight_decay: float) -> None:
        super().__init__(matrices, {"lr": rate, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for matrix in group["params"]:
            if not self.state[matrix]:
                self.state[matrix]["momentum"] = torch.zeros_like(matrix)
            momentum = self.state[matrix]["momentum"].lerp_(matrix.grad, 1 - MOMENTUM)
            update = _orthogonal(matrix.grad.lerp_(momentum, MOMENTUM).flatten(1)).view(matrix.shape)
            size = 0.2 * max(matrix.shape) ** 0.5  # as large as Adam's steps, so that rates mean the same
            matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"] * size)


def _orthogonal(matrix: Tensor) -> Tensor:
    tall, (a, b, c) = matrix.shape[0] > matrix.shape[1], NEWTON_SCHULZ
    x = matrix.div_(matrix.norm().clamp(min=1e-12)).to(hardware.fast_dtype())
    for _ in range(4):
        gram = x.T @ x if tall else x @ x.T
        polynomial = torch.addmm(gram, gram, gram, beta=b, alpha=c)
        x = torch.addmm(x, x, polynomial, beta=a) if tall else torch.addmm(x, polynomial, x, beta=a)
    return x.float()
