"""Setting a stage up: which photos each epoch shows, in which views, and towards what objective."""

from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
from torch import nn

from runtime.errors import EdgecapError
from train.datasets.sources import Mixture
from train.inputs.batches import Rows, TokenisedCaptions
from train.inputs.features import FeatureCache, Features
from train.inputs.imagined import Imagined, Pairing
from train.inputs.loader import Reader
from train.inputs.views import CAMERA, UPSIDE_DOWN
from train.loop import distributed
from train.loop.recipe import SELF_CRITICAL, Stage
from train.loop.trainer import Trainer
from train.models.model import Model
from train.objectives.cross_entropy import WordLoss
from train.objectives.distillation import Distillation
from train.objectives.rehearsal import Rehearsal
from train.objectives.self_critical import SelfCritical


@dataclass(frozen=True)
class Material:
    """What all of a run's stages learn from."""

    mixture: Mixture
    corpus: TokenisedCaptions
    teacher: Model | None
    source: Model | None  # the model that fine-tuning started from, if it is to be rehearsed
    settled_words: int

    def drawn(self, stage: Stage, epoch: int) -> np.ndarray:
        """`epoch` counts from the start of the run, so that stages go on through a source where others left off."""
        shares = replace(stage.shares, sentences=0) if stage.encoder_rate else stage.shares
        images = self.mixture.draw(asdict(shares), epoch, self.corpus.recipe.seed)
        return images[self.corpus.captions.counts[images] > 0]

    def shown(self, stage: Stage, first_epoch: int, epochs: int) -> np.ndarray:
        """The rows that any of these epochs draws."""
        return np.unique(np.concatenate([self.drawn(stage, first_epoch + n) for n in range(epochs)]))

    def updates(self, stage: Stage) -> int:
        """In one epoch, for each process; a little over, if some photos are unreadable."""
        rows = self.corpus.row_count(self.drawn(stage, 0), _by_rows(stage))
        return -(-rows // (stage.batch * distributed.world()))


class StageRun:
    """A stage whose first epoch is the run's `first_epoch`, with its features cached."""

    def __init__(self, model: Model, material: Material, stage: Stage, first_epoch: int) -> None:
        self.material, self.stage, self.first_epoch = material, stage, first_epoch
        paths = [example.path for example in material.mixture.train]
        rows = material.shown(stage, first_epoch, stage.epochs)
        images = rows[rows < material.mixture.photos]
        rewarded = stage.objective == SELF_CRITICAL
        with distributed.leader_first():
            pairing = Pairing(material.mixture, rows, first_epoch) if len(rows) > len(images) else None
            images = np.union1d(images, pairing.photos) if pairing else images
            cached = None if stage.encoder_rate else self._cached(model, paths, images)
            teacher = None
            if material.teacher and not rewarded:
                teacher = FeatureCache(material.teacher.encoder, exact=False).features(
                    paths, 0, images.tolist()
                )
        real = [features.readable[images] for features in (teacher, (cached or {}).get(0)) if features]
        check_readable(np.all(real, 0).mean(), material.mixture)
        views: dict[int, Features | Imagined] = dict(cached or {})
        taught = pairing.imagine(teacher) if pairing and teacher else teacher
        if pairing and cached:
            views[0] = pairing.imagine(cached[0])
        self.readable = np.ones(len(paths), bool)
        for features in filter(None, [taught, views.get(0)]):
            self.readable &= features.readable
        directions = () if rewarded else model.reversed
        self.reader = Reader(
            material.corpus, directions, paths, model.config.encoder.size, views or None, taught
        )

        for decoder in model.decoders:
            decoder.embed.requires_grad_(material.corpus.recipe.embedding == "learnt")
        if stage.encoder_rate:
            model.tune_encoder()
        torch.manual_seed(hash((material.corpus.recipe.seed, first_epoch)))
        objective: nn.Module
        if rewarded:
            objective = SelfCritical(model, material.corpus.captions, rows, stage.naming)
        elif material.teacher and teacher:
            objective = WordLoss(stage.label_smoothing, Distillation(model, material.teacher, teacher))
        else:
            objective = WordLoss(stage.label_smoothing)
        if material.source and cached:
            objective = Rehearsal(objective, model, material.source, cached[0])
        self.trainer = Trainer(model, objective, stage, material.settled_words)

    def batches(self, number: int) -> list[Rows]:
        """This process's, for the stage's epoch `number`."""
        epoch = self.first_epoch + number
        images = self.material.drawn(self.stage, epoch)
        batches = self.material.corpus.batches(images[self.readable[images]], _by_rows(self.stage), epoch)
        return distributed.share_of(batches)

    def views(self, number: int) -> np.ndarray:
        """Each image's. Only the first source's are worth caching more than once."""
        views, mixture = np.array(_views(self.stage)), self.material.mixture
        passes = int((self.first_epoch + number) * min(mixture.parts[0].weight, 1))
        chosen = views.take(np.arange(len(mixture.train)) + passes, mode="wrap")
        if not self.stage.encoder_rate:
            chosen[mixture.parts[0].rows.stop :] = 0
        return chosen

    def _cached(self, model: Model, paths: list, images: np.ndarray) -> dict[int, Features]:
        cache, first = FeatureCache(model.encoder, exact=False), self.material.mixture.parts[0].rows.stop
        return {
            view: cache.features(paths, view, (images[images < first] if view else images).tolist())
            for view in _views(self.stage)
        }


def check_readable(share: float, mixture: Mixture) -> None:
    if share < 0.5:
        raise EdgecapError(
            f"most of the training images cannot be read; check the files of {mixture.first.source}"
        )


def _views(stage: Stage) -> list[int]:
    if stage.flips:
        return [0, 1, UPSIDE_DOWN]
    return [view + CAMERA * (stage.camera and view > 0) for view in range(stage.views)]


def _by_rows(stage: Stage) -> Stage:
    """The reward needs each image once, whatever its number of captions."""
    return replace(stage, captions=1) if stage.objective == SELF_CRITICAL else stage
