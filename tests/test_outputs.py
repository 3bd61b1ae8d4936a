"""Every output option of every command, pointed at things that must survive it."""

import os
import shutil
import signal
import stat
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from export.compare.table import Row
from runtime.__main__ import COMMANDS, main
from tests import pictures
from tests.runtime.camera.stage import board, write_video
from tests.train.evaluation.samples import write_results
from tests.train.labelling.conftest import server, start_server  # noqa: F401

NOTES = b"a week of my own work\n"
PATIENCE = 300  # seconds; a command that reads its output pipe would wait for ever


@dataclass(frozen=True)
class Job:
    arguments: str  # formatted with the fixtures
    input: str  # a file that it reads


JOBS = {
    "caption": Job("in/000.png in/001.png --model {bundle}", "in/000.png"),
    "camera": Job("in/clip.avi --headless --model {bundle}", "in/clip.avi"),
    "label": Job("in/000.png in/clip.avi --teacher {server.address} --teacher-model seer", "in/clip.avi"),
    "train": Job("--data in --model adaptive --epochs 1 --self-critical 0 --views 1", "in/captions.csv"),
    "evaluate": Job("--data in --split all --results in/.results.json", "in/captions.csv"),
    "export": Job("--model {run} --precision fp32", "in/captions.csv"),
    "compare": Job("--data in --model {run}", "in/captions.csv"),
}
FILES = {
    ("caption", "--out"): "out.csv",
    ("camera", "--record"): "out.mkv",
    ("camera", "--subtitles"): "out.srt",
    ("label", "--out"): "out.jsonl",
    ("evaluate", "--json"): "out.json",
    ("evaluate", "--report"): "out.html",
    ("compare", "--json"): "out.json",
}
READ_BACK = {("label", "--out")}  # resumed from and revised, which a pipe does not allow
FOLDERS = [
    ("caption", "--explain"),
    ("camera", "--save-frames"),
    ("train", "--out"),
    ("evaluate", "--save"),
    ("export", "--out"),
]
BESIDE_PHOTOS = [("caption", "--sidecar"), ("caption", "--xmp")]


def options_of(name):
    return {option: one for one in main.get_command(None, name).params for option in one.opts}


def test_every_output_option_is_tried_below():
    """An output is a path that need not exist."""
    found = {
        (name, option): one.type
        for name in COMMANDS
        for option, one in options_of(name).items()
        if isinstance(one.type, click.Path | click.File) and not getattr(one.type, "exists", False)
    }
    assert {key for key, kind in found.items() if getattr(kind, "file_okay", True)} == set(FILES)
    assert set(found) - set(FILES) == set(FOLDERS)


@pytest.fixture
def run(tmp_path, monkeypatch, bundle, run_of, small_designs, server):  # noqa: F811
    """Runs a command in a folder that holds its inputs, and checks that it changed or removed nothing there."""
    monkeypatch.chdir(tmp_path)
    pictures.write_dataset(Path("in"), count=6)
    write_video(Path("in/clip.avi"), [board(colour) for colour in ("red", "green") for _ in range(10)])
    write_results(Path("in/.results.json"), [f"00{index}.png" for index in range(6)], ["a ball"] * 6)
    # Timing the engines writes nothing that the user named, and takes long.
    monkeypatch.setattr("export.compare.models.bundle_for", lambda *_: None)
    row = Row("pytorch", "fp32", "cpu", False, 1.0, None, latency_ms=1.0, images_per_s=1.0)
    monkeypatch.setattr("export.compare.comparison.compare", lambda *_: ([row], []))
    fixtures = {"bundle": bundle, "run": run_of("adaptive"), "server": server}

    def invoke(name, *arguments, overwrite=False, ours=()):
        """`ours` are the files that it may change."""
        given = [word.format(**fixtures) for word in JOBS[name].arguments.split()]
        given += ["--overwrite"] * (overwrite and "--overwrite" in options_of(name))
        before = {path: state for path, state in contents(Path()).items() if path not in ours}
        with deadline():
            result = CliRunner().invoke(main, [name, *given, *map(str, arguments)], catch_exceptions=False)
        after = contents(Path())
        assert [path for path in before if after.get(path) != before[path]] == [], result.output
        return result

    return invoke


def contents(folder):
    def state(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.read_bytes() if path.is_file() else stat.S_IFMT(path.stat().st_mode)

    return {path: state(path) for path in folder.rglob("*") if path.is_symlink() or not path.is_dir()}


@contextmanager
def deadline():
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("the command hangs"))
    signal.alarm(PATIENCE)
    try:
        yield
    finally:
        signal.alarm(0)
        signal.signal(signal.SIGALRM, previous)


@contextmanager
def pipe_at(path):
    """Gives a list that holds all that was written to the pipe, once the block has ended."""
    os.mkfifo(path)
    reading = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    os.set_blocking(reading, True)
    received = []
    with open(reading, "rb") as source:
        with open(path, "wb"):  # so that the reader outlasts each of the command's own openings
            reader = threading.Thread(target=lambda: received.append(source.read()), daemon=True)
            reader.start()
            yield received
        reader.join(PATIENCE)


@pytest.mark.parametrize(("name", "option"), FILES)
def test_a_file_option_refuses_inputs_photos_and_the_users_work(run, name, option):
    out, photo = Path(FILES[name, option]), shutil.copy("in/005.png", "holiday.png")
    for precious in (JOBS[name].input, photo):
        assert run(name, option, precious, overwrite=True).exit_code
        out.symlink_to(precious)
        assert run(name, option, out, overwrite=True).exit_code == 1
        out.unlink()
    out.write_bytes(NOTES)
    assert run(name, option, out).exit_code == 1


@pytest.mark.parametrize(("name", "option"), FILES)
def test_a_file_option_writes_through_a_link_and_a_pipe(run, name, option):
    out = Path(FILES[name, option])
    out.symlink_to(target := Path(f"target{out.suffix}"))
    result = run(name, option, out)
    assert result.exit_code == 0, result.output
    assert target.stat().st_size
    out.unlink()
    with pipe_at(out) as received:
        result = run(name, option, out)
    if (name, option) in READ_BACK:
        assert (result.exit_code, "must be a file" in result.stderr, received) == (1, True, [b""])
    else:
        assert (result.exit_code, received[0][:4]) == (0, target.read_bytes()[:4]), result.output


@pytest.mark.parametrize("link", [False, True])
def test_two_outputs_of_one_command_cannot_share_a_file(run, link):
    Path("link.json").symlink_to("out.json")
    result = run("evaluate", "--json", "out.json", "--report", "link.json" if link else "out.json")
    assert (result.exit_code, Path("out.json").exists()) == (1, False)


def plant(path, hazard):
    """Put something of the user's where a command is about to write."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if hazard == "notes":
        path.write_bytes(NOTES)
    else:
        path.symlink_to(Path(hazard).resolve())


@pytest.mark.parametrize(("name", "option"), FOLDERS)
def test_a_folder_option_keeps_what_the_user_has_there(run, name, option):
    (real := Path("real")).mkdir()
    Path("link").symlink_to(real)
    result = run(name, option, "link")
    assert result.exit_code == 0, result.output
    written = list(contents(real))
    assert written

    for folder in {real, *(path.parent for path in written)}:
        plant(folder / "notes.txt", "notes")
    run(name, option, "link", overwrite=True, ours=written)
    run(name, option, "in", overwrite=True)

    visible = [path.relative_to(real) for path in sorted(written) if not path.name.startswith(".")]
    for number, path in enumerate(visible):
        for index, hazard in enumerate(["notes", JOBS[name].input, "in/005.png"]):
            plant(Path(taken := f"taken{number}-{index}", path), hazard)
            run(name, option, taken)
        (pipe := Path(f"piped{number}", path)).parent.mkdir(parents=True)
        with pipe_at(pipe):
            run(name, option, f"piped{number}")


@pytest.mark.parametrize(("name", "option"), BESIDE_PHOTOS)
def test_files_beside_photos_keep_what_the_user_has_there(run, name, option):
    before = set(contents(Path("in")))
    assert run(name, option).exit_code == 0
    first, second = sorted(
        path for path in contents(Path("in")) if path not in before and path.name[0] != "."
    )
    first.write_bytes(NOTES)
    second.unlink()
    plant(second, "in/captions.csv")
    run(name, option, overwrite=True, ours=list(Path("in").glob(".edgecap*")))
    second.unlink()
    with pipe_at(second):
        run(name, option, overwrite=True, ours=list(Path("in").glob(".edgecap*")))
