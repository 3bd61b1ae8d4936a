"""Fine-tuning that remembers: beside each batch, the model is held to what it used to say of its old photos."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from train.inputs.batches import Batch, Targets
from train.inputs.features import Features
from train.models.model import Model
from train.models.rehearsal_set import RehearsalSet
from train.models.sampling import GREEDY, sample
from train.objectives.cross_entropy import forced_loss
from train.objectives.distillation import TeacherWords

PHOTOS = 48  # rehearsed in each update
TEMPERATURES = [GREEDY, 0.8]
WEIGHT = 3.0
MOST_LEFT_OUT = 0.25  # of the old photos


class Rehearsal(nn.Module):
    """Adds to `objective`. `source` was started from, and has a rehearsal set; `new` is the new photos."""

    def __init__(self, objective: nn.Module, model: Model, source: Model, new: Features) -> None:
        super().__init__()
        assert source.rehearsal is not None
        self.objective, self.old = objective, source.rehearsal.to(model.device)
        self.codes = self.old.codes[_unlike(source, self.old, new)]
        self.words = TeacherWords(source, model.vocabulary)
        self.draw = lambda decoder, features: sample(source, source.decoders[decoder], features, TEMPERATURES)

    def forward(self, model: Model, batch: Batch, features: Tensor) -> tuple[Tensor, Tensor]:
        # The new photos are compressed too, or the model could tell them from the old ones by that alone.
        total, figure = self.objective(model, batch, self.old.decode(self.old.encode(features)))
        old = self.old.decode(self.codes[torch.randperm(len(self.codes))[:PHOTOS]])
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


def _unlike(source: Model, old: RehearsalSet, new: Features) -> Tensor:
    """Old photos as near to the new ones as those are to each other would contradict them, and are left out."""
    groups = map(old.decode, old.codes.split(64)), (old.decode(old.encode(part)) for part in new.sample(512))
    before, now = (
        functional.normalize(source.confidence.direction(torch.cat([part.mean(1) for part in group])))
        for group in groups
    )
    usual = (now @ now.T).fill_diagonal_(-1).amax(1).median()
    nearness = (before @ now.T).amax(1)
    return nearness <= max(usual, nearness.quantile(1 - MOST_LEFT_OUT))
