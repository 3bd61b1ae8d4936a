"""The updates of one stage."""

from collections.abc import Iterable, Iterator

from torch import Tensor, nn

from train import hardware
from train.inputs.batches import Batch
from train.loop import distributed
from train.loop.folding import foldable, folded
from train.loop.gradients import pooled_gradients
from train.loop.optimisers import Optimisers
from train.loop.recipe import Stage
from train.models.model import Model

CLIP = 5.0  # the gradient's norm


class Trainer:
    """`objective(model, batch, features)` gives the loss to differentiate, and a figure to report."""

    def __init__(self, model: Model, objective: nn.Module, stage: Stage, settled_words: int = 0) -> None:
        self.model, self.objective, self.stage = model, objective.to(model.device), stage
        self.optimisers = Optimisers(model, objective, stage, settled_words)
        self.folds = foldable(model.encoder) if stage.encoder_rate else []

    def update(self, batch: Batch, done: float) -> Tensor:
        """Gives the figure, or NaN once the gradients are not numbers. Nothing here waits for a GPU."""
        self.model.train()
        with pooled_gradients(self.model.decoders, hardware.fast_dtype()):  # type: ignore[arg-type]
            with hardware.mixed_precision(), folded(self.folds):
                features = (
                    self.model.encoder(batch.inputs) if self.stage.encoder_rate else batch.inputs.float()
                )
                loss, figure = self.objective(self.model, batch, features)
            loss.backward()
        self.model.eval()
        distributed.average([p.grad for p in self.optimisers.parameters if p.grad is not None])
        norm = nn.utils.clip_grad_norm_(self.optimisers.parameters, CLIP, foreach=True)
        self.optimisers.step(done)
        return figure + 0 * norm

    def state(self) -> dict[str, Tensor]:
        """What resuming needs beside the model."""
        optimisers = {f"extra.optimiser.{name}": value for name, value in self.optimisers.state().items()}
        return optimisers | self.objective.state_dict(prefix="extra.objective.")

    def restore(self, tensors: dict[str, Tensor]) -> None:
        if tensors:
            self.objective.load_state_dict(dict(_under("extra.objective.", tensors.items())))
            self.optimisers.restore(dict(_under("extra.optimiser.", tensors.items())))


def _under(prefix: str, tensors: Iterable[tuple[str, Tensor]]) -> Iterator[tuple[str, Tensor]]:
    return ((name.removeprefix(prefix), value) for name, value in tensors if name.startswith(prefix))
