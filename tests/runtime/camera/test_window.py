import os
import re
import shutil
import subprocess
import sys
from itertools import islice

import cv2
import numpy as np
import pytest
from PIL import ImageGrab

from runtime.camera import window
from runtime.camera.drawing import annotate
from runtime.camera.observation import Observation
from runtime.camera.watch import Watch
from runtime.video import ArrayPicture
from tests.runtime.camera.stage import ColourCaptioner, board, read_video, wait_until

linux = pytest.mark.skipif(sys.platform != "linux", reason="about X displays")
PATIENCE = 120  # seconds; only a failure waits so long


class Screen:
    def __init__(self, name):
        self.name = name

    def call(self, *command):
        environment = os.environ | {"DISPLAY": self.name}
        return subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, timeout=PATIENCE, check=True
        ).stdout

    def find_window(self):
        """Only once the picture is up: a search dies if a window vanishes under it, as the trial window does."""
        self.shows(lambda pixels: 0.35 < red(pixels) < 0.5)  # at the frame's own size
        return self.call("xdotool", "search", "--onlyvisible", "--name", "^edgecap$").strip()

    def shows(self, check):
        wait_until(lambda: check(np.asarray(ImageGrab.grab(xdisplay=self.name))), PATIENCE)


@pytest.fixture
def screen():
    if missing := [name for name in ("Xvfb", "xdotool") if not shutil.which(name)]:
        pytest.skip(f"needs {', '.join(missing)}")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "400x300x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield Screen(f":{server.stdout.readline().strip()}")
        server.terminate()


def red(pixels):
    return ((pixels[..., 0] > 200) & (pixels[..., 1] < 80)).sum() / (320 * 240)


def amber(pixels):
    return ((pixels[..., 0] > 180) & (pixels[..., 1] > 140) & (pixels[..., 2] < 100)).sum()


def test_the_window_shows_frames_attention_and_an_outage_and_quits_on_q(screen, camera, launch):
    process = launch(camera.url, "--timeout", PATIENCE, DISPLAY=screen.name)
    handle = screen.find_window()
    screen.call("xdotool", "windowfocus", "--sync", handle, "key", "a")
    screen.shows(lambda pixels: 0.02 < red(pixels) < 0.2)
    camera.die()
    screen.shows(lambda pixels: red(pixels) == 0 and amber(pixels) > 10)
    screen.call("xdotool", "key", "q")
    assert process.communicate(timeout=PATIENCE)[0].endswith("no signal\n")
    assert process.returncode == 0


CLOSE_BUTTON = """
import sys
from Xlib import display, protocol
server = display.Display()
window = server.create_resource_object("window", int(sys.argv[1]))
data = (32, [server.intern_atom("WM_DELETE_WINDOW"), 0, 0, 0, 0])
kind = server.intern_atom("WM_PROTOCOLS")
window.send_event(protocol.event.ClientMessage(window=window, client_type=kind, data=data))
server.sync()
"""


def test_closing_the_window_ends_the_run_with_a_playable_recording(screen, camera, launch, tmp_path):
    pytest.importorskip("Xlib", reason="python-xlib presses the close button")
    process = launch(camera.url, "--timeout", PATIENCE, "--record", tmp_path / "out.mp4", DISPLAY=screen.name)
    handle = screen.find_window()
    screen.call(sys.executable, "-c", CLOSE_BUTTON, handle)
    process.communicate(timeout=PATIENCE)
    assert process.returncode == 0
    assert red(read_video(tmp_path / "out.mp4")[-1][..., ::-1]) > 0.35


def test_qt_claims_its_events_through_the_systems_library_and_not_the_wheels(screen, launch, clip, tmp_path):
    """With the wheel's, a few windows in a hundred stay black on a busy machine. The loader tells which it took."""
    log = tmp_path / "loader"
    process = launch(clip, "--frames", 1, DISPLAY=screen.name, LD_DEBUG="bindings", LD_DEBUG_OUTPUT=str(log))
    process.communicate(timeout=PATIENCE)
    bindings = log.with_suffix(f".{process.pid}").read_text()
    assert re.findall(r" to \S*/(\S+) .*`XSetEventQueueOwner'", bindings) == ["libX11-xcb.so.1"]


@pytest.mark.parametrize(
    ("while_open", "once_closed"),
    [((1, 0), (0, -1)), ((-1, 0), (-1, -1)), ((1, -1), (0, -1))],
    ids=["Qt", "GTK", "Cocoa"],
)
def test_each_toolkits_window_runs_until_it_is_closed(clip, monkeypatch, while_open, once_closed):
    watch, shown = Watch(clip, ColourCaptioner()), []

    def window_property(_, name):
        visible, autosize = once_closed if len(shown) == 5 else while_open
        return {cv2.WND_PROP_VISIBLE: visible, cv2.WND_PROP_AUTOSIZE: autosize}[name]

    for name in ("namedWindow", "resizeWindow", "waitKey"):
        monkeypatch.setattr(cv2, name, lambda *_: -1)
    monkeypatch.setattr(cv2, "imshow", lambda *given: shown.append(given))
    monkeypatch.setattr(cv2, "getWindowProperty", window_property)
    sink = window.Window(watch)
    for step in watch.steps():
        sink.update(step)
    assert (len(shown), watch.stopped) == (5, True)


@linux
@pytest.mark.parametrize(
    ("variables", "cause"), [({}, "there is no display"), ({"DISPLAY": "nonsense"}, "cannot be opened")]
)
def test_without_a_usable_display_the_captions_come_as_text(launch, clip, variables, cause):
    process = launch(clip, **variables)
    out, err = process.communicate(timeout=PATIENCE)
    assert (process.returncode, len(out.splitlines())) == (0, 3)
    assert cause in err


def test_a_headless_opencv_is_named(tmp_path, monkeypatch):
    message = "The function is not implemented. Rebuild the library with Windows, GTK+ 2.x or Cocoa support"
    (tmp_path / "cv2.py").write_text(f"def namedWindow(name): raise Exception({message!r})")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("DISPLAY", "nonsense")
    assert window.why_no_window() == "this OpenCV is a headless build"


def test_drawing_leaves_the_frame_itself_alone(clip):
    (seen,) = islice(Watch(clip, ColourCaptioner()), 1)
    before = seen.bgr.copy()
    assert not np.array_equal(annotate(seen, "30 fps"), before)
    assert np.array_equal(seen.bgr, before)


@pytest.mark.parametrize("size", [(16, 16), (90, 640), (640, 360)])
def test_a_long_caption_wraps_inside_any_frame(size):
    seen = Observation(
        0, 0, "ein großer Hund läuft " * 5, 0.5, 1, "ok", True, None, ArrayPicture(board("red", size))
    )
    picture = annotate(seen, "30 fps")
    assert picture.shape == seen.bgr.shape
    if size[0] > 16:
        letters = picture.min(axis=2) > 130
        assert letters[size[1] // 2 :].any() and not letters[:, [0, -1]].any()
