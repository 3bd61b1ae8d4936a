"""One run: every contender captions the same images, then they take turns at being timed."""

import importlib.util
import logging
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from export.compare.contenders import PLAIN_PEERS, VLM_PEERS, Entry, Setting
from export.compare.models import nncf_graphs, plain_graphs
from export.compare.table import Row
from export.compare.timing import HELD, Timing
from export.compare.worker import Worker
from runtime.backends import choose_backend, open_backend, precisions_for, usable_cores
from runtime.bundle import Bundle
from runtime.errors import BackendError, EdgecapError, ImageError
from runtime.folders.walk import Walk
from runtime.images import prepare
from runtime.loading import cached_bundle
from runtime.options import BACKENDS, DEFAULT_BEAM
from train import hardware
from train.checkpoint import Checkpoint
from train.datasets import Dataset, Example
from train.metrics import References, paired_interval
from train.models import accelerated

log = logging.getLogger("edgecap")
BATCHES = {"cpu": (8, 32), "cuda": (64, 256)}  # each contender is timed at the better of these
PACKAGES = {"openvino": ["openvino"], "openvino-int8": ["openvino", "nncf"]}


@dataclass(frozen=True)
class Options:
    backend: str = "auto"  # "auto" takes every backend that works
    precision: str = "auto"
    beam: int = DEFAULT_BEAM
    threads: int | None = None
    peers: Sequence[str] = ()
    all_peers: bool = False  # also all that run this model, and suit this machine
    photos: Sequence[Path] = ()  # folders, each also timed from its files
    rounds: int = 5
    seconds: float = 0.5  # of each measurement in a turn
    vlm_images: int = 40


def entries(bundle: Bundle, options: Options) -> list[Entry]:
    """PyTorch first, since the others are held to it."""
    usual = choose_backend(bundle, options.backend, options.precision, options.beam, options.threads)
    device = "cuda" if usual.name != "cpu" and torch.cuda.is_available() else "cpu"
    found = [Entry("pytorch", "fp32", device)]
    for name in BACKENDS[::-1] if options.backend == "auto" else [options.backend]:
        for precision in (
            dict.fromkeys(["fp32", *precisions_for(bundle, name)])
            if options.precision == "auto"
            else [options.precision]
        ):
            if not (default := (name, precision) == (usual.name, usual.precision)):
                try:
                    open_backend(bundle, name, "auto", options.beam, options.threads)
                except BackendError as error:
                    log.debug("%s: %s", name, error)
                    continue
            found.append(Entry(name, precision, "cpu" if name == "cpu" else "cuda", default, ours=True))
    return found + _peers(device, options)


def _peers(device: str, options: Options) -> list[Entry]:
    fast = "fp16" if device == "cuda" else "bf16" if hardware.has_bfloat16() else "fp32"
    vlm_type = {torch.float32: "fp32", torch.float16: "fp16", torch.bfloat16: "bf16"}[hardware.fast_dtype()]
    vlm_device = hardware.device().type
    peers = [Entry("torch-compile", fast, device), Entry("onnx-plain", "fp32", device)]
    if device == "cuda":
        peers.append(Entry("torch-cuda-graph", fast, device))
    else:
        peers += [Entry("openvino", "default"), Entry("openvino-int8", "nncf")]
    peers.append(Entry("smolvlm", vlm_type, vlm_device))
    if vlm_device == "cpu" and accelerated.available():
        peers.append(Entry("smolvlm-int8", "512px"))
    for name in set(options.peers).difference(peer.name for peer in peers):
        log.warning("%s is left out: it does not suit this machine or backend", name)
    chosen = []
    for peer in peers:
        if peer.name in options.peers or (options.all_peers and peer.name not in VLM_PEERS):
            if all(map(importlib.util.find_spec, packages := PACKAGES.get(peer.name, []))):
                chosen.append(peer)
            else:
                log.warning("%s is left out; to time it, run: pip install %s", peer.name, " ".join(packages))
    return chosen


def compare(
    checkpoint: Checkpoint, bundle: Bundle, dataset: Dataset, examples: Sequence[Example], options: Options
) -> tuple[list[Row], list[str]]:
    """The rows, and a message for each contender that failed. `dataset` calibrates the peers' int8."""
    examples = [example for example in examples if _readable(example.path)]
    if not examples:
        raise EdgecapError("none of the images can be read")
    chosen, failures = entries(bundle, options), []
    run = _Run(checkpoint, bundle, dataset, examples, options, any(one.name in VLM_PEERS for one in chosen))
    with run.workers:
        for entry in tqdm(chosen, "Captioning", disable=None, leave=False):
            try:
                run.add(entry)
            except EdgecapError as error:
                if not run.rows:  # the reference
                    raise
                failures.append(f"{entry.name} {entry.precision} failed: {error}")
        if run.waiting:
            run.timing.take_turns(run.waiting)
    return run.rows, failures


class _Run:
    def __init__(
        self,
        checkpoint: Checkpoint,
        bundle: Bundle,
        dataset: Dataset,
        examples: Sequence[Example],
        options: Options,
        with_vlm: bool,
    ) -> None:
        self.checkpoint, self.bundle, self.dataset = checkpoint, bundle, dataset
        self.paths = [example.path for example in examples]
        self.references = References([example.captions for example in examples])
        self.sample = min(options.vlm_images, len(examples)) if with_vlm else None
        self.setting = Setting(checkpoint.path, bundle.path, options.beam, options.threads or usable_cores())
        folders = {str(folder): _photos(folder) for folder in options.photos}
        self.timing = Timing(options.rounds, options.seconds, self.setting.threads, folders)
        self.rows: list[Row] = []
        self.baseline: list[str] = []  # the first row's captions
        self.waiting: list[tuple[Row, Worker]] = []  # to be timed in turns
        self.workers = ExitStack()

    def add(self, entry: Entry) -> None:
        setting, began = self._setting(entry), time.perf_counter()
        with ExitStack() as own:
            worker = Worker(entry, setting, self.bundle.size)
            own.callback(worker.close)
            memory = worker.ask("first", self.paths[0])
            row = Row(
                entry.name, entry.precision, entry.device, entry.default, time.perf_counter() - began, memory
            )
            row.notes = worker.notes
            if entry.name in VLM_PEERS:
                self._measure_vlm(row, worker)
            else:
                self._score(row, worker.ask("captions", self.paths, BATCHES[entry.device][0]))
                worker.ask("hold", self.paths[:HELD])
                row.images_per_s, row.batch = self.timing.best_batch(worker, BATCHES[entry.device])
                if entry.device == "cpu":
                    self.waiting.append((row, worker))
                    self.workers.push(own.pop_all())
                else:  # now, so that each has the GPU's memory to itself
                    self.timing.take_turns([(row, worker)])
        self.rows.append(row)

    def _setting(self, entry: Entry) -> Setting:
        if entry.name == "openvino-int8":
            return replace(self.setting, graphs=nncf_graphs(self.checkpoint, self.bundle, self.dataset))
        if entry.name in PLAIN_PEERS:
            return replace(self.setting, graphs=plain_graphs(self.checkpoint))
        if entry.ours and entry.precision == "fp32" and "fp32" not in self.bundle.precisions:
            return replace(self.setting, bundle=cached_bundle(self.checkpoint.path, precision="fp32").path)
        return self.setting

    def _score(self, row: Row, captions: list[str]) -> None:
        self.baseline = self.baseline or captions
        scores = self.references.score(captions)
        row.bleu4, row.cider = scores.bleu4, scores.cider
        row.cider_change = paired_interval(scores, self.references.score(self.baseline))
        row.equal = float(
            np.mean([ours == theirs for ours, theirs in zip(captions, self.baseline, strict=True)])
        )
        self._score_sample(row, captions)

    def _score_sample(self, row: Row, captions: list[str]) -> None:
        """Words are weighted as in the whole split, and an image's CIDEr depends on no other's caption."""
        if self.sample:
            scores = self.references.score(captions + self.baseline[len(captions) :])
            row.sample_images, row.sample_cider = self.sample, float(scores.image_cider[: self.sample].mean())

    def _measure_vlm(self, row: Row, worker: Worker) -> None:
        """From files, and not in turns: it takes hundreds of times as long as the rest."""
        paths, began = self.paths[: self.sample], time.perf_counter()
        captions = worker.ask("captions", paths)
        row.images_per_s = len(paths) / (time.perf_counter() - began)
        row.latency_ms = 1000 * float(np.median(worker.ask("latencies", paths[: self.timing.rounds])))
        self._score_sample(row, captions)


def _photos(folder: Path) -> list[Path]:
    found = list(islice(filter(_readable, (Path(photo.path) for photo in Walk([str(folder)]))), HELD))
    if not found:
        raise EdgecapError(f"{folder} has no photos that can be read; give --photos another folder")
    return found


def _readable(path: Path) -> bool:
    try:
        prepare(path, 8)
    except ImageError as error:
        log.warning("Skipped %s: %s", path, error)
        return False
    return True
