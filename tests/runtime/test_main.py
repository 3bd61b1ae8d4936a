import http.server
import os
import subprocess
import sys
import threading

import pytest
from click.testing import CliRunner

from runtime.__main__ import COMMANDS, ROOT, main
from runtime.cli import EXTRAS, command
from runtime.errors import EdgecapError

WITHOUT_EXTRAS = f"import runpy, sys; sys.modules.update(dict.fromkeys({list(EXTRAS)})); "


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def test_the_version_is_the_changelogs_newest():
    newest = (ROOT / "CHANGELOG.md").read_text("utf-8").split("## ")[1].split()[0]
    assert CliRunner().invoke(main, ["--version"]).stdout == f"edgecap {newest}\n"


def test_the_list_of_commands_imports_none_of_them():
    program = "import sys; from runtime.__main__ import main; main(['-h'], standalone_mode=False); print(*sys.modules)"
    words = set(python("-c", program).stdout.split())
    assert set(COMMANDS) <= words
    assert not words & {"torch", "cv2", *(module for module, _ in COMMANDS.values())}


def test_every_command_shows_its_help_without_the_extras():
    program = (
        "from runtime.__main__ import *\nfor n in COMMANDS: main([n, '-h'], 'edgecap', standalone_mode=False)"
    )
    done = python("-c", WITHOUT_EXTRAS + program)
    usages = [line.split()[2] for line in done.stdout.splitlines() if line.startswith("Usage: edgecap")]
    assert usages == list(COMMANDS), done.stderr


def test_a_users_own_train_py_is_not_run(tmp_path):
    (tmp_path / "train.py").write_text("raise SystemExit('mine')")
    done = python("-m", "runtime", "corpus", "--data", ROOT / "examples", cwd=tmp_path)
    assert (done.returncode, "Most frequent words" in done.stdout) == (0, True), done.stderr


@pytest.mark.parametrize("start", [["train"], ["export.onnx"], ["runtime", "evaluate"]])
def test_a_missing_extra_is_one_line_with_the_remedy(start, tmp_path):
    program = WITHOUT_EXTRAS + f"runpy.run_module({start[0]!r}, run_name='__main__')"
    done = python("-c", program, *start[1:], "--model", "edge", "--data", ROOT / "examples", cwd=tmp_path)
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert done.stderr.endswith('is not installed; run: pip install "edgecap[train]"\n')


class BreaksOff(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"Content-Length": "1000", "ETag": '"1"', "X-Repo-Commit": "0" * 40}.items():
            self.send_header(name, value)
        self.end_headers()

    do_GET = do_HEAD

    def log_message(self, *arguments):
        pass


def test_a_download_that_breaks_off_is_one_line(tmp_path, monkeypatch):
    from huggingface_hub import constants, hf_hub_download

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    monkeypatch.setitem(os.environ, "no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), BreaksOff) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = f"http://127.0.0.1:{server.server_port}"
        fetch = command(lambda: hf_hub_download("a/b", "c", endpoint=hub, cache_dir=tmp_path, token=False))
        result = CliRunner().invoke(fetch, catch_exceptions=False)
        server.shutdown()
    assert result.exit_code == 1
    assert result.stderr.splitlines()[-1].startswith("Error: a download from the Hugging Face hub failed")


def test_a_message_stays_one_line_of_text_and_a_bug_keeps_its_traceback():
    def failing(error):
        def fail():
            raise error

        return CliRunner().invoke(command(fail), color=True)

    assert failing(EdgecapError("a\x1b]0;title\x07\nb")).stderr == "Error: a\\x1b]0;title\\x07 b\n"
    assert isinstance(failing(ModuleNotFoundError(name="misspelt")).exception, ModuleNotFoundError)
