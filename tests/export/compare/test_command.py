import json
import logging
import shutil
import sys

import pytest
from click.testing import CliRunner

from export.compare.__main__ import main as compare
from runtime import Captioner
from runtime.bundle import Bundle
from train.checkpoint import load_checkpoint, save_checkpoint
from train.datasets import identities, load_dataset


@pytest.fixture
def mine(run_of, bundle_of, tmp_path, monkeypatch):
    """`runs/mine` and `bundles/mine`, in the working folder."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(run_of("adaptive"), "runs/mine")
    shutil.copytree(bundle_of("adaptive"), "bundles/mine")
    return load_checkpoint("mine")


def test_a_stale_bundle_is_exported_again_and_every_engine_says_the_same(mine, shapes, tmp_path, caplog):
    save_checkpoint(mine.path, mine.model, {"note": "trained further"})
    with caplog.at_level(logging.WARNING, "edgecap"):
        Captioner("mine")
    assert "stale" in caplog.text

    peers = ["onnx-plain", "openvino", "openvino-int8"]
    arguments = "--model mine --split all --limit 12 --backend cpu --threads 2 --rounds 1 --json rows.json"
    given = [f"--data={shapes}", f"--photos={shapes}", *(f"--peer={name}" for name in peers)]
    result = CliRunner().invoke(compare, [*arguments.split(), *given])
    assert result.exit_code == 0, result.stderr
    assert Bundle.open(tmp_path / "bundles/mine").made_from(mine.path)
    rows = json.loads((tmp_path / "rows.json").read_text())
    assert [row["name"] for row in rows] == ["pytorch", "cpu", "cpu", *peers]
    # There are too few images to judge int8.
    assert [(row["name"], row["precision"]) for row in rows if row["default"]] == [("cpu", "fp32")]
    for row, line in zip(rows, result.stdout.splitlines()[2:], strict=True):
        assert row["equal"] >= (0.75 if row["name"] == "openvino-int8" else 1) and row["cider"] > 3
        assert min(row["latency_ms"], row["frame_ms"], row["file_ms"][str(shapes)], row["images_per_s"]) > 0
        assert line.startswith(f"| {row['name']} ")
    assert not any(module for name, module in sys.modules.items() if name.startswith("openvino_telemetry"))


def test_photos_that_the_model_was_trained_on_are_not_scored(mine, shapes, monkeypatch):
    scored, tested = [], load_dataset(shapes).test
    seen = set(identities(tested[:3]))
    monkeypatch.setattr("train.checkpoint.Checkpoint.has_seen", lambda _, identity: identity in seen)
    monkeypatch.setattr("export.compare.models.bundle_for", lambda *_: None)
    monkeypatch.setattr("export.compare.comparison.compare", lambda *given: sys.exit(scored.extend(given[3])))
    save_checkpoint(mine.path, mine.model, {"photos": ""})
    result = CliRunner().invoke(compare, ["--model", "mine", "--data", str(shapes)])
    assert scored == list(tested[3:]) and "was trained on 3 of" in result.stderr


def test_the_rows_never_replace_a_photo(mine, shapes, tmp_path):
    photo = shutil.copy(shapes / "000.png", tmp_path / "photo.png")
    result = CliRunner().invoke(compare, ["--model", "mine", "--data", str(shapes), "--json", str(photo)])
    assert result.exit_code == 1 and photo.read_bytes() == (shapes / "000.png").read_bytes()
