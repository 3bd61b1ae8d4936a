"""The shipped models. Each gate is a few points under what the model measures, so that losing more fails."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from runtime import Captioner
from runtime.bundle import Bundle
from runtime.check import check
from runtime.locate import SHIPPED_BUNDLES, SHIPPED_CHECKPOINTS
from train.checkpoint import load_checkpoint, read_tensors
from train.datasets import load_dataset, load_for_scoring
from train.evaluation import score_subjects
from train.metrics import is_ill_formed, score
from train.models.reference import ReferenceCaptioner

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.jpg"))
LEAST_CIDER = {"edge": 0.92, "edge-large": 1.16, "showtell": 0.4}


@pytest.fixture(scope="module")
def edge():
    return Captioner(SHIPPED_BUNDLES / "edge", "cpu")


def captioned(captioner, examples):
    captions = list(captioner.caption_many(example.path for example in examples))
    return captions, [caption.text for caption in captions]


def recorded_cider(name):
    """It has a floor, or a worse model would be held only to itself."""
    _, record = read_tensors(SHIPPED_CHECKPOINTS / name / "model.safetensors")
    cider = record["training"]["validation"]["cider"]
    assert cider > LEAST_CIDER[name]
    return cider


def test_the_shipped_files_stay_within_their_budget():
    files = [path for folder in (SHIPPED_BUNDLES, SHIPPED_CHECKPOINTS) for path in folder.rglob("*")]
    sizes = {path: path.stat().st_size for path in files if path.is_file()}
    assert max(sizes.values()) <= 40e6 and sum(sizes.values()) <= 70e6
    int8 = [
        size for path, size in sizes.items() if SHIPPED_BUNDLES in path.parents and "fp16" not in path.parts
    ]
    assert sum(int8) <= 8e6


def test_the_default_is_edge_in_int8_made_from_the_shipped_checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    captioner = Captioner(backend="cpu")
    assert (captioner.bundle.name, captioner.precision) == ("edge", "int8")
    assert captioner.bundle.made_from(SHIPPED_CHECKPOINTS / "edge/model.safetensors")
    bundle = Bundle.open(captioner.bundle.path)
    assert [found.status for name in ("int8", "fp16") for found in check(bundle, "cpu", name)] == ["ok", "ok"]


def test_the_edge_checkpoint_opens_without_the_hub_and_says_what_its_bundle_says(monkeypatch):
    monkeypatch.setattr("train.models.encoders.weights_folder", None)
    reference = ReferenceCaptioner(load_checkpoint(SHIPPED_CHECKPOINTS / "edge").model)
    engine = Captioner(SHIPPED_BUNDLES / "edge", "cpu", "fp16")
    assert [c.text for c in engine.caption_many(EXAMPLES)] == [
        c.text for c in reference.caption_many(EXAMPLES)
    ]


def test_blank_and_noisy_frames_are_unsure(edge):
    random = np.random.default_rng(7)
    colours = (0, 128, 255, (30, 60, 200), (40, 160, 60))
    frames = [np.full((240, 320, 3), colour, np.uint8) for colour in colours]
    frames += [random.integers(0, 256, (size, size, 3), np.uint8) for size in (224, 480)]
    assert all(caption.unsure for caption in edge.caption_many(frames))


def test_edge_holds_its_recorded_validation_score(data, edge):
    examples = load_dataset(data / "coco_pairs").val
    _, texts = captioned(edge, examples)
    scores = score(texts, [example.captions for example in examples])
    assert scores.cider > recorded_cider("edge") - 0.03 and scores.distinct > 0.62
    assert np.mean(list(map(is_ill_formed, texts))) <= 0.01


def test_edge_names_subjects_invents_few_people_and_knows_when_it_is_unsure(data, edge):
    examples = load_for_scoring(data / "subjects").test
    captions, texts = captioned(edge, examples)
    found = score_subjects(examples, texts, [caption.unsure for caption in captions])
    assert found.subject_named > 0.8 and found.person_invented < 0.04
    assert found.sure > 0.75 and found.sure_subject_named > 0.865


def test_showtell_holds_its_recorded_validation_score(data):
    examples = load_dataset(data / "flickr8k").val
    _, texts = captioned(
        ReferenceCaptioner(load_checkpoint(SHIPPED_CHECKPOINTS / "showtell").model), examples
    )
    assert score(texts, [example.captions for example in examples]).cider > recorded_cider("showtell") - 0.02


def test_edge_large_exports_itself_in_int8_and_holds_its_recorded_validation_score(
    data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    captioner, examples = Captioner("edge-large", "cpu"), load_dataset(data / "coco_pairs").val
    _, texts = captioned(captioner, examples)
    assert captioner.precision == "int8"
    assert (
        score(texts, [example.captions for example in examples]).cider > recorded_cider("edge-large") - 0.04
    )


def test_originals_are_captioned_like_their_small_copies(data, edge):
    originals = sorted((data / "flickr8k_full_size").iterdir())
    copies = {example.path.name: example for example in load_dataset(data / "flickr8k").test}
    assert min(Image.open(originals[0]).size) > 224
    references = [copies[path.name].captions for path in originals]
    ciders = [
        score([caption.text for caption in edge.caption_many(paths)], references).cider
        for paths in (originals, [copies[path.name].path for path in originals])
    ]
    assert ciders[0] > 0.85 * ciders[1]
