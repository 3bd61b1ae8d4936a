"""Learning from a stronger model: its word probabilities and, when the encoder is being trained, its features."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from train.inputs.batches import Batch
from train.inputs.features import CachedViews
from train.models.contract import forced
from train.models.model import Model
from train.models.search import NEVER

COARSE = 4  # features are compared on a grid this coarse, on which a crop still lines up with the whole image
FEATURE_WEIGHT = 4.0


class Distillation(nn.Module):
    as_teacher: Tensor
    unshared: Tensor

    def __init__(self, student: Model, teacher: Model, paths: Sequence[Path], views: Sequence[int]) -> None:
        super().__init__()
        self.grids = student.config.encoder.grid, teacher.config.encoder.grid
        self.teachers = dict(zip(teacher.reversed, teacher.decoders, strict=True))  # a dict, so not trained
        # A crop takes the teacher's reading of the whole image, mirrored or not, which spares encoding each crop.
        self.cached = CachedViews(teacher.encoder, paths, sorted({_whole(view) for view in views}))
        theirs = teacher.vocabulary
        shared = [theirs.ids.get(word, theirs.unknown) for word in student.vocabulary.words[1:]]
        self.register_buffer(
            "as_teacher", torch.tensor([0, *shared, theirs.unknown, theirs.start]), persistent=False
        )
        unshared = torch.tensor([0, *(NEVER if index == theirs.unknown else 0 for index in shared), 0, 0])
        self.register_buffer("unshared", unshared, persistent=False)
        self.project = nn.Linear(student.encoder.channels, 2 * teacher.encoder.channels)

    def features(self, batch: Batch) -> Tensor:
        return self.cached.read(batch.images, [_whole(view) for view in batch.views])

    @torch.no_grad()
    def words(self, lesson: Tensor, inputs: Tensor, used: Tensor, reverse: bool) -> Tensor | None:
        """The teacher's probabilities over the student's words, if it has a decoder that reads this way."""
        if (teacher := self.teachers.get(reverse)) is None:
            return None
        logits = teacher.head(forced(teacher, lesson, self.as_teacher[inputs])[used])
        return logits.index_select(1, self.as_teacher).add_(self.unshared).softmax(-1)

    def feature_loss(self, features: Tensor, lesson: Tensor) -> Tensor:
        """Cosine distance to the teacher, cell by cell and between the means of all regions."""
        cells, whole = self.project(_coarse(features, self.grids[0])).float().chunk(2, -1)
        summary = lesson[:, self.grids[1] ** 2 :] if lesson.shape[1] > self.grids[1] ** 2 else lesson
        by_cell = functional.cosine_similarity(cells, _coarse(lesson, self.grids[1]), dim=-1)
        overall = functional.cosine_similarity(whole.mean(1), summary.mean(1), dim=-1)
        return FEATURE_WEIGHT * (2 - by_cell.mean() - overall.mean())


def _whole(view: int) -> int:
    return view % 2 if view > 1 else view


def _coarse(features: Tensor, grid: int) -> Tensor:
    cells = features[:, : grid**2].unflatten(1, (grid, grid)).permute(0, 3, 1, 2)
    return functional.adaptive_avg_pool2d(cells, COARSE).flatten(2).transpose(1, 2)
