"""From a model's name to its bundle. A checkpoint that has none is exported into the user's cache."""

import hashlib
import importlib.util
import logging
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from runtime.backends import nvidia
from runtime.bundle import Bundle
from runtime.errors import BundleError
from runtime.files import cache_folder
from runtime.locate import (
    DEFAULT_MODEL,
    MANIFEST,
    ROOT,
    SHIPPED_BUNDLES,
    SHIPPED_CHECKPOINTS,
    checkpoint_name,
    find_bundle,
    find_checkpoint,
)
from runtime.options import PRECISIONS

log = logging.getLogger("edgecap")
EXPORT_NEEDS = ("torch", "timm", "onnx", "onnxscript", "safetensors", "filelock")
# Not `python -m`, under which a `train.py` or `export.py` in the working folder would hide our packages.
_EXPORT = (
    "import sys; sys.path = [sys.argv.pop(1), *filter(None, sys.path)]; "
    "from export.first_use import main; main()"
)


def load_bundle(model: str | Path | None = None, backend: str = "auto", precision: str = "auto") -> Bundle:
    """Open a model's bundle, and say which was taken. No name means the shipped model.

    `backend` and `precision` tell what to export, if the model has only a checkpoint.
    """
    if not model:
        bundle = Bundle.open(SHIPPED_BUNDLES / DEFAULT_MODEL)
        log.info("Model: %s", bundle.path)
        return bundle
    path, checkpoint = find_bundle(model), find_checkpoint(model)
    trained = checkpoint if checkpoint and SHIPPED_CHECKPOINTS not in checkpoint.parents else None
    if checkpoint and (path is None or (trained and SHIPPED_BUNDLES in path.parents)):
        bundle = _exported(checkpoint) or cached_bundle(checkpoint, backend, precision)
    elif path:
        bundle = Bundle.open(path)
    else:
        raise BundleError(
            f"there is no model called {model}; give its folder, or train it with edgecap train"
        )
    log.info("Model: %s", bundle.path)
    _warn_if_stale(bundle, trained or bundle.source)
    return bundle


def current_bundle(folder: Path, checkpoint: Path) -> Bundle | None:
    """The bundle in `folder`, if it is whole and was exported from the checkpoint as it is now."""
    try:
        bundle = Bundle.open(folder)
    except BundleError:
        return None
    return bundle if bundle.made_from(checkpoint) else None


def cached_folder(checkpoint: Path, purpose: str) -> Path:
    """Named for the checkpoint's place, so that each export of a changing checkpoint replaces the last."""
    place = hashlib.sha256(os.fsencode(checkpoint.resolve())).hexdigest()[:8]
    return cache_folder("bundles") / f"{checkpoint_name(checkpoint)}-{place}-{purpose}"


def _exported(checkpoint: Path) -> Bundle | None:
    """What `edgecap export` wrote for this checkpoint in its usual place."""
    bundle = (
        Bundle.open(path) if (path := find_bundle(Path("bundles") / checkpoint_name(checkpoint))) else None
    )
    return bundle if bundle and bundle.source and bundle.source.samefile(checkpoint) else None


def cached_bundle(checkpoint: Path, backend: str = "auto", precision: str = "auto") -> Bundle:
    """The checkpoint's bundle in the cache, exported first if need be, with only the precisions that will run."""
    if precision in PRECISIONS:
        purpose, options = precision, [f"--precision={precision}"]
    else:
        gpu = backend != "cpu" and not nvidia.why_no_gpu()
        # `auto` takes the CPU if the GPU fails.
        wanted = [*["fp16"] * gpu, *["int8"] * (not gpu or backend == "auto")]
        purpose, options = (
            "-".join(["auto", *wanted]),
            [*(f"--precision={one}" for one in wanted), "--fallback"],
        )
    folder = cached_folder(checkpoint, purpose)
    if bundle := current_bundle(folder, checkpoint):
        return bundle
    _export(checkpoint, folder, options)
    return Bundle.open(folder)


def _export(checkpoint: Path, folder: Path, options: Sequence[str]) -> None:
    """In a process of its own, so that this one never imports torch."""
    name = checkpoint_name(checkpoint)
    if not all(map(importlib.util.find_spec, EXPORT_NEEDS)):
        raise BundleError(
            f'{name} must be exported, which takes the train extra: pip install "edgecap[train]"'
        )
    log.warning("Exporting %s to %s. This happens once, and takes a minute or two.", name, folder)
    command = [sys.executable, "-c", _EXPORT, str(ROOT), *options, "--", str(checkpoint), str(folder)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    if done.returncode:
        lines = done.stdout.decode(errors="replace").strip().splitlines()
        cause = lines[-1] if lines else f"its process ended with code {done.returncode}"
        raise BundleError(f"{name} could not be exported: {cause}")


def _warn_if_stale(bundle: Bundle, checkpoint: Path | None) -> None:
    if checkpoint is None:
        return
    # Hashing takes time, so only if the file has been touched since; moving it changes its ctime alone.
    touched = max(checkpoint.stat().st_mtime, checkpoint.stat().st_ctime)
    if touched > (bundle.path / MANIFEST).stat().st_mtime and not bundle.made_from(checkpoint):
        log.warning(
            "This bundle is stale: %s is newer. Run: edgecap export --model %s --out %s%s",
            checkpoint,
            checkpoint,
            bundle.path,
            " --data PATH" * bundle.manifest.calibrated,
        )
