import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from export.destination import staging
from runtime.bundle import Bundle
from runtime.errors import EdgecapError

RELEASED = Path(__file__).parents[1] / "format1/bundle"
WAITING = """
import sys, pathlib
from export.destination import staging
with staging(pathlib.Path(sys.argv[1])) as folder:
    (folder / "probes.npz").write_bytes(b"half")
    print("staged", flush=True)
    sys.stdin.read()
"""


def export_to(out):
    with staging(out) as folder:
        shutil.copytree(RELEASED, folder, dirs_exist_ok=True)


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def waiting_export(out):
    process = subprocess.Popen(
        [sys.executable, "-c", WAITING, out], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert process.stdout.readline().strip() == b"staged"
    return process


def test_the_users_files_stay_wherever_they_are_in_the_bundle(tmp_path):
    export_to(tmp_path)
    (tmp_path / "fp16").mkdir()
    mine = ["notes.txt", "int8/notes.txt", "fp16/encoder.onnx"]
    for name in mine:
        (tmp_path / name).write_text("mine")
    export_to(tmp_path)
    assert listing(tmp_path) == sorted([*listing(RELEASED), "fp16", *mine])


def test_the_working_folder_can_be_the_bundle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        export_to(Path())
        assert Bundle.open(Path()).name == "format1"
    assert listing(Path.cwd()) == listing(RELEASED)


def test_a_file_that_is_not_the_old_bundles_is_never_overwritten(tmp_path):
    shutil.copytree(RELEASED.parents[2] / "runtime/bundles/edge", newer := tmp_path / "newer")
    export_to(out := tmp_path / "out")
    (out / "fp16").mkdir()
    (out / "fp16/step.onnx").write_text("mine")
    with pytest.raises(EdgecapError, match="is not part of the bundle"), staging(out) as folder:
        shutil.copytree(newer, folder, dirs_exist_ok=True)
    assert (out / "fp16/step.onnx").read_text() == "mine" and Bundle.open(out).name == "format1"


def test_a_damaged_bundle_is_replaced_and_another_projects_folder_is_refused(tmp_path):
    export_to(tmp_path)
    (tmp_path / "manifest.json").write_text("{")
    export_to(tmp_path)
    assert Bundle.open(tmp_path).name == "format1"
    (tmp_path / "probes.npz").unlink()
    (tmp_path / "manifest.json").write_text('{"name": "another project"}')
    with pytest.raises(EdgecapError, match="is not a bundle"):
        export_to(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM to catch")
def test_sigterm_leaves_nothing_behind(tmp_path):
    with waiting_export(tmp_path / "bundles/mine") as process:
        process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM
    assert listing(tmp_path) == []


def test_what_a_killed_export_left_is_removed_but_not_a_running_ones(tmp_path):
    with waiting_export(tmp_path) as process:
        export_to(tmp_path)
        assert len(list(tmp_path.rglob("probes.npz"))) == 2
        process.kill()
    export_to(tmp_path)
    assert listing(tmp_path) == listing(RELEASED)
