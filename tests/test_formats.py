"""Files that released versions wrote. They are never made again: every later version must open them as they are."""

import json
from pathlib import Path

import pytest

from export.bundling import export_bundle
from runtime import Captioner
from runtime.bundle import Bundle
from runtime.check import check
from tests.pictures import picture
from train.checkpoint import load_checkpoint
from train.datasets import load_dataset
from train.models.reference import ReferenceCaptioner
from train.training import Training, train

FORMAT_1 = Path(__file__).parent / "format1"
# It has a shortlist, which leaves out "yellow", and `captions.json`: that release's captions and confidences.
RELEASE_020 = Path(__file__).parent / "release-0.2.0"
FORMAT_2 = Path(__file__).parent / "format2"  # stored in 8 bits, with a rehearsal set
IMAGES, TRUTHS = zip(*map(picture, range(1000, 1008)), strict=True)


def texts_of(captioner):
    return tuple(caption.text for caption in captioner.caption_many(IMAGES))


def test_a_checkpoint_of_format_1_captions_and_exports(shapes, tmp_path):
    checkpoint = load_checkpoint(FORMAT_1)
    assert texts_of(ReferenceCaptioner(checkpoint.model)) == TRUTHS
    bundle = export_bundle(checkpoint, tmp_path / "out", load_dataset(shapes), ["int8"])
    assert texts_of(Captioner(bundle.path, "cpu", "int8")) == TRUTHS


def test_a_checkpoint_of_format_2_keeps_its_endings_photos_and_rehearsal_set():
    checkpoint = load_checkpoint(FORMAT_2)
    model, reference = checkpoint.model, ReferenceCaptioner(checkpoint.model)
    assert texts_of(reference) == TRUTHS and model.config.unsure_below == 0.5
    assert {model.vocabulary.words[token] for token in model.vocabulary.dangling} == {"a", "in", "the"}
    rehearsed = reference.caption_features(model.rehearsal.decode(model.rehearsal.codes))
    assert {caption.text for caption in rehearsed} == set(TRUTHS)
    assert (len(rehearsed), len(checkpoint.photos)) == (66, 65)  # two of the pictures are the same


def test_a_model_fine_tuned_from_format_1_does_not_claim_to_know_all_its_photos(shapes, tmp_path):
    for source, known in ((FORMAT_1, False), (FORMAT_2, True)):
        options = Training(init=str(source), out=tmp_path / source.name, changes={"epochs": 1})
        assert train(load_dataset(shapes), options).knows_its_photos == known


def test_a_bundle_of_format_1_captions_and_passes_its_check():
    assert texts_of(Captioner(FORMAT_1 / "bundle", "cpu")) == TRUTHS
    assert [finding.status for finding in check(Bundle.open(FORMAT_1 / "bundle"), "cpu", "int8")] == ["ok"]


def assert_says_what_020_said(captioner, precision, tolerance):
    texts, confidences = zip(
        *json.loads((RELEASE_020 / "captions.json").read_bytes())[precision], strict=True
    )
    captions = list(captioner.caption_many(IMAGES))
    # Without its word, a yellow ball's caption is a near tie.
    clear = [row for row, truth in enumerate(TRUTHS) if precision == "fp16" or "yellow" not in truth]
    assert [captions[row].text for row in clear] == [texts[row] for row in clear]
    found, recorded = [captions[row].confidence for row in clear], [confidences[row] for row in clear]
    assert found == pytest.approx(recorded, abs=tolerance)
    return captions


def test_a_checkpoint_of_0_2_0_keeps_its_captions_confidence_and_record():
    checkpoint = load_checkpoint(RELEASE_020)
    assert_says_what_020_said(ReferenceCaptioner(checkpoint.model), "fp16", 0.005)
    assert checkpoint.training["shortlist"] == list(range(9)) and len(checkpoint.training["history"]) == 1
    assert checkpoint.training["options"]["anneal"] and checkpoint.training["validation"]["rouge_l"] == 1


@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.005), ("int8", 0.03)])
def test_a_bundle_of_0_2_0_keeps_its_captions_confidence_and_shortlist(precision, tolerance):
    captioner = Captioner(RELEASE_020 / "bundle", "cpu", precision)
    captions = assert_says_what_020_said(captioner, precision, tolerance)
    assert any("yellow" in caption.words for caption in captions) == (precision == "fp16")
    assert [finding.status for finding in check(captioner.bundle, "cpu", precision)] == ["ok"]
