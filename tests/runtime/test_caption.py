import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner
from PIL import Image

from runtime.caption import main
from runtime.folders.drafts import unmarked
from tests.pictures import picture

NAMES = ["0.png", "1.JPG", "Größe/2 犬.webp"]
CAPTIONS = [picture(index)[1] for index in range(len(NAMES))]


@pytest.fixture(autouse=True)
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("Größe")
    for index, name in enumerate(NAMES):
        Image.fromarray(picture(index)[0]).save(name)


def caption(*arguments, stdin=None):
    return CliRunner().invoke(main, [str(argument) for argument in arguments], stdin, catch_exceptions=False)


def test_good_files_are_captioned_and_each_bad_one_is_listed(bundle, tmp_path):
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "1.JPG").read_bytes()[:-150])
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "page.jpg").write_text("<html>")
    result = caption(".", "missing.jpg", "--model", bundle, "--format", "jsonl", "--batch", 2)
    records = [json.loads(line) for line in result.stdout.splitlines()]
    bad = ["cut.jpg", "empty.jpg", "page.jpg", "missing.jpg"]
    assert result.exit_code == 1
    assert [(one["path"], one["caption"]) for one in records if "caption" in one] == list(
        zip(NAMES, CAPTIONS, strict=True)
    )
    assert [one["path"] for one in records if "error" in one] == bad
    assert all(f"\n{name}: " in result.stderr for name in bad)


def test_redirected_output_is_utf8_and_nothing_heavy_is_imported(bundle):
    command = [sys.executable, "-X", "importtime", "-m", "runtime.caption", ".", "--model", str(bundle)]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}  # as Windows gives a pipe
    result = subprocess.run(command, env=environment, capture_output=True, check=True)
    assert result.stdout.decode().replace("unsure: ", "").splitlines() == [
        f"{name}\t{text}" for name, text in zip(NAMES, CAPTIONS, strict=True)
    ]
    imported = {line.split("|")[-1].strip() for line in result.stderr.decode(errors="replace").splitlines()}
    assert imported & {"PIL", "cv2", "ray", "torch", "pillow_heif"} == {"PIL"}


def test_another_beam_does_not_continue_a_file(bundle, tmp_path):
    assert caption("0.png", "--model", bundle, "--out", "out.csv", "--sidecar").exit_code == 0
    assert (tmp_path / "0.txt").read_text() == f"{CAPTIONS[0]}\n"
    refused = caption(".", "--model", bundle, "--out", "out.csv", "--beam", 1)
    assert (refused.exit_code, "--overwrite" in refused.stderr) == (1, True)
    assert (
        "2 captioned, 0 failed, 1 already done" in caption(".", "--model", bundle, "--out", "out.csv").stderr
    )


def test_explain_draws_a_sheet_per_photo(bundle):
    result = caption(".", "--model", bundle, "--explain", "sheets")
    assert [unmarked(line.split("\t")[1]) for line in result.stdout.splitlines()] == CAPTIONS
    long, short, _ = (Image.open(f"sheets/{name}.png") for name in NAMES)
    assert long.height > short.height


def test_a_missing_model_is_one_line():
    result = caption(".", "--model", "absent")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "edgecap train" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [[], [".", "--batch", "0"], ["--ray", "Größe", "0.png"], [".", "--explain", "sheets", "--ray"]],
)
def test_wrong_usage_exits_2(arguments):
    assert caption(*arguments).exit_code == 2


def test_a_dash_reads_one_image_from_standard_input(bundle, tmp_path):
    for index in (0, 1):  # the second replaces the first's record
        image = (tmp_path / NAMES[index]).read_bytes()
        assert caption("-", "--model", bundle, "--out", "out.jsonl", stdin=image).exit_code == 0
        record = json.loads((tmp_path / "out.jsonl").read_text())
        assert (record["path"], record["caption"]) == ("-", CAPTIONS[index])
    empty = caption("-", "--model", bundle, stdin=b"")
    assert (empty.exit_code, empty.stdout, "-: the file is empty" in empty.stderr) == (1, "", True)
    for other in ("0.png", "--sidecar", "--xmp"):
        assert "reads one image" in caption("-", other, "--model", bundle, stdin=image).stderr
