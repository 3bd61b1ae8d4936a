"""Fixed batch norms, folded into their convolutions' weights at each update.

The function and its gradients are the same, and each batch norm's passes over the activations are saved.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn import functional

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
    # A fixed convolution's batch norm stays fixed too, so that only its input needs a gradient.
    with torch.set_grad_enabled(torch.is_grad_enabled() and convolution.weight.requires_grad):
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight, bias = convolution.weight * scale.view(-1, 1, 1, 1), norm.bias - norm.running_mean * scale
    if values.requires_grad and values.is_cpu and not weight.requires_grad and _is_depthwise(convolution):
        return _FixedDepthwise.apply(
            values, weight.to(values.dtype), bias.to(values.dtype), convolution.stride[0]
        )
    return convolution._conv_forward(values, weight, bias)


def _is_depthwise(convolution: nn.Conv2d) -> bool:
    """With a square, odd kernel that is padded by its radius."""
    side, stride = convolution.kernel_size[0], convolution.stride[0]
    shape = convolution.kernel_size, convolution.padding, convolution.stride, convolution.dilation
    plain = side % 2 == 1 and shape == ((side,) * 2, (side // 2,) * 2, (stride,) * 2, (1, 1))
    return plain and convolution.groups == convolution.in_channels == convolution.out_channels


class _FixedDepthwise(torch.autograd.Function):
    """The input's gradient as a forward convolution: oneDNN's backward kernel took half of an update."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, weight: Tensor, bias: Tensor, stride: int) -> Tensor:
        ctx.weight, ctx.stride, ctx.shape = weight, stride, values.shape
        return functional.conv2d(values, weight, bias, stride, weight.shape[-1] // 2, groups=len(weight))

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor, None, None, None]:  # type: ignore[override]
        spread, weight = outer, ctx.weight.to(outer.dtype).flip(2, 3)
        if ctx.stride > 1:
            spread = torch.empty(ctx.shape, dtype=outer.dtype, memory_format=torch.channels_last).zero_()
            spread[:, :, :: ctx.stride, :: ctx.stride] = outer
        return (
            functional.conv2d(spread, weight, None, 1, weight.shape[-1] // 2, groups=len(weight)),
            None,
            None,
            None,
        )
