"""Weight gradients in one product per layer.

Autograd gives a layer that is used at twenty steps twenty small products, and adds twenty weight-sized
gradients. Keeping each use's input and output gradient and multiplying once is the same sum, and much faster.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional


class _Uses:
    def __init__(self, layer: nn.Linear | nn.Embedding, dtype: torch.dtype) -> None:
        self.layer, self.dtype = layer, dtype
        self.bias: Tensor | None = getattr(layer, "bias", None)
        self.weight = layer.weight.detach().to(dtype)
        self.cast_bias = None if self.bias is None else self.bias.detach().to(dtype)
        self.inputs: list[Tensor] = []
        self.gradients: list[Tensor] = []

    def forward(self, values: Tensor) -> Tensor:
        if isinstance(self.layer, nn.Embedding):
            shape, flat = values.shape, values.flatten()
            output = functional.embedding(flat, self.weight)
        else:
            shape, flat = values.shape[:-1], values.to(self.dtype).flatten(0, -2)
            output = functional.linear(flat, self.weight, self.cast_bias)
        kept = flat.detach()

        def keep(gradient: Tensor) -> None:
            self.inputs.append(kept)
            self.gradients.append(gradient)

        if torch.is_grad_enabled() and self.layer.weight.requires_grad:
            output.requires_grad_().register_hook(keep)
        return output.view(*shape, -1)

    def deliver(self) -> None:
        if not self.inputs:
            return
        inputs, gradients = (
            parts[0] if len(parts) == 1 else torch.cat(parts) for parts in (self.inputs, self.gradients)
        )
        if isinstance(self.layer, nn.Embedding):
            _add(
                self.layer.weight,
                torch.zeros_like(self.layer.weight).index_add_(0, inputs, gradients.float()),
            )
        else:
            _add(self.layer.weight, (gradients.T @ inputs).float())
        if self.bias is not None:
            _add(self.bias, gradients.sum(0).float())


def _add(parameter: Tensor, gradient: Tensor) -> None:
    parameter.grad = gradient if parameter.grad is None else parameter.grad.add_(gradient)


@contextmanager
def pooled_gradients(module: nn.Module, dtype: torch.dtype) -> Iterator[None]:
    """Run forward and backward inside this; the linear and embedding layers get their gradients on leaving."""
    uses = [_Uses(layer, dtype) for layer in module.modules() if isinstance(layer, nn.Linear | nn.Embedding)]
    for use in uses:
        use.layer.forward = use.forward  # type: ignore[method-assign,assignment]
    try:
        yield
        for use in uses:
            use.deliver()
    finally:
        for use in uses:
            del use.layer.forward
