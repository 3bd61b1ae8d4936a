import json
import os
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.folders import kill_and_finish, link_folder, written_names
from runtime.errors import EdgecapError
from runtime.folders import Summary
from runtime.folders.formats import FORMATS, Text
from runtime.folders.resumable import file_output
from tests.runtime.folders.colours import COLOURS, ColourCaptioner, paint, repaint, run


@pytest.fixture
def out(here):
    for colour in COLOURS:
        paint(f"p/{colour}.jpg", colour)
    return here / "out"


def test_an_existing_file_is_replaced_only_when_asked(out):
    out.write_text("my notes")
    with pytest.raises(EdgecapError, match=r"already exists.*delete it"):
        run("p", out=out)
    assert (out.read_text(), sorted(os.listdir())) == ("my notes", ["out", "p"])
    run("p", out=out, overwrite=True)
    assert out.read_text() == run("p")[1]


@pytest.mark.parametrize("name", FORMATS)
def test_running_again_does_only_what_is_left(out, name):
    with pytest.raises(KeyboardInterrupt):
        run("p", ColourCaptioner(interrupt_after=2), out=out, format=name)
    assert written_names(out, name) == ["blue.jpg", "green.jpg"]
    captioner = ColourCaptioner()
    assert run("p", captioner, out=out, format=name)[0] == Summary(captioned=1, skipped=2)
    assert (captioner.calls, out.read_bytes().decode()) == (1, run("p", format=name)[1])


def test_another_spelling_of_the_folder_is_the_same_job(out, monkeypatch):
    run("p", out=out)
    monkeypatch.chdir("p")
    assert run(".", out=Path("../out"))[0] == Summary(skipped=3)


@pytest.mark.parametrize("name", FORMATS)
def test_a_file_cut_anywhere_is_completed(out, name):
    run("p", out=out, format=name)
    whole = out.read_bytes()
    for length in {*range(0, len(whole), 7), len(whole) - 2, len(whole) - 1}:
        out.write_bytes(whole[:length])
        assert run("p", out=out, format=name)[0] == Summary(skipped=3)
        assert out.read_bytes() == whole


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("edit", [lambda text: text.replace(b"a red", b"a rex"), lambda text: text + b"note"])
def test_an_edited_file_is_left_alone(out, name, edit):
    run("p", out=out, format=name)
    out.write_bytes(edited := edit(out.read_bytes()))
    for overwrite in (False, True):
        with pytest.raises(EdgecapError, match="has been changed"):
            run("p", out=out, format=name, overwrite=overwrite)
    assert out.read_bytes() == edited


def test_two_models_or_formats_are_never_mixed(out):
    run("p/red.jpg", out=out)
    second = ColourCaptioner("second", prefix="the")
    with pytest.raises(EdgecapError, match="another model"):
        run("p", second, out=out)
    with pytest.raises(EdgecapError, match="--format text"):
        run("p", out=out, format="csv")
    assert out.read_text() == "p/red.jpg\ta red\n"
    run("p/blue.jpg", second, out=out, overwrite=True)
    assert out.read_text() == "p/blue.jpg\tthe blue\n"


def test_a_deleted_file_starts_afresh(out):
    run("p", out=out)
    out.unlink()
    assert run("p", ColourCaptioner("second"), out=out)[0] == Summary(captioned=3)


def test_failures_are_tried_again_and_listed_once(out):
    Path("p/early.jpg").touch()
    run("p", out=out, format="jsonl")
    assert run("p", out=out, format="jsonl")[0] == Summary(failed=1, skipped=3)
    assert out.read_text().count("early.jpg") == 1
    paint("p/early.jpg")
    assert run("p", out=out, format="jsonl")[0] == Summary(captioned=1, skipped=3)
    captions = [json.loads(line)["caption"] for line in out.read_text().splitlines()]
    assert captions == ["a blue", "a green", "a red", "a red"]


def test_a_second_run_cannot_write_the_same_file(out):
    with (
        file_output(out, Text(), [], "first", overwrite=False),
        pytest.raises(EdgecapError, match="another run"),
    ):
        run("p", out=out, overwrite=True)
    assert run("p", out=out)[0] == Summary(captioned=3)


def test_a_damaged_journal_is_named(out):
    run("p", out=out)
    Path(".out.journal").write_text("not a database " * 100)
    with pytest.raises(EdgecapError, match=r"\.out\.journal"):
        run("p", out=out)


def test_a_pipe_and_a_link_are_written_through(out):
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run("p", out=Path("pipe"))
        assert reader.read().decode() == run("p")[1]
    os.symlink(out, "link")
    run("p", out=Path("link"))
    assert (Path("pipe").is_fifo(), Path("link").is_symlink(), out.read_text()) == (True, True, run("p")[1])
    assert run("p", out=out)[0] == Summary(skipped=3)


def test_a_photo_is_not_replaced_under_another_name(out):
    scan = paint("scan")
    os.symlink("p/red.jpg", "link")
    before = scan.read_bytes()
    for target in (scan, Path("link")):
        with pytest.raises(EdgecapError, match="would be overwritten"):
            run(["p", scan], out=target, overwrite=True)
    assert scan.read_bytes() == Path("p/red.jpg").read_bytes() == before


@pytest.mark.parametrize("name", FORMATS)
def test_a_replaced_photo_is_captioned_again(out, name):
    run("p", out=out, format=name)
    repaint("p/blue.jpg", "green")
    assert run("p/red.jpg", out=out, format=name)[0] == Summary(skipped=1)
    assert len(written_names(out, name)) == 3
    assert run("p", out=out, format=name)[0] == Summary(captioned=1, skipped=2)
    assert written_names(out, name) == ["green.jpg", "red.jpg", "blue.jpg"]
    assert (out.read_text().count("a green"), out.read_text().count("a blue")) == (2, 0)


def test_a_file_with_the_first_layout_is_started_again_only_when_asked_and_unedited(out):
    record = b"p/red.jpg,a red,0.5000,\r\n"
    with closing(sqlite3.connect(".out.journal")) as journal, journal:
        journal.execute("CREATE TABLE job AS SELECT 'first' AS fingerprint, 'csv' AS format")
        journal.execute(
            "CREATE TABLE records AS SELECT x'00' AS location, 0 AS failed, ? AS record", [record]
        )
    whole = b"path,caption,confidence,error\r\n" + record
    out.write_bytes(whole.replace(b"a red", b"a rex"))
    with pytest.raises(EdgecapError, match="has been changed"):
        run("p", out=out, format="csv", overwrite=True)
    out.write_bytes(whole)
    with pytest.raises(EdgecapError, match=r"another version.*--overwrite"):
        run("p", out=out, format="csv")
    assert run("p", out=out, format="csv", overwrite=True)[0] == Summary(captioned=3)


def test_a_drive_that_refuses_locks_is_not_taken_for_another_run(out, monkeypatch):
    def refusing(*_, **__):
        raise sqlite3.OperationalError("database is locked")

    monkeypatch.setattr(sqlite3, "connect", refusing)
    with pytest.raises(EdgecapError, match="nobrl"):
        run("p", out=out)
    assert os.listdir() == ["p"]


@pytest.mark.parametrize("name", FORMATS)
def test_killed_runs_give_every_file_exactly_once(tmp_path, monkeypatch, request, name):
    monkeypatch.chdir(request.config.rootpath)
    folder, out = tmp_path / "p", tmp_path / "out"
    names = link_folder([paint(tmp_path / "red.jpg")], folder, 700)
    arguments = [sys.executable, "-m", "tests.runtime.folders.colours", str(folder), str(out), name]
    assert kill_and_finish(arguments, out, kills=3, window=0.4, seed=len(name)) >= 2
    assert written_names(out, name) == names
    assert [file.read_text() for file in folder.glob("*.txt")] == ["a red\n"] * len(names)
