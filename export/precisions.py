"""A checkpoint's graphs in each precision. Each is traced only when a precision needs it."""

import logging
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from export.activations import record_feeds
from export.fp16 import to_fp16
from export.graph import Graph
from export.int8.products import int8_encoders, int8_step, saturation_test
from export.int8.shortlist import shortlisted_steps
from export.int8.transformer import insert_blocks, is_transformer, without_blocks
from export.rewrites import rewrite, to_fp32
from export.tracing import trace
from runtime.errors import EdgecapError, ImageError
from runtime.images import prepare
from runtime.manifest import ENCODER, SATURATION, DecoderGraph, graph_file
from train.checkpoint import Checkpoint
from train.datasets import Dataset
from train.finishing.shortlist import best_tokens
from train.models.model import Model
from train.models.reference import ReferenceCaptioner

log = logging.getLogger("edgecap")
CALIBRATION_IMAGES = 128
Traced = tuple[dict[str, Graph], list[dict[str, Any]]]


class Converter:
    def __init__(self, checkpoint: Checkpoint, probes: np.ndarray, dataset: Dataset | None) -> None:
        self.checkpoint, self.model, self.probes = checkpoint, checkpoint.model, probes
        self.transformer = is_transformer(self.model)
        # A transformer's blocks need no calibration, and beside them the rest takes no time.
        self.calibration = None if self.transformer else dataset

    @cached_property
    def _whole(self) -> Traced:
        return _traced(self.model)

    @cached_property
    def _for_int8(self) -> Traced:
        return _traced(without_blocks(self.model)) if self.transformer else self._whole

    def decoders(self, precision: str) -> list[DecoderGraph]:
        """They are the same in every precision; naming one saves tracing for another."""
        return [DecoderGraph(**one) for one in (self._for_int8 if precision == "int8" else self._whole)[1]]

    def versions(self, precision: str) -> Iterator[dict[str, bytes]]:
        """The precision's files, by their names in the bundle. A later version is slower and more faithful."""
        if precision == "int8":
            for graphs in self._int8():
                yield _files(precision, graphs) | {SATURATION: saturation_test()}
            return
        graphs = self._whole[0]
        if precision == "fp32":
            yield _files(precision, {name: to_fp32(graph) for name, graph in graphs.items()})
        else:
            feeds = record_feeds(self.model, self.probes, _step_inputs(graphs))
            yield _files(precision, {name: to_fp16(graph, feeds[name]) for name, graph in graphs.items()})

    def _int8(self) -> Iterator[dict[str, Graph]]:
        model, graphs, feeds = self.model, self._for_int8[0], {}
        if self.calibration:
            pixels = calibration_pixels(self.calibration, self.probes.shape[1])
            feeds = record_feeds(model, pixels, _step_inputs(graphs))
            if words := self.checkpoint.training.get("shortlist"):
                # The probes are photos of other things, and the engine must be able to follow their captions.
                probed = best_tokens(model, [ReferenceCaptioner(model).encode(self.probes)])
                graphs = graphs | shortlisted_steps(model, sorted(set(words).union(*probed)), feeds)
        steps = {name: int8_step(graphs[name], feeds.pop(name, [])) for name in _step_inputs(graphs)}
        for encoder in int8_encoders(graphs[ENCODER], feeds.get(ENCODER, [])):
            if self.transformer:
                insert_blocks(encoder, model)
            yield {ENCODER: encoder, **steps}


def _files(precision: str, graphs: dict[str, Graph]) -> dict[str, bytes]:
    return {graph_file(precision, name): graph.model().SerializeToString() for name, graph in graphs.items()}


def _traced(model: Model) -> Traced:
    graphs, decoders = trace(model)
    for graph in graphs.values():
        rewrite(graph)
    return graphs, decoders


def _step_inputs(graphs: dict[str, Graph]) -> dict[str, list[str]]:
    return {name: [value.name for value in graph.inputs] for name, graph in graphs.items() if name != ENCODER}


def calibration_pixels(dataset: Dataset, size: int) -> np.ndarray:
    """A seeded sample of the training images."""
    images: list[np.ndarray] = []
    for index in np.random.default_rng(0).permutation(len(dataset.train)):
        try:
            images.append(prepare(dataset.train[index].path, size))
        except ImageError as error:
            log.warning("Not calibrating on %s: %s", dataset.train[index].path, error)
        if len(images) == CALIBRATION_IMAGES:
            break
    if not images:
        raise EdgecapError("no training image can be read for calibration")
    return np.stack(images)
