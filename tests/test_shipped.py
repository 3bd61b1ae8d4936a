"""The shipped models."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runtime import Captioner
from runtime.bundle import Bundle
from runtime.check import check
from runtime.locate import SHIPPED_BUNDLES, SHIPPED_CHECKPOINTS
from train.checkpoint import load_checkpoint, read_tensors
from train.datasets import load_dataset
from train.metrics import score
from train.models.reference import ReferenceCaptioner

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.jpg"))


@pytest.fixture(scope="module")
def edge():
    return Captioner(SHIPPED_BUNDLES / "edge", "cpu")


def test_the_shipped_files_stay_within_their_budget():
    files = [
        path
        for folder in (SHIPPED_BUNDLES, SHIPPED_CHECKPOINTS)
        for path in folder.rglob("*")
        if path.is_file()
    ]
    sizes = {path: path.stat().st_size for path in files}
    assert max(sizes.values()) <= 40e6 and sum(sizes.values()) <= 70e6
    assert (
        sum(
            size
            for path, size in sizes.items()
            if SHIPPED_BUNDLES in path.parents and "fp16" not in path.parts
        )
        <= 8e6
    )


def test_the_default_is_edge_in_int8_made_from_the_shipped_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    captioner = Captioner(backend="cpu")
    assert (captioner.bundle.name, captioner.precision) == ("edge", "int8")
    assert captioner.bundle.made_from(SHIPPED_CHECKPOINTS / "edge/model.safetensors")
    findings = [
        finding
        for name in ("int8", "fp16")
        for finding in check(Bundle.open(captioner.bundle.path), "cpu", name)
    ]
    assert [finding.status for finding in findings] == ["ok", "ok"]


def test_the_edge_checkpoint_opens_without_the_hub_and_says_what_its_bundle_says(monkeypatch):
    monkeypatch.setattr("train.models.encoders.weights_folder", None)
    reference = ReferenceCaptioner(load_checkpoint(SHIPPED_CHECKPOINTS / "edge").model)
    engine = Captioner(SHIPPED_BUNDLES / "edge", "cpu", "fp16")
    assert [caption.text for caption in engine.caption_many(EXAMPLES)] == [
        c.text for c in reference.caption_many(EXAMPLES)
    ]


def test_blank_and_noisy_frames_get_low_confidence(edge):
    random = np.random.default_rng(7)
    frames = [
        np.full((240, 320, 3), colour, np.uint8) for colour in (0, 128, 255, (30, 60, 200), (40, 160, 60))
    ]
    frames += [random.integers(0, 256, (size, size, 3), np.uint8) for size in (224, 480)]
    assert max(caption.confidence for caption in edge.caption_many(frames)) < 0.2


@pytest.mark.parametrize("name", ["showtell", "edge-large"])
def test_a_checkpoint_with_a_frozen_encoder_still_describes_real_photos(data, name):
    examples = load_dataset(data / "flickr8k").val[:40]
    captions = ReferenceCaptioner(load_checkpoint(SHIPPED_CHECKPOINTS / name).model).caption_many(
        e.path for e in examples
    )
    recorded = read_tensors(SHIPPED_CHECKPOINTS / name / "model.safetensors")[1]["training"]["validation"][
        "cider"
    ]
    assert (
        score([caption.text for caption in captions], [e.captions for e in examples]).cider > 0.7 * recorded
    )


def test_edge_holds_its_recorded_validation_score_and_knows_when_it_is_unsure(data, edge):
    examples = load_dataset(data / "flickr8k").val
    captions = list(edge.caption_many(example.path for example in examples))
    scores = score([caption.text for caption in captions], [example.captions for example in examples])
    recorded = read_tensors(SHIPPED_CHECKPOINTS / "edge/model.safetensors")[1]["training"]["validation"][
        "cider"
    ]
    assert scores.cider > recorded - 0.02 and scores.distinct > 0.7
    confidence = np.array([caption.confidence for caption in captions])
    surer = confidence > np.median(confidence)
    assert scores.image_cider[surer].mean() > 1.5 * scores.image_cider[~surer].mean()
    unfamiliar = edge.caption_many(sorted((data / "vizwiz/val").iterdir()))
    assert np.mean([caption.confidence for caption in unfamiliar]) < 0.6 * confidence.mean()


def test_originals_are_captioned_like_their_small_copies(data, edge):
    originals = sorted((data / "flickr8k_full_size").iterdir())
    references = {example.path.name: example for example in load_dataset(data / "flickr8k").test}
    assert min(Image.open(originals[0]).size) > 224
    ciders = [
        score(
            [caption.text for caption in edge.caption_many(paths)],
            [references[p.name].captions for p in paths],
        ).cider
        for paths in (originals, [references[path.name].path for path in originals])
    ]
    assert ciders[0] > 0.85 * ciders[1]
