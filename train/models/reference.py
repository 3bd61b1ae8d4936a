"""The PyTorch captioner that every engine is held to."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from runtime.beams import Trace, first_scores, settled
from runtime.images import Source, prepare
from runtime.options import DEFAULT_BEAM, Search
from runtime.result import Caption
from train.models.contract import widen
from train.models.model import Model
from train.models.search import SearchStep


class ReferenceCaptioner:
    def __init__(self, model: Model, beam: int = DEFAULT_BEAM, direction: str = "combined") -> None:
        self.model = model.eval()
        self.search: Search = model.search(beam, direction)
        self.postprocessor = model.postprocessor()
        self.steps = {
            index: SearchStep(model.decoders[index], model.vocabulary).to(model.device)
            for index in self.search.decoders(model.reversed)
        }

    def caption(self, image: Source, attention: bool = False) -> Caption:
        return next(self.caption_many([image], attention=attention))

    def caption_many(
        self, images: Iterable[Source], batch: int = 32, attention: bool = False
    ) -> Iterator[Caption]:
        pixels = (prepare(image, self.model.config.encoder.size) for image in images)
        while chunk := list(islice(pixels, batch)):
            yield from self.caption_pixels(np.stack(chunk), attention)

    def caption_pixels(self, pixels: np.ndarray, attention: bool = False) -> list[Caption]:
        return self.caption_features(self.encode(pixels), attention)

    @torch.inference_mode()
    def encode(self, pixels: np.ndarray) -> Tensor:
        return self.model.encoder(torch.from_numpy(pixels).to(self.model.device))

    @torch.inference_mode()
    def caption_features(self, features: Tensor, attention: bool = False) -> list[Caption]:
        priors = self.model.confidence(features)[:, 0].tolist()
        return self.postprocessor.captions(self.traces(features, attention), priors)

    @torch.inference_mode()
    def traces(self, features: Tensor, attention: bool = False) -> list[Sequence[Trace]]:
        """For each image, each decoder's search."""
        return list(zip(*(self._search(index, features, attention) for index in self.steps), strict=True))

    def _search(self, index: int, features: Tensor, attention: bool) -> list[Trace]:
        memory, state = self.model.decoders[index].start(features)
        state = widen(state, self.search.beam)
        score = torch.from_numpy(first_scores(len(features), self.search.beam)).to(features.device)
        token = torch.full_like(score, self.model.vocabulary.start, dtype=torch.int64)
        tokens, parents, weights = [], [], []
        for _ in range(self.search.max_steps):
            token, score, parent, state, looked = self.steps[index](token, score, state, memory)
            tokens.append(token)
            parents.append(parent)
            if attention and looked is not None:
                weights.append(looked)
            if all(settled(token.cpu().numpy(), self.search.length_penalty)):
                break
        maps = torch.stack(weights, 1).float().cpu().numpy() if weights else [None] * len(features)
        rows = zip(
            torch.stack(tokens, 1).tolist(),
            torch.stack(parents, 1).tolist(),
            score.tolist(),
            maps,
            strict=True,
        )
        return [Trace(*row[:3], self.model.reversed[index], row[3]) for row in rows]
