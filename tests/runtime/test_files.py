import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from runtime.errors import EdgecapError
from runtime.files import guard_outputs, marked, write_json, writing


@pytest.fixture
def notes(tmp_path):
    (path := tmp_path / "notes.txt").write_text("my notes")
    return path


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_refused_under_any_name(notes, tmp_path, link):
    link(notes, tmp_path / "other")
    with pytest.raises(EdgecapError, match="is an input"):
        guard_outputs([tmp_path / "other"], [None, "rtsp://camera", notes], lambda _: True, overwrite=True)


@pytest.mark.parametrize("name", ["a.JPG", "link"])
def test_a_photo_is_refused_even_with_overwrite(tmp_path, name):
    (tmp_path / "a.JPG").write_bytes(b"pixels")
    (tmp_path / "link").symlink_to("a.JPG")
    with pytest.raises(EdgecapError, match="is a photo"):
        guard_outputs([tmp_path / name], overwrite=True)


def test_two_outputs_cannot_be_one_file(tmp_path):
    (tmp_path / "link").symlink_to("new.json")
    with pytest.raises(EdgecapError, match="the same file"):
        guard_outputs([tmp_path / "new.json", None, tmp_path / "link"])


def test_only_our_own_output_or_an_empty_file_is_replaced_unasked(notes):
    with pytest.raises(EdgecapError, match=r"already exists.*delete it"):
        guard_outputs([notes], ours=marked(b"notes", b"cider"))
    with pytest.raises(EdgecapError, match="pass --overwrite"):
        guard_outputs([notes], overwrite=False)
    guard_outputs([notes], ours=marked(b"notes", b"my"))
    guard_outputs([notes], overwrite=True)
    notes.write_text("")
    guard_outputs([notes])


@pytest.mark.parametrize(
    ("name", "cause"), [(".", "is a folder"), ("notes.txt/a", "is a file"), ("loop", "back to itself")]
)
def test_a_place_that_cannot_be_written_is_refused_before_the_work(notes, tmp_path, name, cause):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(EdgecapError, match=cause):
        guard_outputs([tmp_path / name], overwrite=True)


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_is_written_through_and_permissions_stay(notes, tmp_path, link):
    notes.chmod(0o600)
    link(notes, tmp_path / "link")
    write_json(tmp_path / "link", 1)
    assert (tmp_path / "link").samefile(notes)
    assert (notes.read_text(), notes.stat().st_mode & 0o777) == ("1\n", 0o600)


def test_a_pipe_is_written_through(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    guard_outputs([pipe])
    with ThreadPoolExecutor() as pool:
        received = pool.submit(pipe.read_text)
        write_json(pipe, 1)
    assert (received.result(), pipe.is_fifo()) == ("1\n", True)


def test_the_file_that_stdout_goes_to_is_appended_to(tmp_path):
    program = (
        "import sys, pathlib, runtime.files as f; print('table'); f.write_json(pathlib.Path(sys.argv[1]), 1)"
    )
    with (log := tmp_path / "log").open("wb") as stdout:
        subprocess.run([sys.executable, "-c", program, log], stdout=stdout, check=True)
    assert log.read_text() == "table\n1\n"


def test_a_failure_leaves_the_old_file_and_nothing_else(notes, tmp_path):
    with pytest.raises(KeyboardInterrupt), writing(notes) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), notes.read_text()) == ([notes], "my notes")
