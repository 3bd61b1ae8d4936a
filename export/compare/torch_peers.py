"""The PyTorch peers: eager, torch.compile with the search in eager, and the whole search as one CUDA graph."""

from typing import Any

import numpy as np
import torch
from timm.utils import reparameterize_model
from torch import Tensor

from export.compare.contenders import Entry, Setting
from export.compare.peer import Peer
from runtime.beams import Trace, first_scores
from runtime.result import Caption
from train.checkpoint import load_checkpoint
from train.models.contract import widen
from train.models.reference import ReferenceCaptioner

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


class TorchPeer(Peer):
    def __init__(self, entry: Entry, setting: Setting) -> None:
        torch.set_num_threads(setting.threads)
        torch.backends.cudnn.allow_tf32 = False  # fp32 means fp32, for the reference
        torch.backends.cudnn.benchmark = True
        model = load_checkpoint(setting.checkpoint).model.to(entry.device).requires_grad_(False)
        super().__init__(entry, setting, model.config.encoder.size)
        if entry.name != "pytorch":
            torch._inductor.config.freezing = True  # folds batch norm, and packs the weights once
            torch._dynamo.config.recompile_limit = 64
            model.encoder.network = reparameterize_model(model.encoder.network)
        kind = _Captured if entry.name == "torch-cuda-graph" else ReferenceCaptioner
        self.reference = kind(model, setting.beam)
        if entry.name != "pytorch":
            graphs = entry.device == "cuda" and kind is ReferenceCaptioner
            model.encoder.compile(dynamic=False, mode="reduce-overhead" if graphs else None)
            for step in self.reference.steps.values():
                if kind is _Captured:
                    step.compile(dynamic=False)
                else:
                    step.decoder.step = torch.compile(step.decoder.step, dynamic=False)  # type: ignore[method-assign]
                    step.decoder.head = torch.compile(step.decoder.head, dynamic=False)  # type: ignore[method-assign]

    def caption_pixels(self, pixels: np.ndarray, alone: bool) -> list[Caption]:
        # Both settings are the calling thread's own.
        if torch.get_num_threads() != (threads := self.setting.threads if alone else 1):
            torch.set_num_threads(threads)
        with torch.autocast(self.entry.device, DTYPES[self.entry.precision], self.entry.precision != "fp32"):
            return self.reference.caption_pixels(pixels)


class _Captured(ReferenceCaptioner):
    """Every step of the search, unrolled into one CUDA graph per batch size, so with no early exit."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, list[Tensor]]] = {}

    def unrolled(self, pixels: Tensor, first: Tensor) -> list[Tensor]:
        """The prior, then each decoder's tokens, parents and scores."""
        features = self.model.encoder(pixels)
        outputs = [self.model.confidence(features)]
        for step in self.steps.values():
            memory, state = step.decoder.start(features)
            state = tuple(part.contiguous() for part in widen(state, self.search.beam))
            token, score, history = (
                torch.full_like(first, self.model.vocabulary.start, dtype=torch.int64),
                first,
                [],
            )
            for _ in range(self.search.max_steps):
                token, score, parent, state, _ = step(token, score, state, memory)
                history.append((token, parent))
            outputs += [*(torch.stack(column, 1) for column in zip(*history, strict=True)), score]
        return outputs

    @torch.inference_mode()
    def caption_pixels(self, pixels: np.ndarray, attention: bool = False) -> list[Caption]:
        if len(pixels) not in self.graphs:
            given, first = (
                torch.from_numpy(a).cuda() for a in (pixels, first_scores(len(pixels), self.search.beam))
            )
            for _ in range(3):
                self.unrolled(given, first)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                self.graphs[len(pixels)] = graph, given, [*self.unrolled(given, first), first]
        graph, given, outputs = self.graphs[len(pixels)]
        given.copy_(torch.from_numpy(pixels))
        graph.replay()
        priors, *searched = (output.tolist() for output in outputs[:-1])
        traces = [
            [
                Trace(tokens, parents, scores, self.model.reversed[index])
                for tokens, parents, scores in zip(*searched[3 * n : 3 * n + 3], strict=True)
            ]
            for n, index in enumerate(self.steps)
        ]
        return self.postprocessor.captions(zip(*traces, strict=True), [prior for (prior,) in priors])
