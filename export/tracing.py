"""From a model's modules to two kinds of ONNX graph: the encoder, and a step with the search inside."""

import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from export.graph import OPSET, Graph
from runtime.manifest import ENCODER
from train.models.contract import widen
from train.models.model import Model
from train.models.search import SearchStep

BATCH, BEAM = torch.export.Dim("batch", min=1), torch.export.Dim("beam", min=1, max=64)
BEAMS = {0: BATCH, 1: BEAM}


class _Start(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor, score: Tensor) -> tuple[Tensor, ...]:
        """`score` is read for its shape alone: it says how wide the beam is."""
        features = self.model.encoder(pixels)
        outputs = [self.model.confidence(features)]
        for decoder in self.model.decoders:
            memory, state = decoder.start(features)
            outputs += [*memory, *widen(state, score.shape[1])]
        return tuple(outputs)


class _Step(nn.Module):
    def __init__(self, search: SearchStep, states: int) -> None:
        super().__init__()
        self.search, self.states = search, states
        carried = [f"next_state{index}" for index in range(states)]
        attention = ["attention"] * search.decoder.attends
        self.outputs = ["next_token", "next_score", "parent", *carried, *attention]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        token, score, *rest = inputs
        beams = self.search(token, score, rest[: self.states], rest[self.states :])
        return *beams[:3], *beams.state, *([] if beams.attention is None else [beams.attention])


@torch.no_grad()
def trace(
    model: Model, make_step: Callable[..., Any] = _Step
) -> tuple[dict[str, Graph], list[dict[str, Any]]]:
    """The graphs by name, and the manifest's description of each decoder."""
    graphs, described, started = {}, [], ["prior"]
    for decoder, reverse in zip(model.decoders, model.reversed, strict=True):
        name = "step_backward" if reverse else "step"
        graphs[name], tensors = trace_step(model, SearchStep(decoder, model.vocabulary), make_step)
        described.append({"graph": name, "reversed": reverse, **tensors})
        started += [f"{name}_{key}" for key in (*tensors["memory"], *tensors["state"])]
    encoder = _export(_Start(model), _example(model), ({0: BATCH}, BEAMS), ["pixels", "score"], started)
    return {ENCODER: encoder, **graphs}, described


@torch.no_grad()
def trace_step(
    model: Model, search: SearchStep, make_step: Callable[..., Any] = _Step
) -> tuple[Graph, dict[str, Any]]:
    """The graph, and the sizes of its state, memory and attention."""
    pixels, score = _example(model)
    memory, state = search.decoder.start(model.encoder(pixels))
    memory, state = (tuple(part.clone() for part in parts) for parts in (memory, widen(state, 2)))
    states = {f"state{index}": part.shape[2] for index, part in enumerate(state)}
    memories = {f"memory{index}": list(part.shape[1:]) for index, part in enumerate(memory)}
    attention = search.decoder.step(score.long(), memory, state).attention
    step, inputs = make_step(search, len(state)), (score.long(), score, *state, *memory)
    shapes = ((*[BEAMS] * (2 + len(state)), *[{0: BATCH}] * len(memory)),)
    graph = _export(step, inputs, shapes, ["token", "score", *states, *memories], step.outputs)
    regions = None if attention is None else attention.shape[2]
    return graph, {"state": states, "memory": memories, "attention": regions}


def _example(model: Model) -> tuple[Tensor, Tensor]:
    """Pixels and scores, for three images and two beams."""
    size = model.config.encoder.size
    return torch.zeros(3, size, size, 3, dtype=torch.uint8), torch.zeros(3, 2)


def _export(
    module: nn.Module, inputs: tuple, shapes: tuple, names: Sequence[str], outputs: Sequence[str]
) -> Graph:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        program = torch.onnx.export(
            module.eval(),
            inputs,
            input_names=names,
            output_names=outputs,
            dynamic_shapes=shapes,
            opset_version=OPSET,
            verbose=False,
        )
    assert program is not None
    return Graph(program.model_proto)
