"""Rounding a convolution's weights so that their errors cancel on real inputs, as in Frantar et al. 2023 ("GPTQ")."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import NodeProto

from export.activations import Feed, observe
from export.graph import Graph, attribute

PART = 600  # weights of a filter that are rounded together, at most; the cost grows with its cube
WINDOWS = 48  # taken from each image
DAMPING = 0.02  # as a share of the mean variance


class Inputs(NamedTuple):
    """What a convolution's filters read. Each group's weights are cut into parts of one size."""

    mean: np.ndarray  # [groups, parts, size]
    covariance: np.ndarray  # [groups, parts, size, size]


class _Moments:
    """Running sums. They are about the first image's mean, or a steady channel's variance would be lost in rounding."""

    def __init__(self, first: np.ndarray) -> None:
        self.origin, self.count = first.mean(-1, keepdims=True), 0
        self.sums = np.zeros_like(self.origin)
        self.products = np.zeros((*first.shape[:3], first.shape[2]), np.float32)

    def add(self, windows: np.ndarray) -> None:
        offsets = np.ascontiguousarray(windows - self.origin)
        self.count += offsets.shape[-1]
        self.sums += offsets.sum(-1, keepdims=True)
        self.products += offsets @ offsets.swapaxes(2, 3).copy()

    def inputs(self) -> Inputs:
        mean = self.sums / self.count
        return Inputs((self.origin + mean)[..., 0], self.products / self.count - mean * mean.swapaxes(2, 3))


def convolution_inputs(graph: Graph, feeds: Sequence[Feed]) -> dict[str, Inputs]:
    """By the name of each convolution's output."""
    random, nodes = np.random.default_rng(0), list(filter(graph.convolves, graph.nodes))
    moments: dict[str, _Moments] = {}
    for name, values in observe(graph, sorted({node.input[0] for node in nodes}), feeds):
        for node in (node for node in nodes if node.input[0] == name):
            windows = _in_parts(_windows(graph, node, values[0], random), attribute(node, "group", 1))
            if node.output[0] not in moments:
                moments[node.output[0]] = _Moments(windows)
            moments[node.output[0]].add(windows)
    return {name: moments.pop(name).inputs() for name in list(moments)}


def _in_parts(windows: np.ndarray, groups: int) -> np.ndarray:
    """As `[groups, parts, size, windows]`."""
    count, channels, rows, columns = windows.shape
    channels, most = channels // groups, max(1, PART // (rows * columns))
    parts = next(n for n in range(1, channels + 1) if channels % n == 0 and channels // n <= most)
    return windows.reshape(count, groups, parts, -1).transpose(1, 2, 3, 0)


def _windows(graph: Graph, node: NodeProto, planes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Some of the windows that its filters meet in one image, `[windows, channels, rows, columns]`."""
    (top, left, bottom, right), (down, across) = (
        attribute(node, "pads", [0] * 4),
        attribute(node, "dilations", [1, 1]),
    )
    rows, columns = graph.constants[node.input[1]].shape[2:]
    padded = np.pad(planes, ((0, 0), (top, bottom), (left, right))) if top + left + bottom + right else planes
    spans = (rows - 1) * down + 1, (columns - 1) * across + 1
    windows = sliding_window_view(padded, spans, (1, 2))[..., ::down, ::across]
    places = random.permutation(windows.shape[1] * windows.shape[2])[:WINDOWS]
    y, x = np.divmod(places, windows.shape[2])
    return windows[:, y, x].swapaxes(0, 1)


def rounded(exact: np.ndarray, inputs: Inputs) -> tuple[np.ndarray, np.ndarray]:
    """Weights, given in steps of their scales, as int8; and the mean shift in each output, for its bias to undo.

    They are rounded one at a time, and the error of each is made up for by those that read similar values.
    """
    groups, parts, size = inputs.mean.shape
    wanted = exact.reshape(groups, -1, parts, size).transpose(0, 2, 3, 1)  # [groups, parts, size, filters]
    covariance = inputs.covariance.astype(np.float64)
    variance = np.trace(covariance, axis1=2, axis2=3)[..., None, None] / size
    factor = np.linalg.cholesky(covariance + (DAMPING * variance + 1e-12) * np.eye(size))
    feedback = np.ascontiguousarray(
        (factor / factor.diagonal(0, 2, 3)[:, :, None]).swapaxes(2, 3), np.float32
    )
    packed, error = np.zeros(wanted.shape, np.int8), np.zeros(wanted.shape, np.float32)
    for tap in reversed(range(size)):
        owed = (feedback[:, :, tap : tap + 1, tap + 1 :] @ error[:, :, tap + 1 :])[:, :, 0]
        packed[:, :, tap] = np.rint(wanted[:, :, tap] - owed).clip(-127, 127)
        error[:, :, tap] = packed[:, :, tap] - wanted[:, :, tap]
    shift = (inputs.mean[..., None] * error).sum((1, 2)).ravel()
    return packed.transpose(0, 3, 1, 2).reshape(exact.shape), shift
