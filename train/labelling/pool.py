"""A teacher that writes nothing: it gives each photo the nearest of a pool's sentences, by SigLIP2."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from runtime.errors import ImageError
from runtime.images import prepare
from train import hardware
from train.datasets.sentences import read_groups
from train.datasets.sources import POOL
from train.inputs.features import FeatureCache
from train.inputs.sentence_embeddings import embed_pool, group_means
from train.metrics.ngrams import spans
from train.models.edge import EDGE_LARGE
from train.models.encoders import Encoder

GROUPS = 32  # nearest to a photo, whose sentences are then ranked
SENTENCES = 10  # that a photo is given
CENTRALITY = 0.3  # the weight of agreeing with the other candidates, beside nearness to the photo
TEMPERATURE = 0.02  # of the groups' weights in that
MARGIN = 0.07  # by which a sentence's score may trail the best one's


class Pool:
    """`files` have a sentence a line, or JSON lines whose `captions` each describe one scene; `.xz` is unpacked.

    The photos' features are those that `edge-large` trains on, and are cached for it.
    """

    batch_size = 512

    def __init__(self, files: Sequence[Path]) -> None:
        self.name = POOL + "+".join(file.name.partition(".")[0] for file in files)
        groups = [read_groups(file) for file in files]
        by_file = [[text for group in found for text in group] for found in groups]
        self.sentences = [text for texts in by_file for text in texts]
        encoder = Encoder(EDGE_LARGE.encoder.pinned()).to(hardware.device())
        self.cache = FeatureCache(encoder, exact=False)
        self.embeddings = embed_pool(encoder.config.name, encoder.channels, by_file)
        # Without what all sentences share, none is near every photo.
        self.embeddings = functional.normalize(self.embeddings.sub_(self.embeddings.mean(0)))
        self.sizes = torch.tensor([len(group) for found in groups for group in found])
        self.starts = self.sizes.cumsum(0) - self.sizes
        # Several people's sentences describe a scene better than any one of them.
        self.groups = group_means(self.embeddings, self.sizes)

    def captions(self, photos: Sequence[Path]) -> list[list[str]]:
        features = self.cache.features(photos)
        if not features.readable.all():
            prepare(photos[int(features.readable.argmin())], 8)  # for the cause
            raise ImageError("cannot read the image")
        images = functional.normalize(features.stored(np.arange(len(photos)))[:, -1].float())
        return [[self.sentences[row] for row in rows] for rows in self.nearest(images)]

    def nearest(self, images: Tensor) -> list[list[int]]:
        """The sentences for each of these unit vectors, best first.

        A sentence must be near the photo, and say what the nearest groups say. Where one group is much nearer than
        the rest, as for a subject that the pool has once, it has the say, and the photo gets few sentences.
        """
        nearest = (images.to(self.groups) @ self.groups.T).float().topk(min(GROUPS, len(self.groups)))
        chosen = []
        for image, likeness, groups in zip(images, *nearest, strict=True):
            agreed = functional.normalize(
                (likeness / TEMPERATURE).softmax(0) @ self.groups[groups].float(), dim=0
            )
            rows = torch.from_numpy(spans(self.starts[groups].numpy(), self.sizes[groups].numpy()))
            best = (self.embeddings[rows].float() @ (image + CENTRALITY * agreed)).topk(
                min(SENTENCES, len(rows))
            )
            chosen.append(rows[best.indices[best.values >= best.values[0] - MARGIN]].tolist())
        return chosen
