import logging
import os
import subprocess
import sys

import pytest

from export.bundling import export_bundle
from runtime import Captioner
from runtime.backends import open_backend
from runtime.bundle import Bundle
from runtime.check import check
from tests.pictures import picture, random_model, write_siglip
from train.checkpoint import Checkpoint, save_checkpoint

open_vino = pytest.importorskip("runtime.backends.open_vino")
IMAGES = [picture(index)[0] for index in range(7)]
FORK = """
import os, signal, sys
import numpy as np
from runtime import Captioner
from runtime.backends import cpu

cpu.HEAVY_GFLOPS = 0
captioner, frame = Captioner(sys.argv[1], "cpu", threads=2), np.full((64, 64, 3), 99, np.uint8)
before = captioner.caption(frame)
assert type(sys.modules["openvino.tools.ovc"].telemetry).__module__.endswith("stub")
if not (child := os.fork()):
    signal.alarm(120)
    captions = [captioner.caption(frame), *captioner.caption_many([frame] * 3, 2)]
    sys.exit(any(abs(one.score - before.score) > 0.05 for one in captions))
assert os.waitpid(child, 0)[1] == 0
"""


@pytest.fixture
def transformer(once, monkeypatch, tmp_path):
    def export(folder):
        model = random_model("edge-large", write_siglip(folder / "encoder"), sharpness=1.0)
        save_checkpoint(folder / "model.safetensors", model, {})
        export_bundle(
            Checkpoint(folder / "model.safetensors", model, {}), folder / "out", precisions=["int8"]
        )

    bundle = Bundle.open(once("siglip-bundle", export) / "out")
    monkeypatch.setattr("runtime.backends.cpu.HEAVY_GFLOPS", 0)
    monkeypatch.setenv("EDGECAP_CACHE", str(tmp_path))
    monkeypatch.delenv("EDGECAP_OPENVINO", raising=False)
    if not open_backend(bundle, "cpu", "int8", 3)._suits_openvino():
        pytest.skip("OpenVINO is used only on x86 CPUs with VNNI")
    return bundle


def in_openvino(captioner):
    return isinstance(captioner._lanes.backend.lane(1).engines["encoder"], open_vino.OpenVinoEngine)


def test_it_runs_a_transformer_as_onnx_runtime_does_alone_and_in_batches(transformer, monkeypatch):
    ours = Captioner(transformer.path, "cpu", threads=2)
    monkeypatch.setenv("EDGECAP_OPENVINO", "0")
    usual = Captioner(transformer.path, "cpu")
    assert in_openvino(ours) and not in_openvino(usual)
    expected = [usual.caption(image).score for image in IMAGES]
    assert max(expected) - min(expected) > 0.2
    assert [ours.caption(image).score for image in IMAGES] == pytest.approx(expected, abs=0.05)
    assert [caption.score for caption in ours.caption_many(IMAGES, 5)] == pytest.approx(expected, abs=0.05)


def test_an_encoder_that_was_not_written_for_it_stays_in_onnx_runtime(transformer, bundle, caplog):
    with caplog.at_level(logging.WARNING, "edgecap"):
        assert not in_openvino(Captioner(bundle, "cpu", "int8"))
    assert not caplog.text


def poison(monkeypatch):
    bind = open_vino.OpenVinoEngine.bind

    def poisoned(engine, tensors):
        run = bind(engine, tensors)
        return lambda: (run(), tensors["step_memory1"].host.fill(float("nan")))

    monkeypatch.setattr(open_vino.OpenVinoEngine, "bind", poisoned)


def test_onnx_runtime_takes_over_if_it_fails_the_probes(transformer, monkeypatch, caplog):
    poison(monkeypatch)
    for _ in range(2):
        captioner = Captioner(transformer.path, "cpu")
        assert not in_openvino(captioner) and captioner.caption(IMAGES[0]).words
    assert caplog.text.count("Not using OpenVINO: it fails the bundle's probes") == 2


def test_a_pass_is_remembered_but_check_runs_the_probes_again(transformer, monkeypatch):
    assert [finding.status for finding in check(transformer, "cpu")] == ["ok"]
    poison(monkeypatch)
    assert in_openvino(Captioner(transformer.path, "cpu"))
    assert [finding.status for finding in check(transformer, "cpu")] == ["failed"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_it_has_no_telemetry_and_a_forked_child_can_caption_and_exit(transformer):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", FORK, transformer.path]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
