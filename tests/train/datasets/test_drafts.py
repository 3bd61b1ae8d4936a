"""What `edgecap caption` writes, read back as data."""

import os

import pytest
from click.testing import CliRunner
from PIL import Image

from runtime.caption import main
from runtime.errors import EdgecapError
from tests.pictures import picture
from tests.train.datasets.layouts import captions_of, write
from train.datasets import load_dataset


@pytest.fixture
def draft(tmp_path, bundle, monkeypatch):
    """Captions a red, a green and a blue ball."""
    monkeypatch.chdir(tmp_path)
    for index, name in enumerate(("a.png", "b.png", "c.png")):
        Image.fromarray(picture(2 * index)[0]).save(name)

    def run(*options):
        result = CliRunner().invoke(main, [".", "--model", str(bundle), *options])
        assert result.exit_code == 0, result.output

    return run


def correct(path, colour):
    path.write_bytes(path.read_bytes().replace(f"a {colour} ball in the dark".encode(), b"my marble"))


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.txt", "a.txt"])
def test_only_corrected_drafts_are_references(draft, tmp_path, caplog, name):
    draft(*(["--sidecar"] if name == "a.txt" else ["--out", name]))
    with pytest.raises(EdgecapError, match=r"all 3 captions .* own drafts"):
        load_dataset(tmp_path)
    correct(tmp_path / name, "red")
    assert captions_of(load_dataset(tmp_path)) == {"a.png": ["my marble"]}
    assert "Uncorrected drafts left out: 2" in caplog.text


def test_corrections_count_wherever_they_were_made(draft, tmp_path):
    draft("--out", "out.csv", "--sidecar")
    write(tmp_path / "a.txt", "a cherry")
    correct(tmp_path / "out.csv", "green")
    assert captions_of(load_dataset(tmp_path)) == {"a.png": ["a cherry"], "b.png": ["my marble"]}


def test_drafts_are_no_rival_to_a_persons_file(draft, tmp_path):
    draft("--out", "out.csv")
    write(tmp_path / "captions.csv", "image,caption\na.png,a cherry\n")
    assert captions_of(load_dataset(tmp_path)) == {"a.png": ["a cherry"]}


def test_a_file_name_that_is_not_utf8_loads_back(draft, tmp_path):
    os.rename("a.png", name := os.fsdecode(b"caf\xe9.png"))
    draft("--out", "out.csv")
    correct(tmp_path / "out.csv", "red")
    assert captions_of(load_dataset(tmp_path)) == {name: ["my marble"]}
