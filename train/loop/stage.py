"""One stage of training: a loss, its optimisers and their schedule."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from tqdm import tqdm

from runtime.errors import EdgecapError
from train import hardware
from train.inputs.batches import Batch
from train.inputs.features import CachedViews, LiveFeatures
from train.loop import distributed
from train.loop.gradients import pooled_gradients
from train.models.model import Model

WARM_UP = 0.08  # of an annealed stage
NEW_WORD_RATE = 1e-2
CLIP = 5.0  # the gradient's norm
LARGEST_HIDDEN = 1 << 22  # weights; a larger matrix costs Muon more than it gains


def adam(parameters: list[Tensor], rate: float, decay: float, anneal: bool) -> Optimizer:
    matrices, vectors = ([p for p in parameters if (p.dim() > 1) == wanted] for wanted in (True, False))
    groups = [{"params": matrices, "weight_decay": decay}, {"params": vectors, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, rate, betas=(0.9, 0.98 if anneal else 0.999), fused=True)


def new_word_optimiser(model: Model, settled: int) -> Optimizer:
    """For the tables with a row per word, of which it moves only the new words' rows.

    Adam would push every word that a few captions lack down at full speed, until the model had forgotten it.
    """
    tables = [p for decoder in model.decoders for p in (decoder.embed.weight, *decoder.output.parameters())]

    def hold_settled_rows(*_: object) -> None:
        for table in tables:
            assert table.grad is not None
            table.grad[:settled] = table.grad[model.vocabulary.unknown :] = 0

    optimiser = adam(tables, NEW_WORD_RATE, 0.0, anneal=True)
    optimiser.register_step_pre_hook(hold_settled_rows)
    return optimiser


def hidden_matrices(model: Model) -> list[Tensor]:
    """The decoders' dense weights, except those with a row per word."""
    return [
        layer.weight
        for decoder in model.decoders
        for layer in decoder.modules()
        if isinstance(layer, nn.Linear)
        and layer is not decoder.output
        and layer.weight.numel() < LARGEST_HIDDEN
    ]


class Stage:
    def __init__(
        self, model: Model, loss: nn.Module, optimisers: list[Optimizer], epochs: int, anneal: bool
    ) -> None:
        self.model, self.loss, self.optimisers = model, loss.to(model.device), optimisers
        self.epochs, self.anneal = epochs, anneal
        self.groups = [(group, group["lr"]) for optimiser in optimisers for group in optimiser.param_groups]
        self.parameters: list[Tensor] = [
            parameter for group, _ in self.groups for parameter in group["params"]
        ]

    def epoch(self, number: int, batches: Sequence[Batch], source: CachedViews | LiveFeatures) -> float:
        """Train for one epoch, counted from 0, and give the loss's mean figure."""
        self.model.train()
        total, quiet = 0.0, True if distributed.rank() else None
        with tqdm(batches, desc=f"Epoch {number + 1}", unit="batch", disable=quiet, leave=False) as bar:
            for index, batch in enumerate(bar):
                done = (number + (index + 0.5) / len(batches)) / self.epochs
                for group, rate in self.groups:
                    group["lr"] = rate * (
                        min(done / WARM_UP, (1 - done) / (1 - WARM_UP)) if self.anneal else 1
                    )
                total += self._update(batch, source)
                if not math.isfinite(total):
                    raise EdgecapError(
                        f"the loss stopped being a number in epoch {number + 1}, batch {index + 1}; "
                        "the best checkpoint so far is kept. Try a lower --learning-rate, with another --out"
                    )
                bar.set_postfix_str(f"{total / (index + 1):.3f}", refresh=False)
        self.model.eval()
        return total / len(batches)

    def _update(self, batch: Batch, source: CachedViews | LiveFeatures) -> float:
        for parameter in self.parameters:
            parameter.grad = None
        with pooled_gradients(self.model.decoders, hardware.fast_dtype()):  # type: ignore[arg-type]
            with hardware.mixed_precision():
                loss, figure = self.loss(self.model, batch, source.read(batch.images, batch.views))
            loss.backward()
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        distributed.average(gradients)
        norm = torch.nn.utils.get_total_norm(gradients, foreach=True).item()
        if not math.isfinite(norm):
            return math.nan
        if norm > CLIP:
            torch._foreach_mul_(gradients, CLIP / norm)
        for optimiser in self.optimisers:
            optimiser.step()
        return figure

    def tensors(self) -> dict[str, Tensor]:
        """What resuming needs beside the model."""
        states = {
            parameter: state for optimiser in self.optimisers for parameter, state in optimiser.state.items()
        }
        own = {
            f"extra.{index}.{key}": value
            for index, parameter in enumerate(self.parameters)
            for key, value in states.get(parameter, {}).items()
        }
        return own | self.loss.state_dict(prefix="extra.loss.")

    def restore(self, tensors: dict[str, Tensor]) -> None:
        if not tensors:
            return
        self.loss.load_state_dict({name: tensors[f"extra.loss.{name}"] for name in self.loss.state_dict()})
        owners = [
            optimiser
            for optimiser in self.optimisers
            for group in optimiser.param_groups
            for _ in group["params"]
        ]
        for name, value in tensors.items():
            _, index, key = name.split(".", 2)
            if index != "loss":
                parameter = self.parameters[int(index)]
                # The fused optimiser needs the parameter's device and memory layout.
                like = torch.empty_like(parameter if value.dim() else value, device=parameter.device)
                owners[int(index)].state[parameter][key] = like.copy_(value)
