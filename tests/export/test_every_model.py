import numpy as np
import pytest

from runtime import Captioner
from runtime.bundle import Bundle
from runtime.check import check
from tests.pictures import picture
from train.checkpoint import load_checkpoint
from train.models import DESIGNS
from train.models.reference import ReferenceCaptioner

UNSEEN = [picture(index) for index in range(1000, 1016)]
IMAGES, TRUTH = [pixels for pixels, _ in UNSEEN], [caption for _, caption in UNSEEN]
every_design = pytest.mark.parametrize("design", DESIGNS)


@every_design
def test_it_learns_the_pictures_and_the_engine_says_what_pytorch_says(design, run_of, bundle_of):
    reference = list(ReferenceCaptioner(load_checkpoint(run_of(design)).model).caption_many(IMAGES))
    assert sum(caption.text == truth for caption, truth in zip(reference, TRUTH, strict=True)) >= 14
    engine = list(Captioner(bundle_of(design), "cpu", "fp32").caption_many(IMAGES))
    assert [caption.text for caption in engine] == [caption.text for caption in reference]
    for ours, theirs in zip(engine, reference, strict=True):
        assert (ours.score, ours.confidence) == pytest.approx((theirs.score, theirs.confidence), abs=1e-3)


@every_design
@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_lower_precisions_still_describe_the_pictures(design, precision, bundle_of):
    captions = Captioner(bundle_of(design), "cpu", precision).caption_many(IMAGES)
    assert sum(caption.text == truth for caption, truth in zip(captions, TRUTH, strict=True)) >= 14
    assert [finding.status for finding in check(Bundle.open(bundle_of(design)), "cpu", precision)] == ["ok"]


@pytest.mark.parametrize("design", [name for name, design in DESIGNS.items() if design.decoder.attends])
def test_the_engines_attention_is_the_references(design, run_of, bundle_of):
    theirs = ReferenceCaptioner(load_checkpoint(run_of(design)).model).caption(IMAGES[0], attention=True)
    ours = Captioner(bundle_of(design), "cpu", "fp32").caption(IMAGES[0], attention=True)
    assert ours.attention.shape == (len(ours.words), 2, 2)
    np.testing.assert_allclose(ours.attention, theirs.attention, atol=1e-4)
    looked = ours.attention.sum(axis=(1, 2))
    np.testing.assert_allclose(looked, 1 if ours.grounding is None else ours.grounding, atol=1e-4)


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_each_direction_of_a_two_way_model_reads_normally(direction, run_of, bundle_of):
    reference = ReferenceCaptioner(load_checkpoint(run_of("bilstm")).model, direction=direction)
    ours = list(Captioner(bundle_of("bilstm"), "cpu", "fp32", direction=direction).caption_many(IMAGES))
    assert [c.score for c in ours] == pytest.approx(
        [c.score for c in reference.caption_many(IMAGES)], abs=1e-3
    )
    assert sum(caption.text == truth for caption, truth in zip(ours, TRUTH, strict=True)) >= 14
