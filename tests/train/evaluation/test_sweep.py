import shutil
from dataclasses import replace

import pytest
import torch

from runtime.errors import EdgecapError
from tests.pictures import random_model
from train.checkpoint import Checkpoint, load_checkpoint
from train.datasets import load_dataset
from train.evaluation import Scoring
from train.evaluation.sweep import evaluate_checkpoint
from train.models.reference import ReferenceCaptioner


@pytest.fixture(scope="module")
def dataset(shapes):
    return load_dataset(shapes)


@pytest.fixture
def checkpoint(run_of):
    return load_checkpoint(run_of("adaptive"))


def untrained(tmp_path, design, encoder, **options):
    record = {"options": options, "history": [], "validation": None}
    return Checkpoint(tmp_path / "random.safetensors", random_model(design, encoder), record)


def test_the_validation_scores_of_training_are_reproduced_exactly(dataset, checkpoint):
    found = evaluate_checkpoint(dataset, checkpoint, scoring=Scoring("val"))
    assert found.rows[0].scores.as_dict() == checkpoint.training["validation"]
    assert found.rows[0].scores.cider > 1
    assert not any("was trained on" in warning for warning in found.warnings)


@pytest.mark.parametrize(("threshold", "fair_by"), [(0.5, "subject"), (None, "cider")])
def test_confidence_is_judged_by_what_it_was_fitted_to(dataset, checkpoint, monkeypatch, threshold, fair_by):
    monkeypatch.setattr("train.evaluation.sweep.names_subject", lambda *_: False)
    checkpoint.model.config = replace(checkpoint.model.config, unsure_below=threshold)
    row = evaluate_checkpoint(dataset, checkpoint, scoring=Scoring("val")).rows[0]
    shares = {"subject": 0, "cider": (row.scores.image_cider >= 0.5).mean()}
    assert shares["cider"] > 0
    assert (row.calibration.fair_by, row.calibration.fair) == (fair_by, shares[fair_by])


def test_all_directions_come_from_one_search_and_equal_separate_ones(dataset, encoder, tmp_path, monkeypatch):
    checkpoint, scoring = untrained(tmp_path, "bilstm", encoder), Scoring("train", limit=16)
    directions = ("combined", "forward", "backward")
    apart = [
        row for d in directions for row in evaluate_checkpoint(dataset, checkpoint, [1, 3], d, scoring).rows
    ]
    searches, traces = [], ReferenceCaptioner.traces
    monkeypatch.setattr(
        ReferenceCaptioner,
        "traces",
        lambda self, *rest: searches.append(self.search.beam) or traces(self, *rest),
    )
    together = evaluate_checkpoint(dataset, checkpoint, [1, 3], "all", scoring).rows
    assert searches == [1, 3]
    assert [(row.direction, row.beam) for row in together] == [(d, b) for d in directions for b in (1, 3)]
    assert list(together) == apart
    assert together[2].captions != together[4].captions


def test_a_one_way_model_has_one_table_and_no_backward_one(dataset, checkpoint):
    assert [row.direction for row in evaluate_checkpoint(dataset, checkpoint, [1], "all").rows] == [None]
    with pytest.raises(EdgecapError, match="no backward decoder"):
        evaluate_checkpoint(dataset, checkpoint, [1], "backward")


def test_one_endless_caption_for_every_image_is_reported(dataset, encoder, tmp_path):
    checkpoint = untrained(tmp_path, "showtell", encoder)
    with torch.no_grad():
        checkpoint.model.decoders[0].output.bias[3] = 1000
    found = evaluate_checkpoint(dataset, checkpoint, [1], scoring=Scoring("train", limit=20))
    row = found.rows[0]
    assert (row.scores.distinct, row.ill_formed, row.cut_off, row.calibration) == (0.05, 1, 1, None)
    warnings = " ".join(found.warnings)
    assert "only 1 distinct caption(s) for 20 images" in warnings
    assert "training has not finished" in warnings
    assert "20 of the 20 scored images are in the train split" in warnings


def test_rare_words_are_scored_as_written_and_also_deleted_if_the_recipe_does_so(dataset, checkpoint):
    said = evaluate_checkpoint(dataset, checkpoint).rows[0]
    assert said.rare_deleted is None
    rare = [text.replace("ball", "aubergine ball") for text in said.captions]
    dataset = replace(
        dataset, test=tuple(replace(e, captions=(t,)) for e, t in zip(dataset.test, rare, strict=True))
    )
    checkpoint.training["options"]["delete_rare"] = True
    row = evaluate_checkpoint(dataset, checkpoint).rows[0]
    assert row.scores.bleu1 < 0.9
    assert row.as_dict()["rare_deleted"]["bleu2"] == pytest.approx(1)


def test_asking_for_images_that_were_trained_on_gets_a_warning(dataset, checkpoint):
    found = evaluate_checkpoint(dataset, checkpoint, [1], scoring=Scoring("all"))
    assert f"adaptive was trained on {len(dataset.train)} of the 80 scored images" in found.warnings[0]
    assert len(found.examples) == 80


def test_a_renamed_copy_of_a_training_photo_is_left_out_and_counted(dataset, checkpoint, tmp_path):
    copy = replace(
        dataset.train[0], id="new.png", path=shutil.copy(dataset.train[0].path, tmp_path / "new.png")
    )
    found = evaluate_checkpoint(replace(dataset, test=(copy, *dataset.test)), checkpoint, [1])
    assert found.examples == dataset.test
    assert f"trained on 1 of the {len(dataset.test) + 1} images of this split" in found.warnings[0]
    only = evaluate_checkpoint(replace(dataset, test=(copy,)), checkpoint, [1])
    assert (only.examples, "scores are too high" in only.warnings[0]) == ((copy,), True)


def test_a_checkpoint_without_a_record_of_its_photos_is_not_trusted_on_a_seeded_split(dataset, checkpoint):
    checkpoint.training.pop("photos", None)
    assert "may have seen" in evaluate_checkpoint(dataset, checkpoint, [1]).warnings[0]


def test_an_unreadable_image_is_left_out_with_its_references_and_counted(dataset, checkpoint, tmp_path):
    broken = replace(dataset.test[0], path=shutil.copy(__file__, tmp_path / "broken.png"), id="broken.png")
    found = evaluate_checkpoint(replace(dataset, test=(broken, *dataset.test)), checkpoint)
    assert found.failures == ("1 image(s) could not be read and are left out of the scores.",)
    assert found.examples == dataset.test
    assert found.rows[0].scores == evaluate_checkpoint(dataset, checkpoint).rows[0].scores
