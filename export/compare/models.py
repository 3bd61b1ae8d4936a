"""The files that each contender runs. Those that are slow to make are kept in the cache."""

import hashlib
import logging
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from filelock import FileLock

from export.activations import record_feeds
from export.bundling import CalibrationAtStake, export_bundle
from export.compare.plain_export import export_plain
from export.int8.transformer import is_transformer
from export.precisions import calibration_pixels
from runtime.bundle import Bundle
from runtime.files import sha256
from runtime.loading import cached_bundle, cached_folder, current_bundle
from runtime.locate import find_bundle
from runtime.manifest import ENCODER
from train.checkpoint import Checkpoint
from train.datasets import Dataset

log = logging.getLogger("edgecap")
HEAVY_CALIBRATION_IMAGES = 32  # for a transformer, whose every image gives each layer hundreds of rows


def bundle_for(checkpoint: Checkpoint, model: str, dataset: Dataset | None) -> Bundle:
    """The checkpoint's bundle, exported first if it is missing, stale, or could now be calibrated."""
    local = Path("bundles") / checkpoint.name
    for path in filter(None, (find_bundle(local), find_bundle(model))):
        bundle = current_bundle(path, checkpoint.path)
        if bundle and (bundle.manifest.calibrated or dataset is None):
            log.info("Bundle: %s", path)
            return bundle
    log.info("Exporting %s, because no bundle is up to date with this checkpoint and data", local)
    try:
        return export_bundle(checkpoint, local, dataset)
    except CalibrationAtStake:
        log.warning("%s was calibrated, so it is left as it is; pass --data to export it again", local)
        return cached_bundle(checkpoint.path)


def plain_graphs(checkpoint: Checkpoint) -> Path:
    return _cached(checkpoint, "onnx", lambda folder: export_plain(checkpoint.model, folder))


def nncf_graphs(checkpoint: Checkpoint, bundle: Bundle, dataset: Dataset) -> Path:
    """The plain graphs in NNCF's int8, calibrated on the training images that calibrate ours."""
    plain, transformer = plain_graphs(checkpoint), is_transformer(checkpoint.model)
    pixels = calibration_pixels(dataset.for_training(), bundle.size)
    pixels = pixels[:HEAVY_CALIBRATION_IMAGES] if transformer else pixels

    def quantise(folder: Path) -> None:
        from export.compare import open_vino

        inputs = {one.graph: ["token", "score", *one.state, *one.memory] for one in bundle.decoders}
        for name, feeds in record_feeds(checkpoint.model, pixels, inputs).items():
            step = name != ENCODER
            open_vino.quantise(
                plain / f"{name}.onnx", folder / f"{name}.xml", feeds, step, transformer and not step
            )

    return _cached(
        checkpoint, f"nncf-{hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()[:8]}", quantise
    )


def _cached(checkpoint: Checkpoint, kind: str, make: Callable[[Path], None]) -> Path:
    """The folder that `make` has filled for these weights. Those of the checkpoint's earlier weights go."""
    parent, weights = cached_folder(checkpoint.path, "peers"), sha256(checkpoint.path)[:12]
    folder = parent / f"{weights}-{kind}"
    parent.mkdir(parents=True, exist_ok=True)
    with FileLock(parent.with_name(f"{parent.name}.lock")):
        if not folder.exists():
            for old in [path for path in parent.iterdir() if not path.name.startswith(weights)]:
                shutil.rmtree(old)
            log.info("Converting %s for the peers, into %s", checkpoint.name, folder)
            with tempfile.TemporaryDirectory(dir=parent) as temporary:
                (made := Path(temporary, kind)).mkdir()
                make(made)
                made.rename(folder)
    return folder
