"""Which optimiser moves which weights, at what rate, and what they need in order to resume."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from train.loop.muon import Muon
from train.loop.recipe import Stage
from train.models.model import Model

WARM_UP = 0.08  # of an annealed stage
NEW_WORD_RATE = 1e-2
LARGEST_HIDDEN = 1 << 22  # weights; a larger matrix costs Muon more than it gains


class Optimisers:
    """For everything in `model` and `objective` that wants a gradient.

    With `settled_words`, so many words keep their embedding and output rows, and the others learn quickly.
    """

    def __init__(self, model: Model, objective: nn.Module, stage: Stage, settled_words: int = 0) -> None:
        self.stage = stage
        self.each: list[Optimizer] = []
        if stage.muon_rate:
            self.each.append(Muon(_hidden_matrices(model), stage.muon_rate, stage.weight_decay))
        if settled_words:
            self.each.append(self._new_words(model, settled_words))
        if stage.encoder_rate and stage.encoder_muon and (pointwise := _pointwise(model.encoder)):
            self.each.append(Muon(pointwise, stage.encoder_rate, 0.0))
        if stage.encoder_rate:
            self.each.append(self._adam(self._left([model.encoder]), stage.encoder_rate, 0.0))
        self.each.append(
            self._adam(self._left([*model.decoders, objective]), stage.learning_rate, stage.weight_decay)
        )
        self.rates = [(group, group["lr"]) for optimiser in self.each for group in optimiser.param_groups]
        self.parameters = [parameter for optimiser in self.each for parameter in _parameters(optimiser)]

    def step(self, done: float) -> None:
        """`done` is the share of the stage that is over."""
        factor = min(done / WARM_UP, (1 - done) / (1 - WARM_UP)) if self.stage.anneal else 1
        for group, rate in self.rates:
            group["lr"] = rate * factor
        for optimiser in self.each:
            optimiser.step()
            optimiser.zero_grad()

    def state(self) -> dict[str, Tensor]:
        return {
            f"{number}.{index}.{key}": value
            for number, optimiser in enumerate(self.each)
            for index, state in optimiser.state_dict()["state"].items()
            for key, value in state.items()
        }

    def restore(self, tensors: dict[str, Tensor]) -> None:
        states = [optimiser.state_dict() for optimiser in self.each]
        for name, value in tensors.items():
            number, index, key = name.split(".")
            parameter = _parameters(self.each[int(number)])[int(index)]
            # The fused optimiser needs the parameter's memory layout.
            laid_out = torch.empty_like(parameter).copy_(value) if value.dim() else value
            states[int(number)]["state"].setdefault(int(index), {})[key] = laid_out
        for optimiser, state in zip(self.each, states, strict=True):
            optimiser.load_state_dict(state)
        groups = (
            group for optimiser in self.each for group in optimiser.param_groups
        )  # loading replaced them
        self.rates = [(group, rate) for group, (_, rate) in zip(groups, self.rates, strict=True)]

    def _left(self, modules: Iterable[nn.Module]) -> list[Tensor]:
        taken = {parameter for optimiser in self.each for parameter in _parameters(optimiser)}
        return [p for module in modules for p in module.parameters() if p.requires_grad and p not in taken]

    def _adam(self, parameters: list[Tensor], rate: float, decay: float) -> Optimizer:
        matrices, vectors = ([p for p in parameters if (p.dim() > 1) == wanted] for wanted in (True, False))
        groups = [{"params": matrices, "weight_decay": decay}, {"params": vectors, "weight_decay": 0.0}]
        return torch.optim.AdamW(groups, rate, betas=(0.9, self.stage.beta2), fused=True)

    def _new_words(self, model: Model, settled: int) -> Optimizer:
        """Adam would push every word that a few captions lack down at full speed, until it was forgotten."""
        tables = [
            p for decoder in model.decoders for p in (decoder.embed.weight, *decoder.output.parameters())
        ]

        def hold_settled_rows(*_: object) -> None:
            for table in tables:
                assert table.grad is not None
                table.grad[:settled] = table.grad[model.vocabulary.unknown :] = 0

        optimiser = self._adam(tables, NEW_WORD_RATE, 0.0)
        optimiser.register_step_pre_hook(hold_settled_rows)
        return optimiser


def _parameters(optimiser: Optimizer) -> list[Tensor]:
    return [parameter for group in optimiser.param_groups for parameter in group["params"]]


def _hidden_matrices(model: Model) -> list[Tensor]:
    """The decoders' dense weights, except those with a row per word."""
    return [
        layer.weight
        for decoder in model.decoders
        for layer in decoder.modules()
        if isinstance(layer, nn.Linear)
        and layer is not decoder.output
        and layer.weight.numel() < LARGEST_HIDDEN
    ]


def _pointwise(encoder: nn.Module) -> list[Tensor]:
    return [p for p in encoder.parameters() if p.requires_grad and p.shape[2:] == (1, 1)]
