"""One run: every contender captions the same images, then they take turns at being timed."""

import importlib.util
import logging
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from export.bundling import export_bundle
from export.compare.contenders import Entry, Setting
from export.compare.plain_export import export_plain
from export.compare.worker import Worker
from runtime.backends import choose_backend, open_backend, precisions_for, usable_cores
from runtime.bundle import Bundle
from runtime.errors import BackendError, BundleError, EdgecapError, ImageError
from runtime.folders.walk import Walk
from runtime.images import prepare
from runtime.locate import find_bundle
from runtime.options import BACKENDS, DEFAULT_BEAM
from train import hardware
from train.checkpoint import Checkpoint
from train.datasets import Dataset, Example
from train.metrics import References, paired_interval

log = logging.getLogger("edgecap")
BATCHES = {"cpu": (8, 32), "cuda": (64, 256)}  # each contender is timed at the better of these
HELD = 256  # images kept in memory for timing


@dataclass(frozen=True)
class Options:
    backend: str = "auto"  # "auto" takes every backend that works
    precision: str = "auto"
    beam: int = DEFAULT_BEAM
    threads: int | None = None
    peers: Sequence[str] | None = ()  # None takes all that suit this machine
    photos: Sequence[Path] = ()  # folders, each also timed from its files
    rounds: int = 5
    seconds: float = 0.5  # of each turn


@dataclass
class Row:
    name: str
    precision: str
    device: str
    default: bool
    startup_s: float  # from the start of the process to its first caption
    memory_mb: float  # the peak by then
    bleu4: float = 0.0
    cider: float = 0.0
    cider_change: tuple[float, float, float] = (0.0, 0.0, 0.0)  # from PyTorch's, with its paired 95% interval
    equal: float = 0.0
    latency_ms: float = 0.0
    latency_p99_ms: float = 0.0
    images_per_s: float = 0.0
    batch: int = 0
    files_per_s: dict[str, float] = field(default_factory=dict)


def current_bundle(checkpoint: Checkpoint, model: str, dataset: Dataset | None) -> Bundle:
    """The checkpoint's bundle, exported first if it is missing, stale, or could now be calibrated."""
    local = Path("bundles") / checkpoint.name
    for path in filter(None, (find_bundle(local), find_bundle(model))):
        try:
            bundle = Bundle.open(path)
        except BundleError as error:
            log.warning("%s", error)
            continue
        if bundle.made_from(checkpoint.path) and (bundle.manifest.calibrated or dataset is None):
            log.info("Bundle: %s", path)
            return bundle
    log.info("Exporting %s, because no bundle is up to date with this checkpoint and data", local)
    return export_bundle(checkpoint, local, dataset)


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
    fast = "fp16" if device == "cuda" else "bf16" if hardware.has_bfloat16() else "fp32"
    peers = [Entry("torch-compile", fast, device), Entry("onnx-plain", "fp32", device)]
    if device == "cuda":
        peers.append(Entry("torch-cuda-graph", fast, device))
    elif importlib.util.find_spec("openvino"):
        peers.append(Entry("openvino", "default"))
    elif options.peers is None or "openvino" in options.peers:
        log.warning("OpenVINO is left out; to time it, run: pip install openvino")
    return found + [peer for peer in peers if options.peers is None or peer.name in options.peers]


def compare(
    checkpoint: Checkpoint, bundle: Bundle, examples: Sequence[Example], options: Options
) -> tuple[list[Row], list[str]]:
    """The rows, and a message for each contender that failed."""
    examples = [example for example in examples if _readable(example.path)]
    if not examples:
        raise EdgecapError("none of the images can be read")
    paths = [example.path for example in examples]
    references = References([example.captions for example in examples])
    folders = {str(folder): _photos(folder) for folder in options.photos}
    chosen, failures = entries(bundle, options), []
    with ExitStack() as stack:
        plain = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if any(entry.name in ("onnx-plain", "openvino") for entry in chosen):
            export_plain(checkpoint.model, plain)
        setting = Setting(
            checkpoint.path, bundle.path, plain, options.beam, options.threads or usable_cores()
        )
        exact = setting
        if "fp32" not in bundle.precisions and any(
            entry.ours and entry.precision == "fp32" for entry in chosen
        ):
            exact = replace(
                setting, bundle=export_bundle(checkpoint, plain / "exact", precisions=["fp32"]).path
            )
        running, baseline = [], None
        for entry in tqdm(chosen, "Captioning", disable=None, leave=False):
            began = time.perf_counter()
            worker = Worker(entry, exact if entry.precision == "fp32" else setting, bundle.size)
            stack.callback(worker.close)
            try:
                memory = worker.ask("first", paths[0])
                row = Row(
                    entry.name,
                    entry.precision,
                    entry.device,
                    entry.default,
                    time.perf_counter() - began,
                    memory,
                )
                captions = worker.ask("captions", paths, BATCHES[entry.device][0])
                worker.ask("hold", paths[:HELD])
                row.images_per_s, row.batch = _best_batch(worker, BATCHES[entry.device], options.seconds)
            except EdgecapError as error:
                if baseline is None:
                    raise
                failures.append(f"{entry.name} {entry.precision} failed: {error}")
                continue
            scores = references.score(captions)
            baseline = baseline or (captions, scores)
            row.bleu4, row.cider = scores.bleu4, scores.cider
            row.cider_change = paired_interval(scores, baseline[1])
            row.equal = float(
                np.mean([ours == theirs for ours, theirs in zip(captions, baseline[0], strict=True)])
            )
            running.append((row, worker))
        _take_turns(running, min(len(paths), HELD), folders, options)
    return [row for row, _ in running], failures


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


def _count(rate: float, seconds: float, batch: int) -> int:
    """Images for one turn, in an even number of whole batches."""
    return 2 * batch * max(1, round(rate * seconds / batch / 2))


def _best_batch(worker: Worker, batches: Sequence[int], seconds: float) -> tuple[float, int]:
    rates: list[tuple[float, int]] = []
    for batch in batches:
        worker.ask("rate", 2 * batch, batch)  # loads or compiles for this shape
        rough = worker.ask("rate", 2 * batch, batch)
        # Once a batch takes over a quarter of a second, its overhead is spread thin.
        if rough < 4 * batch:
            return max([*rates, (rough, batch)])
        rates.append((worker.ask("rate", _count(rough, seconds, batch), batch), batch))
    return max(rates)


def _take_turns(
    running: list[tuple[Row, Worker]], held: int, folders: dict[str, list[Path]], options: Options
) -> None:
    """Interleaved, so that a change in the machine's speed falls on all alike. All see the same images singly."""
    slowest = min(row.images_per_s for row, _ in running)
    each = int(np.clip(slowest * options.seconds, 4, HELD // options.rounds or 1))
    samples: list[dict[str, list[float]]] = [{key: [] for key in ("one", "many", *folders)} for _ in running]
    for turn in tqdm(range(options.rounds), "Timing", disable=None, leave=False):
        for (row, worker), found in zip(running, samples, strict=True):
            time.sleep(0.05)  # for the last one's threads to stop spinning
            found["one"] += worker.ask(
                "latencies", [index % held for index in range(turn * each, (turn + 1) * each)]
            )
            found["many"].append(
                worker.ask("rate", _count(row.images_per_s, options.seconds, row.batch), row.batch)
            )
            for name, files in folders.items():
                rough = found[name][-1] if found[name] else worker.ask("rate", row.batch, row.batch, files)
                found[name].append(
                    worker.ask("rate", _count(rough, options.seconds, row.batch), row.batch, files)
                )
    for (row, _), found in zip(running, samples, strict=True):
        row.latency_ms, row.latency_p99_ms = (1000 * np.percentile(found["one"], [50, 99])).tolist()
        row.images_per_s = float(np.median(found["many"]))
        row.files_per_s = {name: float(np.median(found[name])) for name in folders}
