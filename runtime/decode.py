"""The decoding loop, for every backend. The search is in the step graph; the host launches and reads back."""

from collections.abc import Sequence

import numpy as np

from runtime.backends.interface import Backend, Buffer, Call, Lane
from runtime.beams import Trace, first_scores, settled
from runtime.manifest import ENCODER, DecoderGraph
from runtime.options import Search


class Steps:
    """One decoder's buffers, and its step graph bound to them. Step t reads slot t and writes slot t + 1."""

    def __init__(
        self, lane: Lane, described: DecoderGraph, capacity: int, search: Search, real: str, start: int
    ):
        self.memory, self.engine = lane.memory, lane.engines[described.graph]
        self.graph, self.reversed, self.search = described.graph, described.reversed, search
        beams, steps, allocate = (capacity, search.beam), search.max_steps, lane.memory.allocate
        self.token = allocate(beams, "int64", copied=True, slots=steps + 1)
        self.score = allocate(beams, "float32", copied=True, slots=steps + 1)
        self.parent = allocate(beams, "int64", copied=True, slots=steps)
        regions = described.attention
        self.attention = (
            allocate((*beams, regions), real, copied=capacity == 1, slots=steps) if regions else None
        )
        # States take turns in two slots.
        self.state = {name: allocate((*beams, size), real, slots=2) for name, size in described.state.items()}
        self.image = {name: allocate((capacity, *shape), real) for name, shape in described.memory.items()}
        self.token.host[0], self.score.host[0] = start, first_scores(*beams)
        self.memory.upload(self.token[0])
        self.memory.upload(self.score[0])
        self._runs: dict[tuple[int, int], tuple[Call, Buffer]] = {}

    def encoder_outputs(self) -> dict[str, Buffer]:
        tensors = self.image | {name: state[0] for name, state in self.state.items()}
        return {f"{self.graph}_{name}": buffer for name, buffer in tensors.items()}

    def bind(self, step: int, rows: int) -> Call:
        tensors = {"parent": self.parent[step], **self.image}
        if self.attention is not None:
            tensors["attention"] = self.attention[step]
        for name, stack in (("token", self.token), ("score", self.score)):
            tensors |= {name: stack[step], f"next_{name}": stack[step + 1]}
        for name, state in self.state.items():
            tensors |= {name: state[step % 2], f"next_{name}": state[(step + 1) % 2]}
        return self.engine.bind({name: buffer[:rows] for name, buffer in tensors.items()})

    def run(self, count: int, attention: bool) -> list[Trace]:
        """Search the first `count` rows, whose memory and first state the encoder has written."""
        memory, search, capacity = self.memory, self.search, self.token.host.shape[1]
        images = list(range(count))  # which image each row holds
        traces: dict[int, Trace] = {}
        for first in range(0, search.max_steps, memory.stride):
            last = min(first + memory.stride, search.max_steps)
            rows = len(images) if memory.on_host else capacity
            if (first, rows) not in self._runs:
                calls = [self.bind(step, rows) for step in range(first, last)]
                self._runs[first, rows] = memory.capture(calls), self.token[last]
            launch, token = self._runs[first, rows]
            launch()
            memory.download(token)
            done = settled(token.host[: len(images)], search.length_penalty)
            if all(done):
                break
            if memory.on_host and any(done):
                ended = [row for row, is_done in enumerate(done) if is_done]
                traces |= zip([images[row] for row in ended], self._traces(last, ended), strict=True)
                images = self._drop(images, ended, last)
        traces |= zip(images, self._traces(last, slice(len(images)), attention), strict=True)
        return [traces[image] for image in range(count)]

    def _traces(self, steps: int, rows: slice | list[int], attention: bool = False) -> list[Trace]:
        if not self.memory.on_host:
            wanted = [self.attention[:steps]] if attention and self.attention is not None else []
            self.memory.download(self.token[1 : steps + 1], self.parent[:steps], self.score[steps], *wanted)
        tokens = self.token.host[1 : steps + 1, rows].swapaxes(0, 1).tolist()
        parents = self.parent.host[:steps, rows].swapaxes(0, 1).tolist()
        looked = self.attention.host[:steps, 0].copy() if attention and self.attention is not None else None
        found = zip(tokens, parents, self.score.host[steps, rows].tolist(), strict=True)
        return [Trace(*one, self.reversed, looked) for one in found]

    def _drop(self, images: list[int], ended: list[int], steps: int) -> list[int]:
        """Move live rows from the end of the batch into the places of the ended ones."""
        live = [row for row in range(len(images)) if row not in ended]
        arrays = [buffer.host for buffer in self.image.values()]
        arrays += [state.host[steps % 2] for state in self.state.values()]
        arrays += [self.score.host[steps], self.token.host.swapaxes(0, 1), self.parent.host.swapaxes(0, 1)]
        for hole, row in zip((row for row in ended if row < len(live)), live[::-1], strict=False):
            images[hole] = images[row]
            for array in arrays:
                array[hole] = array[row]
        return images[: len(live)]


class Decoding:
    """Captions one batch of up to `capacity` images at a time, in buffers that are bound once."""

    def __init__(self, backend: Backend, capacity: int, search: Search) -> None:
        bundle, lane = backend.bundle, backend.lane(capacity)
        self.memory, self.encoder, self.encoder_rows = lane.memory, lane.engines[ENCODER], lane.encoder_rows
        real, start = bundle.precisions[backend.precision].float, bundle.vocabulary.start
        self.steps = [Steps(lane, described, capacity, search, real, start) for described in bundle.decoders]
        self.chosen = search.decoders([steps.reversed for steps in self.steps])
        self.pixels = lane.memory.allocate((capacity, bundle.size, bundle.size, 3), "uint8", copied=True)
        self.prior = lane.memory.allocate((capacity, 1), "float32", copied=True)
        self._encodings: dict[int, tuple[Call, Buffer]] = {}

    def encode(self, images: Sequence[np.ndarray]) -> None:
        for row, image in enumerate(images):
            self.pixels.host[row] = image
        count = len(images)
        if count not in self._encodings:
            self._encodings[count] = self._bind_encoder(count), self.pixels[:count]
        launch, pixels = self._encodings[count]
        self.memory.upload(pixels)
        launch()

    def _bind_encoder(self, count: int) -> Call:
        if not self.memory.on_host and self._encodings:
            # A device runs its whole capacity, whatever the count.
            return next(iter(self._encodings.values()))[0]
        tensors = {"pixels": self.pixels, "score": self.steps[0].score[0], "prior": self.prior}
        for steps in self.steps:
            tensors |= steps.encoder_outputs()
        rows = self.encoder_rows or count
        on_host = [slice(first, min(first + rows, count)) for first in range(0, count, rows)]
        parts = on_host if self.memory.on_host else [slice(None)]
        return self.memory.capture(
            [self.encoder.bind({name: b[part] for name, b in tensors.items()}) for part in parts]
        )

    def run(
        self, images: Sequence[np.ndarray], attention: bool = False
    ) -> list[tuple[Sequence[Trace], float]]:
        """For each image, its decoders' traces and its confidence prior. Attention is for one image alone."""
        self.encode(images)
        traces = [self.steps[index].run(len(images), attention) for index in self.chosen]
        self.memory.download(self.prior)
        return list(zip(zip(*traces, strict=True), self.prior.host[: len(images), 0].tolist(), strict=True))
