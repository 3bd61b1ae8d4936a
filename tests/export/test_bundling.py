import logging
from functools import partial

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner

from export import bundling, precisions
from export.bundling import export_bundle
from export.onnx import main
from export.tracing import trace
from runtime import Captioner, EdgecapError
from runtime.bundle import Bundle
from tests.pictures import picture, random_model, write_encoder, write_siglip
from train.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from train.datasets import load_dataset
from train.models import DESIGNS


@pytest.fixture(scope="module")
def traced(run_of):
    return trace(load_checkpoint(run_of("showtell")).model)


@pytest.fixture
def checkpoint(run_of, traced, monkeypatch):
    """A checkpoint whose tracing, the slow part of an export, is done already."""
    graphs, decoders = traced
    monkeypatch.setattr(
        "export.precisions.trace",
        lambda _: ({name: graph.copy() for name, graph in graphs.items()}, decoders),
    )
    return load_checkpoint(run_of("showtell"))


def test_graphs_that_disagree_with_pytorch_are_not_written_and_the_old_bundle_stays(checkpoint, tmp_path):
    before = export_bundle(checkpoint, tmp_path / "out", precisions=["fp32"]).manifest
    checkpoint.model.decoders[0].output.bias.data[1] += 3
    with pytest.raises(EdgecapError, match="fp32 does not agree with PyTorch"):
        export_bundle(checkpoint, tmp_path / "out")
    assert Bundle.open(tmp_path / "out").manifest == before
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_without_data_int8_is_the_default_only_if_it_is_as_near_as_fp16(checkpoint, tmp_path, monkeypatch):
    bundle = export_bundle(checkpoint, tmp_path / "out", precisions=["int8"], fallback=True)
    assert list(bundle.precisions) == ["int8"] and bundle.precisions["int8"].default
    pixels, truth = picture(1000)
    assert Captioner(bundle.path, "cpu").caption(pixels).text == truth
    monkeypatch.setattr(bundling, "UNJUDGED_ERROR", 0.0)
    assert Captioner(export_bundle(checkpoint, tmp_path / "out").path, "cpu").precision == "fp32"
    export_bundle(checkpoint, tmp_path / "out", precisions=["int8"], fallback=True)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "fp32",
        "manifest.json",
        "probes.npz",
    ]


@pytest.mark.parametrize(("loss", "default"), [(0.009, "int8"), (0.011, "fp32")])
def test_a_precision_is_the_default_only_if_it_loses_at_most_one_cider(
    checkpoint, shapes, tmp_path, monkeypatch, loss, default
):
    assert (
        not export_bundle(checkpoint, tmp_path / "few", load_dataset(shapes), ["int8"])
        .precisions["int8"]
        .default
    )
    monkeypatch.setattr(bundling, "ENOUGH", 1)
    monkeypatch.setattr(bundling.Validation, "loss", lambda *_: loss)
    bundle = export_bundle(checkpoint, tmp_path / "out", load_dataset(shapes), ["fp32", "int8"])
    assert Captioner(bundle.path, "cpu").precision == default


@pytest.mark.parametrize(
    ("losses", "taken", "default"),
    [
        ([0.005, 0.0], 0, True),
        ([0.02, 0.009, 0.0], 1, True),
        ([None, 0.009], 1, True),
        ([0.02, None], 0, False),
        ([0.03, 0.02, 0.04], 1, False),
    ],
)
def test_int8_is_the_first_version_that_loses_little_or_else_the_one_that_loses_least(
    checkpoint, shapes, tmp_path, monkeypatch, losses, taken, default
):
    """A loss of None stands for a version that fails its probes."""
    made, int8_encoders = [], precisions.int8_encoders

    def encoders(graph, _):
        for loss in losses:
            encoder = next(int8_encoders(graph, []))
            prior = encoder.rename("prior")
            change = np.float32(np.nan if loss is None else len(made))
            encoder.nodes.append(encoder.node("Add", prior, change, output="prior"))
            made.append(encoder.model().SerializeToString())
            yield encoder

    monkeypatch.setattr(precisions, "int8_encoders", encoders)
    monkeypatch.setattr(bundling, "ENOUGH", 1)
    monkeypatch.setattr(bundling.Validation, "loss", lambda *_: losses[len(made) - 1])
    bundle = export_bundle(checkpoint, tmp_path / "out", load_dataset(shapes), ["int8"])
    entry = bundle.precisions["int8"]
    assert (entry.default, entry.validation_loss) == (default, losses[taken])
    assert bundle.read("int8/encoder.onnx") == made[taken]
    assert len(made) == (taken + 1 if default else len(losses))


def test_exporting_again_without_data_never_loses_the_calibration(checkpoint, shapes, tmp_path):
    out, dataset = tmp_path / "out", load_dataset(shapes)
    calibrated = export_bundle(checkpoint, out, dataset, ["int8"]).read("int8/encoder.onnx")
    for asked in (["fp32"], ["int8"]):
        again = export_bundle(checkpoint, out, precisions=asked)
        assert again.read("int8/encoder.onnx") == calibrated and again.manifest.calibrated
    save_checkpoint(tmp_path / "model.safetensors", checkpoint.model, {"note": "trained further"})
    newer = Checkpoint(tmp_path / "model.safetensors", checkpoint.model, {})
    with pytest.raises(EdgecapError, match="was calibrated on data, for other weights"):
        export_bundle(newer, out)
    assert Bundle.open(out) == again
    assert not export_bundle(newer, out, precisions=["int8"], overwrite=True).manifest.calibrated


def test_fp16_is_refused_for_weights_that_overflow_it(encoder, tmp_path, caplog):
    model = random_model("showtell", encoder)
    model.decoders[0].lstm.recurrent.weight.data[0, 0] = 1e5
    save_checkpoint(tmp_path / "model.safetensors", model, {})
    with caplog.at_level(logging.WARNING, "edgecap"):
        bundle = export_bundle(Checkpoint(tmp_path / "model.safetensors", model, {}), tmp_path / "out")
    assert "fp32" in bundle.precisions and "fp16" not in bundle.precisions
    assert "overflows fp16" in caplog.text


def test_a_checkpoint_of_nans_is_not_exported(checkpoint, tmp_path):
    checkpoint.model.decoders[0].output.bias.data[:] = torch.nan
    with pytest.raises(EdgecapError, match="not numbers"):
        export_bundle(checkpoint, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "write", [partial(write_encoder, architecture="test_vit"), write_siglip], ids=["vit", "siglip"]
)
def test_a_transformer_encoder_exports_in_every_precision(write, shapes, tmp_path):
    model = random_model("edge-large", write(tmp_path / "encoder"), sharpness=1.0)
    save_checkpoint(tmp_path / "model.safetensors", model, {})
    bundle = export_bundle(
        Checkpoint(tmp_path / "model.safetensors", model, {}), tmp_path / "out", load_dataset(shapes)
    )
    assert list(bundle.precisions) == ["fp32", "fp16", "int8"]
    assert bundle.precisions["int8"].default and bundle.precisions["int8"].openvino
    assert bundle.decoders[0].attention == 5  # the grid, and the class token or pooled vector


@pytest.mark.parametrize("design", DESIGNS)
def test_graphs_keep_to_what_tensorrt_reads_and_name_no_path(bundle_of, design):
    for file in bundle_of(design).glob("fp*/*.onnx"):
        model = onnx.load(file)
        onnx.checker.check_model(model, full_check=True)
        assert (model.ir_version, [(one.domain, one.version) for one in model.opset_import]) == (
            10,
            [("", 18)],
        )
        assert not {node.op_type for node in model.graph.node} & {"Loop", "LSTM", "If", "GatherElements"}
        assert not any(node.metadata_props or node.doc_string for node in model.graph.node)


def test_probes_are_never_the_users_photos(bundle):
    with np.load(bundle / "probes.npz") as ours:
        np.testing.assert_array_equal(ours["pixels"], bundling.probe_pixels(ours["pixels"].shape[1]))


def test_a_model_with_no_checkpoint_gets_the_command_that_trains_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = CliRunner().invoke(main, ["--model", "adaptive"])
    assert result.exit_code == 1
    assert "edgecap train --model adaptive --data PATH" in result.stderr
