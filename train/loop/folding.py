"""Fixed batch norms, folded into their convolutions' weights at each update.

The function and its gradients are the same, and each batch norm's passes over the activations are saved.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from train.models.encoders import Encoder

Pair = tuple[nn.Conv2d, nn.BatchNorm2d]


def foldable(encoder: Encoder) -> list[Pair]:
    """Each plain convolution with the batch norm that reads it; none if folding would change the features."""
    made: list[tuple[Tensor, nn.Conv2d]] = []
    pairs: list[Pair] = []

    def read(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        pairs.extend((convolution, norm) for output, convolution in made[-1:] if output is inputs[0])

    size = encoder.config.size
    pixels = (torch.arange(size * size * 3, device=encoder.mean.device) % 251).view(1, size, size, 3)
    with torch.no_grad():
        with ExitStack() as hooks:
            for layer in encoder.modules():
                if type(layer) is nn.Conv2d and layer.bias is None:
                    hooks.enter_context(layer.register_forward_hook(lambda c, _, out: made.append((out, c))))
                elif type(layer) in (nn.BatchNorm2d, BatchNormAct2d) and layer.affine:
                    hooks.enter_context(layer.register_forward_pre_hook(read))
            expected = encoder(pixels)
        with folded(pairs):
            return pairs if (encoder(pixels) - expected).norm() <= 0.01 * expected.norm() else []


@contextmanager
def folded(pairs: list[Pair]) -> Iterator[None]:
    for convolution, norm in pairs:
        convolution.forward = partial(_convolve, convolution, norm)  # type: ignore[method-assign]
        norm.forward = getattr(norm, "act", nn.Identity()).forward  # type: ignore[method-assign]
    try:
        yield
    finally:
        for convolution, norm in pairs:
            del convolution.forward, norm.forward


def _convolve(convolution: nn.Conv2d, norm: nn.BatchNorm2d, values: Tensor) -> Tensor:
    assert norm.running_mean is not None and norm.running_var is not None
    # A fixed convolution's batch norm stays fixed too: even a bias's gradient would run the kernel for its weights'.
    with torch.set_grad_enabled(torch.is_grad_enabled() and convolution.weight.requires_grad):
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight, bias = convolution.weight * scale.view(-1, 1, 1, 1), norm.bias - norm.running_mean * scale
    return convolution._conv_forward(values, weight, bias)
