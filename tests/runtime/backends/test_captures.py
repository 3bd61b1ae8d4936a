"""ONNX Runtime's real CUDA provider, on a driver that records calls and computes nothing."""

import json
import os
import re
import subprocess
import sys

import pytest

from export.bundling import export_bundle
from runtime.locate import SHIPPED_BUNDLES
from tests.pictures import random_model, write_encoder
from tests.runtime.backends.captures import BATCHES
from train.checkpoint import Checkpoint, save_checkpoint
from train.models import DESIGNS

SHIPPED = SHIPPED_BUNDLES / "edge"
# These wait or run at once, so a graph leaves them out. An upload is recorded, but its source is gone at the replay.
UNSAFE = re.compile(r"C (cudaMemcpy |cudaMemset$|cudaMalloc|cuda\w+Synchronize|cudaMemcpyAsync kind=[12])")


@pytest.fixture
def record(tmp_path):
    """For bundles: their captures, each with its calls and its number of launches."""
    if not (recorder := os.environ.get("EDGECAP_CUDA_RECORDER")):
        pytest.skip("set EDGECAP_CUDA_RECORDER to a program that runs a command on a recording CUDA driver")

    def run(*bundles):
        command = [sys.executable, "-m", "tests.runtime.backends.captures", tmp_path / "calls.json", *bundles]
        done = subprocess.run([sys.executable, recorder, *command], capture_output=True, text=True)
        assert (tmp_path / "calls.json").exists(), done.stderr[-2000:]
        captures = json.loads((tmp_path / "calls.json").read_text())
        unsafe = [
            {**one, "calls": found} for one in captures if (found := [*filter(UNSAFE.match, one["calls"])])
        ]
        assert (unsafe, done.returncode) == ([], 0), done.stdout
        launches = json.loads(re.search(r"\[.*?\]", done.stdout)[0])
        return [{**one, "launches": count} for one, count in zip(captures, launches, strict=True)]

    return run


def test_no_capture_of_any_design_misses_a_call(record, bundle_of):
    bundles = [bundle_of(design) for design in DESIGNS]
    recorded = {
        (one["bundle"], one["precision"], one["batch"]) for one in record(*bundles) if one["launches"]
    }
    assert recorded == {(str(b), p, batch) for b in bundles for p in ("fp16", "fp32") for batch in BATCHES}


def test_nor_does_one_of_a_transformer_whose_regions_are_pooled(record, tmp_path):
    model = random_model("edge", write_encoder(tmp_path / "encoder", "test_vit"))
    assert model.encoder.pool is not None
    save_checkpoint(tmp_path / "model.safetensors", model, {})
    checkpoint = Checkpoint(tmp_path / "model.safetensors", model, {})
    bundle = export_bundle(checkpoint, tmp_path / "bundle", precisions=["fp32", "fp16"])
    assert len(record(bundle.path)) == 2 * 2 * len(BATCHES)


def test_the_shipped_bundle_is_captured_whole_and_in_few_launches(record):
    launches = {one["graph"]: one["launches"] for one in record(SHIPPED) if one["batch"] == 1}
    assert launches["encoder"] <= 120
    assert launches["step"] <= 32
