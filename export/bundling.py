"""From a checkpoint to a verified bundle."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from export.destination import staging
from export.precisions import Converter
from export.verification import MOST_LOSS, TOLERANCE, UNJUDGED_ERROR, Validation, probe_pixels, record_probes
from runtime.backends import open_backend
from runtime.backends.onnx_runtime import ort
from runtime.bundle import Bundle, read_manifest
from runtime.errors import BundleError, EdgecapError
from runtime.files import sha256
from runtime.locate import MANIFEST, SHIPPED_CHECKPOINTS
from runtime.manifest import (
    PROBES,
    Attention,
    DecoderGraph,
    File,
    ImageInput,
    Manifest,
    Precision,
    SearchSettings,
    SourceCheckpoint,
)
from runtime.options import DEFAULT_BEAM, PRECISIONS
from runtime.probes import check_probes
from train.checkpoint import Checkpoint
from train.datasets import Dataset
from train.finishing.confidence import ENOUGH

ort_state = ort.capi.onnxruntime_pybind11_state
log = logging.getLogger("edgecap")
ORT_ERRORS = (ort_state.Fail, ort_state.InvalidArgument, ort_state.InvalidGraph, ort_state.NotImplemented)


class CalibrationAtStake(EdgecapError):
    """Exporting without data would replace a bundle that was made with it."""


def export_bundle(
    checkpoint: Checkpoint,
    out: Path | None = None,
    dataset: Dataset | None = None,
    precisions: Sequence[str] = (),
    validate: int = 1000,
    overwrite: bool = False,
    fallback: bool = False,
) -> Bundle:
    """Write a bundle, and give it.

    Args:
        checkpoint: The model.
        out: The bundle's folder, by default `bundles/NAME`.
        dataset: Its training images calibrate int8, and its validation images judge each precision.
        precisions: Each must agree with PyTorch. With none, every one that agrees is written.
        validate: The most validation images to use.
        overwrite: Give up what an earlier export to `out` took from its data.
        fallback: Write fp32 in place of any of `precisions` that disagrees, or may not be a default.
    """
    out, model = out or Path("bundles") / checkpoint.name, checkpoint.model.cpu()
    dataset = dataset and dataset.for_training()
    if checkpoint.training.get("history") and not checkpoint.training["validation"]:
        log.warning(
            "This run has not finished, so its confidence is not calibrated; run its command again to go on"
        )
    wanted = [name for name in PRECISIONS if name in (precisions or PRECISIONS)]
    with staging(out) as folder:
        kept = {} if overwrite else _kept(out, checkpoint, wanted, dataset is not None)
        log.info("Tracing %s", checkpoint.name)
        pixels = probe_pixels(model.config.encoder.size)
        (folder / PROBES).write_bytes(record_probes(model, pixels))
        converter = Converter(checkpoint, pixels, dataset)
        manifest = _manifest(checkpoint, out, converter.decoders(wanted[0]), bool(dataset or kept))
        judged = dataset.val[:validate] if dataset and wanted != ["fp32"] else ()
        draft = _Draft(
            folder, manifest, converter, Validation(model, judged) if len(judged) >= ENOUGH else None
        )
        for precision in [name for name in PRECISIONS if name in wanted or name in kept]:
            if precision in kept:
                draft.keep(precision, *kept[precision])
            else:
                draft.add(precision, required=precision == "fp32" or (bool(precisions) and not fallback))
        if fallback and not all(name in draft.defaults() for name in wanted):
            draft.add("fp32", required=True)
            manifest = replace(manifest, precisions=draft.defaults())
        seal(folder, manifest)
    return Bundle.open(out)


def _kept(
    out: Path, checkpoint: Checkpoint, wanted: Sequence[str], has_data: bool
) -> dict[str, tuple[Precision, dict[str, bytes]]]:
    """The precisions that the bundle in `out` made with data, and that this export cannot make as well."""
    try:
        old = Bundle(out, read_manifest(out))
    except BundleError:
        return {}
    kept = {}
    for precision, entry in old.precisions.items():
        from_data = entry.validation_loss is not None or (precision == "int8" and old.manifest.calibrated)
        if from_data and not (has_data and precision in wanted) and precision in ("int8", *wanted):
            with suppress(BundleError, OSError):  # a damaged one is lost already
                names = [name for name in old.manifest.files if name.startswith(f"{precision}/")]
                kept[precision] = entry, {name: old.read(name) for name in names}
    if not kept or old.made_from(checkpoint.path):
        return kept
    if has_data:
        return {}
    raise CalibrationAtStake(
        f"{out} was calibrated on data, for other weights; pass --data to calibrate these, or --overwrite"
    )


class _Draft:
    """A bundle in its staging folder. A precision is listed in the manifest only once it has passed the probes."""

    def __init__(
        self, folder: Path, manifest: Manifest, converter: Converter, validation: Validation | None
    ) -> None:
        self.folder, self.manifest, self.converter, self.validation = folder, manifest, converter, validation

    def defaults(self) -> dict[str, Precision]:
        return {name: entry for name, entry in self.manifest.precisions.items() if entry.default}

    def add(self, precision: str, required: bool) -> None:
        try:
            self.manifest.precisions[precision] = self._best_version(precision)
        except (EdgecapError, *ORT_ERRORS) as failure:
            if required:
                message = f"{precision} does not agree with PyTorch, so nothing was written: {failure}"
                raise EdgecapError(message) from failure
            log.warning("%s is left out, because it does not agree with PyTorch: %s", precision, failure)

    def _best_version(self, precision: str) -> Precision:
        """Write the first version that passes the probes and validation, or else the one that loses least."""
        real = "float16" if precision == "fp16" else "float32"
        entry = Precision(
            TOLERANCE[precision], True, None, real, precision == "int8" and self.converter.transformer
        )
        passed, failures = [], []
        for tried, files in enumerate(self.converter.versions(precision)):
            if tried:
                log.info("Trying %s again, with more of the last convolutions in floats", precision)
            try:
                error = self._prove(precision, entry, files)
            except (EdgecapError, *ORT_ERRORS) as failure:
                failures.append(failure)
                continue
            judged = self._judged(precision, entry, error)
            if judged.default or not self.validation:
                return judged
            passed.append((judged, files))
        if not passed:
            raise failures[0]
        judged, files = min(passed, key=lambda version: version[0].validation_loss or 0)
        self._write(files)
        return judged

    def keep(self, precision: str, entry: Precision, files: dict[str, bytes]) -> None:
        try:
            self._prove(precision, entry, files)
        except (EdgecapError, KeyError, *ORT_ERRORS) as failure:
            raise CalibrationAtStake(
                f"the {precision} that was made with data cannot be kept; pass --data, or --overwrite"
            ) from failure
        log.info("%s is kept as it was made with data; pass --data to make it again", precision)
        self.manifest.precisions[precision] = entry

    def _write(self, files: dict[str, bytes]) -> None:
        for name, content in files.items():
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_bytes(content)

    def _prove(self, precision: str, entry: Precision, files: dict[str, bytes]) -> float:
        """Write the files, and give their error on the probes."""
        self._write(files)
        bundle = seal(self.folder, replace(self.manifest, precisions={precision: entry}))
        agreement = check_probes(open_backend(bundle, "cpu", precision, DEFAULT_BEAM))
        if agreement.failure:
            raise EdgecapError(str(agreement))
        log.info("%s: %s", precision, agreement)
        return agreement.error

    def _judged(self, precision: str, entry: Precision, error: float) -> Precision:
        """The entry, with whether `auto` may take this precision."""
        if self.validation and precision != "fp32":
            loss = self.validation.loss(self.folder, precision)
            verdict = "" if loss <= MOST_LOSS else ", so it is not a default"
            log.info("%s changes CIDEr on validation by %+.1f%s", precision, -100 * loss, verdict)
            return replace(entry, default=loss <= MOST_LOSS, validation_loss=loss)
        # Calibrated scales may clip photos unlike the probes. Other scales come from the image in hand.
        if precision == "int8" and (self.converter.calibration or error > UNJUDGED_ERROR):
            log.info("int8 is not the default: judging it takes --data with %d validation images", ENOUGH)
            return replace(entry, default=False)
        return entry


def _manifest(checkpoint: Checkpoint, out: Path, decoders: list[DecoderGraph], calibrated: bool) -> Manifest:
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
        decoders=decoders,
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
