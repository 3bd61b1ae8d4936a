"""Files that released versions wrote. They are never made again: every later version must open them as they are."""

from pathlib import Path

from export.bundling import export_bundle
from runtime import Captioner
from runtime.bundle import Bundle
from runtime.check import check
from tests.pictures import picture
from train.checkpoint import load_checkpoint
from train.datasets import load_dataset
from train.models.reference import ReferenceCaptioner

FORMAT_1 = Path(__file__).parent / "format1"
IMAGES, TRUTHS = zip(*map(picture, range(1000, 1008)), strict=True)


def said(captioner):
    return tuple(caption.text for caption in captioner.caption_many(IMAGES))


def test_a_checkpoint_of_format_1_captions_and_exports(shapes, tmp_path):
    checkpoint = load_checkpoint(FORMAT_1)
    assert said(ReferenceCaptioner(checkpoint.model)) == TRUTHS
    bundle = export_bundle(checkpoint, tmp_path / "out", load_dataset(shapes), ["int8"])
    assert said(Captioner(bundle.path, "cpu", "int8")) == TRUTHS


def test_a_bundle_of_format_1_captions_and_passes_its_check():
    assert said(Captioner(FORMAT_1 / "bundle", "cpu")) == TRUTHS
    assert [finding.status for finding in check(Bundle.open(FORMAT_1 / "bundle"), "cpu", "int8")] == ["ok"]
