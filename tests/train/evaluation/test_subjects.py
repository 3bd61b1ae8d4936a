import json

import pytest
from click.testing import CliRunner
from PIL import Image

from export.compare.__main__ import main as compare
from export.compare.table import Row
from runtime.errors import EdgecapError
from tests.pictures import picture
from tests.train.evaluation.samples import evaluate, scores_of, write_results
from tests.train.report.test_page import report_of
from train.datasets import load_for_scoring
from train.evaluation import score_subjects

WORDS = {"person": ["man", "people"], "dog": ["dog", "puppy"], "ball": ["ball", "red dot"]}
TABLE = "image,subject,has_person\n0.png,dog,0\n1.png,dog,1\n2.png,ball,0\n3.png,ball,0\n"
CAPTIONS = ["Two dogs.", "a man and a hotdog", "a man with a red dot", "a ballroom in Germany"]
UNSURE = [False, False, False, True]
EXPECTED = {"subject_named": 2 / 4, "person_invented": 1 / 3, "sure": 3 / 4, "sure_subject_named": 2 / 3}


@pytest.fixture
def subjects(tmp_path):
    (folder := tmp_path / "subjects").joinpath("images").mkdir(parents=True)
    for index in range(4):
        Image.fromarray(picture(800 + index)[0]).save(folder / f"images/{index}.png")  # none was trained on
    (folder / "subjects.csv").write_text(TABLE)
    (folder / "words.json").write_text(json.dumps(WORDS))
    return folder


def test_subjects_are_named_by_whole_words_with_or_without_a_final_s(subjects):
    found = score_subjects(load_for_scoring(subjects).test, CAPTIONS, UNSURE)
    assert (found.as_dict(), found.missed, found.invented) == (pytest.approx(EXPECTED), (1, 3), (2,))


def test_a_results_file_gets_the_shares_and_no_reference_scores(subjects, tmp_path):
    records = [{"image_id": f"{i}.png", "caption": c, "unsure": UNSURE[i]} for i, c in enumerate(CAPTIONS)]
    (results := tmp_path / "r.json").write_text(json.dumps(records))
    found = scores_of(tmp_path, "--data", subjects, "--results", results)
    assert {name: found[name] for name in EXPECTED} == pytest.approx(EXPECTED)
    assert not found.keys() & {"cider", "bleu4", "references"}
    worst = report_of(tmp_path, "--data", subjects, "--results", results).text["worst"]
    missed, invented = worst.split("Person invented")
    assert [[text in part for text in CAPTIONS] for part in (missed, invented)] == [
        [0, 1, 0, 1],
        [0, 0, 1, 0],
    ]


def test_a_checkpoint_is_scored_on_subjects(subjects, run_of, tmp_path):
    options = ["--data", subjects, "--model", run_of("adaptive"), "--beam", "1,3"]
    found = scores_of(tmp_path, *options)[1]
    assert (found["subject_named"], found["person_invented"], "sure" in found) == (0.5, 0, True)
    assert len(report_of(tmp_path, *options).images["worst"]) == 2


def test_data_with_captions_and_subjects_gets_both(subjects, tmp_path):
    (subjects / "captions.csv").write_text(
        "image,caption\n" + "".join(f"{i}.png,two dogs\n" for i in range(4))
    )
    results = write_results(tmp_path / "r.json", range(4), CAPTIONS)
    found = scores_of(tmp_path, "--data", subjects, "--results", results, "--split", "all")
    assert (found["subject_named"], found["references"], "sure" in found) == (0.5, "people", False)
    assert found["rouge_l"] == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0.png,cat,0", "no words for the subject 'cat'"),
        ("9.png,dog,", "write 1 or 0"),
        ("0.png,dog,0", "second time"),
    ],
)
def test_a_wrong_row_is_named(subjects, row, message):
    (subjects / "subjects.csv").write_text(TABLE + row)
    with pytest.raises(EdgecapError, match=f"line 6.*{message}"):
        load_for_scoring(subjects)


def test_scores_against_a_models_labels_say_so_everywhere(subjects, tmp_path):
    labels = subjects / "labels.jsonl"
    labels.write_text(
        "".join(
            json.dumps({"path": f"{i}.png", "captions": ["a dog"], "teacher": "vlm"}) + "\n" for i in range(4)
        )
    )
    options = [
        "--data",
        labels,
        "--results",
        write_results(tmp_path / "r.json", range(4), CAPTIONS),
        "--split",
        "all",
    ]
    assert (
        "Scores against model-labelled captions (vlm)"
        in evaluate(*options, "--save", tmp_path / "out").stdout
    )
    found, page = scores_of(tmp_path, *options), report_of(tmp_path, *options)
    assert (found["references"], found["teachers"]) == ("model-labelled", "vlm")
    assert "model-labelled captions (vlm)" in page.text["scores"]
    assert "model-labelled references" in page.text["images"] and "experts" not in page.text["images"]
    saved = load_for_scoring(tmp_path / "out/references.json", subjects)
    assert {example.teacher for example in saved.split("all")} == {"vlm"}


def test_a_comparison_against_a_models_labels_says_so(subjects, run_of, monkeypatch):
    row = Row("pytorch", "fp32", "cpu", False, 1.0, None, cider=1.0, latency_ms=1.0, images_per_s=1.0)
    monkeypatch.setattr("export.compare.models.bundle_for", lambda *_: None)
    monkeypatch.setattr("export.compare.comparison.compare", lambda *_: ([row], []))
    (subjects / "labels.jsonl").write_text('{"path": "0.png", "captions": ["a dog"], "teacher": "vlm"}')
    result = CliRunner().invoke(compare, ["--data", str(subjects), "--model", str(run_of("adaptive"))])
    assert "scored against model-labelled captions (vlm)" in result.stdout
