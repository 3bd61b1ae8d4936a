"""The first convolution, which reads the pixels, made ready for 8 bits."""

import numpy as np
from onnx import NodeProto

from export.graph import Graph, attribute, attributes
from export.int8.levels import Quantised

TO_PLANES, TO_PIXELS = [0, 3, 1, 2], [0, 2, 3, 1]


def pixels_as_levels(graph: Graph) -> dict[str, Quantised]:
    """Subtract one whole number from all three channels, so that the pixels are 8-bit levels as they come.

    The rest of each channel's mean moves into the bias, which is exact except for a few levels in the padding.
    Gives the tensor that the pixels now stand for, if the graph begins in the usual way.
    """
    stem, turn = _stem(graph)
    centring = turn and graph.producer(turn.input[0], "Sub")
    cast = centring and graph.producer(centring.input[0], "Cast")
    if not (stem and centring and cast) or not graph.only_reader(centring.output[0], "Transpose"):
        return {}
    mean, weight = graph.constants[centring.input[1]][0], graph.constants[stem.input[1]]
    zero = mean.mean().round()
    bias = graph.constants[stem.input[2]] if len(stem.input) > 2 else 0
    stem.input[2:] = [graph.constant(bias + weight.sum((2, 3)) @ (zero - mean))]
    centring.input[1] = graph.constant(zero)
    return {centring.output[0]: Quantised(cast.input[0], np.array(1, np.float32), np.array(zero, np.uint8))}


def widen_stem(graph: Graph) -> None:
    """Let the first convolution read four pixels as one of twelve channels, which is exact.

    The fast 8-bit kernels need channels in fours, and with channels last both regroupings are free.
    """
    stem, turn = _stem(graph)
    if not (stem and turn):
        return
    settings, weight = attributes(stem), graph.constants[stem.input[1]]
    _, height, width, _ = graph.shapes[turn.input[0]]
    _, channels, rows, columns = graph.shapes[stem.output[0]]
    (top, left, bottom, _), (down, across) = settings["pads"], settings["strides"]
    if (
        width % 4
        or 4 % across
        or columns * across != width
        or settings["group"] > 1
        or max(settings["dilations"]) > 1
    ):
        return
    together, taps = 4 // across, weight.shape[3]  # output pixels that each group of four gives
    before, after = -(-left // 4), ((together - 1) * across + taps - 1 - left) // 4
    wide = np.zeros((together, *weight.shape[:3], 4 * (before + 1 + after)), np.float32)
    for pixel in range(together):
        wide[pixel, ..., 4 * before - left + pixel * across :][..., :taps] = weight
    wide = wide.reshape(together * channels, 3, weight.shape[2], -1, 4).transpose(0, 4, 1, 2, 3)
    biases = [np.tile(graph.constants[name], together) for name in stem.input[2:]]
    grouped = graph.node("Reshape", turn.input[0], np.array([-1, height, width // 4, 12], np.int64))
    planes = graph.node("Transpose", grouped.output[0], perm=TO_PLANES)
    layout = {"pads": [top, before, bottom, after], "strides": [down, 1]}
    kernel = wide.reshape(len(wide), 12, *wide.shape[3:])
    graph.replace(
        stem,
        grouped,
        planes,
        stem := graph.node("Conv", planes.output[0], kernel, *biases, output=stem.output[0], **layout),
    )
    last = graph.only_reader(stem.output[0], "Relu", "Clip") or stem
    result, last.output[0] = last.output[0], graph.name()
    pixels = graph.node("Transpose", last.output[0], perm=TO_PIXELS)
    apart = graph.node("Reshape", pixels.output[0], np.array([-1, rows, columns, channels], np.int64))
    graph.replace(
        last, last, pixels, apart, graph.node("Transpose", apart.output[0], output=result, perm=TO_PLANES)
    )


def _stem(graph: Graph) -> tuple[NodeProto | None, NodeProto | None]:
    """The first convolution and the node that turns the pixels to planes for it, if nothing else reads them."""
    stem = next(filter(graph.convolves, graph.nodes), None)
    turn = stem and graph.producer(stem.input[0], "Transpose")
    alone = turn and attribute(turn, "perm") == TO_PLANES and graph.only_reader(turn.output[0], "Conv")
    return (stem, turn) if alone else (None, None)
