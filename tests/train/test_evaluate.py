import json
import subprocess
import sys

import pytest

from runtime.errors import EdgecapError
from tests.train.evaluation.samples import CIDER, evaluate, scores_of, write_coco, write_results
from tests.train.metrics.oracle import CANDIDATES
from train.evaluation import scorer

METRICS = ("bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider")


@pytest.fixture
def scored(tmp_path):
    """The options that score a small results file."""
    return ["--data", write_coco(tmp_path / "data"), "--results", write_results(tmp_path / "results.json")]


def test_a_results_file_gives_one_object_on_pycocoevalcaps_scale(scored, tmp_path):
    found = scores_of(tmp_path, *scored)
    expected = [0.827341, 0.710965, 0.606448, 0.538926, 0.814435, CIDER]
    assert [found[name] for name in METRICS] == pytest.approx(expected, abs=1e-6)
    assert found["intervals"]["cider"][0] < CIDER < found["intervals"]["cider"][1]
    assert not found.keys() & {"beam", "meteor", "spice", "confidence"}
    assert "only 3 image(s) scored" in found["warnings"][0]


def test_a_results_file_is_scored_and_reported_without_pytorch(scored, tmp_path):
    program = "import sys; sys.modules['torch'] = None; from train.evaluate import main; main()"
    command = [sys.executable, "-c", program, *scored, "--report", tmp_path / "report.html"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "314.0 [" in done.stdout
    assert "314.0 [" in (tmp_path / "report.html").read_text("utf-8")


def test_against_gives_ours_minus_theirs(scored, tmp_path):
    rival = write_results(tmp_path / "rival.json", ["0012", "dog", "snow"], ["zebra"] * 3)
    against = scores_of(tmp_path, *scored, "--against", rival)["against"]["cider"]
    assert against["difference"] == pytest.approx(CIDER, abs=1e-6)
    assert 0 < against["low"] < CIDER < against["high"]


@pytest.mark.parametrize("option", ["--json", "--report"])
def test_the_annotations_inside_a_data_folder_are_never_overwritten(tmp_path, option):
    (tmp_path / "000000000001.jpg").write_bytes(b"one")
    (tmp_path / "a.csv").write_text(captions := "image,caption,split\n000000000001.jpg,a dog,test\n")
    results = write_results(
        tmp_path / "results", [1], ["a dog"]
    )  # the id that runtime.caption gives that name
    options = ["--data", tmp_path, "--results", results]
    assert scores_of(tmp_path, *options)["bleu1"] == pytest.approx(1)
    assert "is an input" in evaluate(*options, option, tmp_path / "a.csv").output
    assert (tmp_path / "a.csv").read_text() == captions


def test_limit_scores_the_first_images(scored, tmp_path):
    found = scores_of(tmp_path, *scored, "--limit", 1)
    assert (found["images"], found["bleu1"]) == (1, pytest.approx(5 / 6))


def test_data_with_only_a_train_split_is_scored_with_a_warning(tmp_path):
    data, results = write_coco(tmp_path / "data", "train"), write_results(tmp_path / "results.json")
    assert (
        "3 of the 3 scored images are in the train split"
        in evaluate("--data", data, "--results", results).stderr
    )


def test_a_java_metric_that_crashes_keeps_the_captions_and_the_other_scores(scored, tmp_path, monkeypatch):
    def java_score(name, candidates, references):
        if name == "meteor":
            raise EdgecapError("METEOR crashed with status 1")
        return 0.125

    monkeypatch.setattr(scorer, "java_score", java_score)
    result = evaluate(
        *scored, "--meteor", "--spice", "--json", tmp_path / "s.json", "--save", tmp_path / "out"
    )
    assert result.exit_code == 1
    assert "METEOR crashed" in result.stderr
    assert "12.5" in result.stdout
    found = json.loads((tmp_path / "s.json").read_bytes())
    assert (found["cider"], found["spice"], "meteor" in found) == (pytest.approx(CIDER), 0.125, False)
    assert [one["caption"] for one in json.loads((tmp_path / "out/results.json").read_bytes())] == CANDIDATES


def test_without_java_the_other_scores_are_printed(scored, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = evaluate(*scored, "--meteor")
    assert (result.exit_code, "314.0" in result.stdout, "METEOR needs Java" in result.stderr) == (
        1,
        True,
        True,
    )


@pytest.mark.parametrize("option", ["--json", "--report", "--save"])
def test_an_input_is_never_overwritten(scored, tmp_path, option):
    before = scored[-1].read_bytes()
    result = evaluate(*scored, option, tmp_path if option == "--save" else scored[-1])
    assert (result.exit_code, scored[-1].read_bytes()) == (1, before)
    assert "would be overwritten" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "edge"], "Missing option '--data'"),
        (["--data", ".", "--beam", "1,x"], "'x' is not a valid integer"),
        (["--data", ".", "--beam", "0"], "0 is not in the range"),
        (["--data", ".", "--results", __file__, "--model", "edge"], "leave --model out"),
        (["--data", ".", "--results", __file__, "--beam", "3"], "leave --beam out"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, message):
    result = evaluate(*arguments)
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_sweep_is_a_list_whose_saved_captions_score_the_same_again(shapes, run_of, tmp_path):
    data = ["--data", shapes, "--split", "all"]
    sweep = scores_of(
        tmp_path, *data, "--model", run_of("adaptive"), "--beam", "1,5", "--save", tmp_path / "out"
    )
    assert [row["beam"] for row in sweep] == [1, 5]
    assert sweep[1]["bleu1"] > 0.8
    assert 0 < sweep[1]["confidence"]["mean"] < 1
    again = scores_of(tmp_path, *data, "--results", tmp_path / "out/results-beam5.json")
    assert [again[name] for name in METRICS] == [sweep[1][name] for name in METRICS]


def test_a_published_results_file_gets_pycocoevalcaps_scores(data, tmp_path):
    found = scores_of(tmp_path, "--data", data / "flickr8k", "--results", data / "metrics/tanti_merge_1.json")
    expected = [0.607646, 0.419005, 0.278982, 0.182686, 0.446980, 0.479147]
    assert [found[name] for name in METRICS] == pytest.approx(expected, abs=1e-6)
    assert (found["split"], found["images"], found["warnings"]) == ("test", 1000, [])


@pytest.mark.parametrize("name", ["results.json", "references.json"])
def test_saved_files_are_replaced_only_while_nobody_has_edited_them(scored, tmp_path, name):
    for _ in range(2):
        assert evaluate(*scored, "--save", tmp_path / "out").exit_code == 0
    saved = tmp_path / "out" / name
    saved.write_text(edited := saved.read_text().replace(" dog ", " terrier ", 1))
    assert "already exists" in evaluate(*scored, "--save", tmp_path / "out").stderr
    assert saved.read_text() == edited
