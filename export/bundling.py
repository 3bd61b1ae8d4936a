"""From a checkpoint to a verified bundle."""

import logging
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from export.activations import record_feeds
from export.fp16 import to_fp16
from export.graph import Graph
from export.int8.products import int8_encoder, int8_step, saturation_test
from export.int8.shortlist import shortlisted_steps
from export.rewrites import rewrite
from export.tracing import trace
from export.verification import MOST_LOSS, TOLERANCE, Validation, probe_pixels, record_probes
from runtime.backends import open_backend
from runtime.backends.onnx_runtime import ort
from runtime.bundle import Bundle
from runtime.errors import EdgecapError, ImageError
from runtime.files import sha256
from runtime.images import prepare
from runtime.locate import MANIFEST, SHIPPED_CHECKPOINTS
from runtime.manifest import (
    ENCODER,
    PROBES,
    SATURATION,
    Attention,
    DecoderGraph,
    File,
    ImageInput,
    Manifest,
    Precision,
    SearchSettings,
    SourceCheckpoint,
    graph_file,
)
from runtime.options import DEFAULT_BEAM, PRECISIONS
from runtime.probes import check_probes
from train.checkpoint import Checkpoint
from train.datasets import Dataset
from train.finishing.confidence import ENOUGH
from train.finishing.shortlist import said
from train.models.reference import ReferenceCaptioner

ort_state = ort.capi.onnxruntime_pybind11_state
log = logging.getLogger("edgecap")
CALIBRATION_IMAGES = 128
ORT_ERRORS = (ort_state.Fail, ort_state.InvalidArgument, ort_state.InvalidGraph, ort_state.NotImplemented)


def export_bundle(
    checkpoint: Checkpoint,
    out: Path | None = None,
    dataset: Dataset | None = None,
    precisions: Sequence[str] = (),
    validate: int = 1000,
) -> Bundle:
    """Write a bundle, and give it. `dataset` calibrates int8, and `validate` of its validation images judge it.

    With no `precisions`, every one that agrees with PyTorch is kept; one that is named must agree.
    """
    out, model = out or Path("bundles") / checkpoint.name, checkpoint.model.cpu()
    dataset = dataset and dataset.for_training()
    if checkpoint.training.get("history") and not checkpoint.training["validation"]:
        log.warning(
            "This run has not finished, so its confidence is not calibrated; run its command again to go on"
        )
    with _staging(out) as folder:
        log.info("Tracing %s", checkpoint.name)
        pixels = probe_pixels(model.config.encoder.size)
        (folder / PROBES).write_bytes(record_probes(model, pixels))
        graphs, decoders = trace(model)
        for graph in graphs.values():
            rewrite(graph)
        manifest = _manifest(checkpoint, out, decoders, dataset is not None)
        judged = dataset.val[:validate] if dataset else ()
        validation = (
            Validation(model, judged) if len(judged) >= ENOUGH and set(precisions) != {"fp32"} else None
        )
        for precision in [name for name in PRECISIONS if name in (precisions or PRECISIONS)]:
            try:
                converted = _convert(checkpoint, graphs, precision, pixels, dataset)
                _add_precision(folder, manifest, precision, converted, validation)
            except (EdgecapError, *ORT_ERRORS) as error:
                if precision == "fp32" or precisions:
                    message = f"{precision} does not agree with PyTorch, so nothing was written: {error}"
                    raise EdgecapError(message) from error
                log.warning("%s is left out, because it does not agree with PyTorch: %s", precision, error)
                shutil.rmtree(folder / precision, ignore_errors=True)
                manifest.precisions.pop(precision, None)
        seal(folder, manifest)
    return Bundle.open(out)


def _add_precision(
    folder: Path,
    manifest: Manifest,
    precision: str,
    graphs: dict[str, Graph],
    validation: Validation | None,
) -> None:
    (folder / precision).mkdir()
    if precision == "int8":
        (folder / SATURATION).write_bytes(saturation_test())
    for name, graph in graphs.items():
        (folder / graph_file(precision, name)).write_bytes(graph.model().SerializeToString())
    entry = Precision(
        TOLERANCE[precision], precision != "int8", None, "float16" if precision == "fp16" else "float32"
    )
    manifest.precisions[precision] = entry
    agreement = check_probes(open_backend(seal(folder, manifest), "cpu", precision, DEFAULT_BEAM))
    if agreement.failure:
        raise EdgecapError(str(agreement))
    log.info("%s: %s", precision, agreement)
    if validation and precision != "fp32":
        with _quietly():
            loss = validation.loss(folder, precision)
        manifest.precisions[precision] = replace(entry, default=loss <= MOST_LOSS, validation_loss=loss)
        verdict = "" if loss <= MOST_LOSS else ", so it is not a default"
        log.info("%s changes CIDEr on validation by %+.1f%s", precision, -100 * loss, verdict)
    elif precision == "int8":
        log.info("int8 is not the default: judging it takes --data with %d validation images", ENOUGH)


def _convert(
    checkpoint: Checkpoint,
    graphs: dict[str, Graph],
    precision: str,
    probes: np.ndarray,
    dataset: Dataset | None,
) -> dict[str, Graph]:
    if precision == "fp32":
        return graphs
    if precision == "fp16":
        feeds = record_feeds(checkpoint.model, probes, graphs)
        return {name: to_fp16(graph, feeds[name]) for name, graph in graphs.items()}
    feeds = record_feeds(checkpoint.model, _calibration(dataset, probes.shape[1]), graphs) if dataset else {}
    if feeds and (words := checkpoint.training.get("shortlist")):
        # The probes are photos of other things, and the engine must be able to follow their captions.
        probed = said(checkpoint.model, [ReferenceCaptioner(checkpoint.model).encode(probes)])
        graphs = graphs | shortlisted_steps(checkpoint.model, sorted(set(words).union(*probed)), feeds)
    return {
        name: (int8_encoder if name == ENCODER else int8_step)(graph, feeds.get(name, []))
        for name, graph in graphs.items()
    }


def _calibration(dataset: Dataset, size: int) -> np.ndarray:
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


def _manifest(
    checkpoint: Checkpoint, out: Path, decoders: list[dict[str, Any]], calibrated: bool
) -> Manifest:
    model, source = checkpoint.model, checkpoint.path.resolve()
    config, first = model.config, model.decoders[0]
    findable = SHIPPED_CHECKPOINTS.resolve() not in source.parents and source.anchor == out.resolve().anchor
    return Manifest(
        name=checkpoint.name,
        checkpoint=SourceCheckpoint(
            sha256(source), os.path.relpath(source, out.resolve()) if findable else None
        ),
        image=ImageInput(config.encoder.size),
        search=SearchSettings(DEFAULT_BEAM, config.max_steps, config.length_penalty),
        encoder_gflops=round(model.encoder.gflops(), 2),
        evidence_weights=model.confidence.evidence_weights.tolist(),
        attention=Attention(config.encoder.grid, first.sentinel) if first.attends else None,
        decoders=[DecoderGraph(**decoder) for decoder in decoders],
        precisions={},
        calibrated=calibrated,
        files={},
        vocabulary=list(model.vocabulary.words),
        unsure_below=getattr(config, "unsure_below", None),
    )


def seal(folder: Path, manifest: Manifest) -> Bundle:
    """Write the manifest, with the hashes of its files as they are now."""
    files = {
        name: File((folder / name).stat().st_size, sha256(folder / name))
        for name in sorted(manifest.needed_files())
    }
    (folder / MANIFEST).write_text(replace(manifest, files=files).text(), encoding="utf-8")
    return Bundle.open(folder)


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    """A folder that takes the place of `out` on success. Files that a user put in the old bundle stay."""
    out = out.resolve()
    is_bundle = (out / MANIFEST).is_file() and b'"evidence_weights"' in (out / MANIFEST).read_bytes()
    if out.exists() and any(out.iterdir()) and not is_bundle and not (out / PROBES).exists():
        raise EdgecapError(
            f"{out} holds other files and is not a bundle; choose an empty or new folder with --out"
        )
    folder, old = (out.with_name(f".{out.name}.{uuid.uuid4().hex[:8]}.{kind}") for kind in ("partial", "old"))
    folder.mkdir(parents=True)
    try:
        yield folder
        if out.exists():
            ours = {MANIFEST, PROBES, *PRECISIONS}
            shutil.copytree(
                out, folder, True, lambda where, _: ours if Path(where) == out else (), dirs_exist_ok=True
            )
            out.rename(old)
        folder.rename(out)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(old, ignore_errors=True)


@contextmanager
def _quietly() -> Iterator[None]:
    """The staging folder's name means nothing to the user."""
    level = log.level
    log.setLevel(logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)
