"""Learning from a stronger model: its word probabilities and, when the encoder is being trained, its features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from runtime.vocabulary import Vocabulary
from train.inputs.batches import Batch, Targets
from train.inputs.features import Features
from train.models.contract import forced
from train.models.model import Model

COARSE = 3  # features are compared on a grid this coarse, on which a crop still lines up with the whole image
CELL_WEIGHT, IMAGE_WEIGHT = 2.0, 6.0


class TeacherWords:
    """A model's next-word probabilities, over another vocabulary."""

    def __init__(self, teacher: Model, vocabulary: Vocabulary) -> None:
        self.decoders = dict(zip(teacher.reversed, teacher.decoders, strict=True))
        theirs = teacher.vocabulary
        shared = [theirs.ids.get(word, theirs.unknown) for word in vocabulary.words[1:]]
        self.as_teacher = torch.tensor([0, *shared, theirs.unknown, theirs.start], device=teacher.device)
        unshared = [0, *(-torch.inf if index == theirs.unknown else 0 for index in shared), 0, 0]
        self.unshared = (
            None if theirs.words == vocabulary.words else torch.tensor(unshared).to(teacher.device)
        )

    @torch.no_grad()
    def probabilities(self, features: Tensor, targets: Targets, reverse: bool) -> Tensor | None:
        """`[words, vocabulary]`, if the teacher has a decoder that reads this way."""
        if (decoder := self.decoders.get(reverse)) is None:
            return None
        hidden = forced(decoder, features.float(), self.as_teacher[targets.inputs])
        logits = decoder.head(hidden.flatten(0, 2)[targets.used])
        if self.unshared is not None:
            logits = logits.index_select(1, self.as_teacher).add_(self.unshared)
        return logits.softmax(-1)


class Distillation(nn.Module):
    """The teacher reads each image plain, whichever view the student is given."""

    centres: Tensor

    def __init__(self, student: Model, teacher: Model, features: Features) -> None:
        super().__init__()
        self.words = TeacherWords(teacher, student.vocabulary)
        self.grids = student.config.encoder.grid, teacher.config.encoder.grid
        self.cells, self.whole = (nn.Linear(student.encoder.channels, teacher.encoder.channels) for _ in "cw")
        # What all images have in common would swamp the cosines.
        cells, whole = map(torch.cat, zip(*map(self._targets, features.sample(1024)), strict=True))
        self.register_buffer("centres", torch.stack([cells.mean((0, 1)), whole.mean(0)]), persistent=False)

    def feature_loss(self, features: Tensor, batch: Batch) -> Tensor:
        """Cosine distance to the teacher, cell by cell and for the whole image."""
        assert batch.teacher is not None and batch.mirrored is not None
        cells, whole = self._targets(batch.teacher.float())
        mirrored = cells.unflatten(1, (COARSE, COARSE)).flip(2).flatten(1, 2)
        cells = torch.where(batch.mirrored.view(-1, 1, 1), mirrored, cells)
        ours = (
            self.cells(_normalised(_coarse(features, self.grids[0]))),
            self.whole(_normalised(features.mean(1))),
        )
        by_cell, overall = (
            functional.cosine_similarity(guess.float(), target - centre, dim=-1).mean()
            for guess, target, centre in zip(ours, (cells, whole), self.centres, strict=True)
        )
        return CELL_WEIGHT * (1 - by_cell) + IMAGE_WEIGHT * (1 - overall)

    def _targets(self, features: Tensor) -> tuple[Tensor, Tensor]:
        features, cells = _normalised(features), self.grids[1] ** 2
        summary = features[:, cells:] if features.shape[1] > cells else features
        return _coarse(features, self.grids[1]), summary.mean(1)


def _normalised(features: Tensor) -> Tensor:
    return functional.layer_norm(features, features.shape[-1:])


def _coarse(features: Tensor, grid: int) -> Tensor:
    """`[batch, COARSE ** 2, channels]`."""
    cells = torch.eye(grid**2, device=features.device).view(-1, grid, grid)
    return (
        functional.adaptive_avg_pool2d(cells, COARSE).flatten(1).T.to(features.dtype) @ features[:, : grid**2]
    )
