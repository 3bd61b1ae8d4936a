"""Fine-tuning that remembers: beside each batch, the model is held to what it used to say of its old photos."""

import torch
from torch import Tensor, nn

from train.inputs.batches import Batch, Targets
from train.models.model import Model
from train.models.sampling import GREEDY, sample
from train.objectives.cross_entropy import forced_loss
from train.objectives.distillation import TeacherWords

PHOTOS = 48  # rehearsed in each update
TEMPERATURES = [GREEDY, 0.8]
WEIGHT = 3.0


class Rehearsal(nn.Module):
    """Adds to `objective`. `source` is the model that was started from, and has a rehearsal set."""

    def __init__(self, objective: nn.Module, model: Model, source: Model) -> None:
        super().__init__()
        assert source.rehearsal is not None
        self.objective, self.old = objective, source.rehearsal.to(model.device)
        self.words = TeacherWords(source, model.vocabulary)
        self.draw = lambda decoder, features: sample(source, source.decoders[decoder], features, TEMPERATURES)

    def forward(self, model: Model, batch: Batch, features: Tensor) -> tuple[Tensor, Tensor]:
        # The new photos are compressed too, or the model could tell them from the old ones by that alone.
        total, figure = self.objective(model, batch, self.old.decode(self.old.encode(features)))
        old = self.old.decode(self.old.codes[torch.randperm(len(self.old.codes))[:PHOTOS]])
        for index, (decoder, reverse) in enumerate(zip(model.decoders, model.reversed, strict=True)):
            with torch.no_grad():
                tokens, used, _ = self.draw(index, old)
            inputs = torch.cat([torch.full_like(tokens[:1], model.vocabulary.start), tokens[:-1]])
            places = used.flatten().nonzero()[:, 0]
            targets = Targets(
                inputs, places, tokens[used], torch.full_like(places, WEIGHT, dtype=torch.float32)
            )
            soft = self.words.probabilities(old, targets, reverse)
            total = total + forced_loss(decoder, old, targets, soft=soft)
        return total, figure
