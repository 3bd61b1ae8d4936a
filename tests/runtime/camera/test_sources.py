import concurrent.futures
import errno
import os
import subprocess
import sys
import threading
from itertools import chain, islice, pairwise, repeat
from pathlib import Path
from unittest import mock

import cv2
import pytest

from runtime.camera import feed, local
from runtime.camera.options import WatchOptions
from runtime.camera.watch import Watch
from runtime.errors import EdgecapError
from tests.runtime.camera.stage import ColourCaptioner, board


def first(source):
    return next(iter(Watch(source, ColourCaptioner())))


def fake_device_node(monkeypatch, code):
    def open_node(*_):
        if code:
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(local, "os", mock.Mock(wraps=os, **{**vars(os), "open": open_node, "close": id}))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells why a camera does not open")
@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (errno.ENOENT, "there is no /dev/video3"),
        (errno.EACCES, "join the video group"),
        (errno.EBUSY, "close the program that uses it"),
        (0, "another program is probably using it"),
    ],
)
def test_a_webcam_that_does_not_open_gives_the_cause_at_the_first_attempt(webcam, monkeypatch, code, cause):
    webcam.plugged = False
    fake_device_node(monkeypatch, code)
    with pytest.raises(EdgecapError, match=f"cannot read camera 3: .*{cause}"):
        first(3)
    assert len(webcam.attempts) == 1


def test_a_webcam_that_opens_but_gives_nothing_is_called_busy_and_released(webcam):
    webcam.gives_frames = False
    with pytest.raises(EdgecapError, match="another program"):
        first(0)
    assert webcam.held == 0


def test_an_unplugged_webcam_is_retried_ever_more_slowly_until_it_is_back(webcam, monkeypatch, caplog):
    fake_device_node(monkeypatch, errno.ENOENT)
    monkeypatch.setattr(feed, "FIRST_RETRY", 0.02)
    for step in Watch(0, ColourCaptioner()).steps():
        if step.observation and step.observation.caption == "a blue board":
            break
        if step.observation:
            webcam.plugged = len(webcam.attempts) >= 5
        elif step.lost and len(webcam.attempts) >= 5:
            webcam.frame, webcam.plugged = board("blue"), True
    pauses = [later - earlier for earlier, later in pairwise(webcam.attempts)]
    assert all(pause >= least for pause, least in zip(pauses[:4], (0.02, 0.04, 0.08, 0.16), strict=True))
    assert len(caplog.get_records("call")) <= 3  # each cause once, not each attempt
    assert "the frames stopped" in caplog.text


def test_wait_outlasts_a_webcam_that_is_absent_at_the_start(webcam, monkeypatch):
    fake_device_node(monkeypatch, errno.ENOENT)
    webcam.plugged = False
    for step in Watch(0, ColourCaptioner(), WatchOptions(wait=True)).steps():
        webcam.plugged |= step.lost
        if step.observation:
            break
    assert step.observation.caption == "a red board"


@pytest.fixture
def picamera(monkeypatch):
    module = mock.Mock()
    monkeypatch.setitem(sys.modules, "picamera2", module)
    return module.Picamera2


def test_red_is_red_on_a_pi_camera(picamera):
    camera = picamera.return_value
    camera.create_video_configuration = lambda main: main

    def capture_array(name, wait):
        blue_first = board("red")
        return {"RGB888": blue_first, "BGR888": blue_first[..., ::-1]}[
            camera.configure.call_args[0][0]["format"]
        ]

    camera.capture_array = capture_array
    (seen,) = islice(Watch("picamera:1", ColourCaptioner()), 1)
    assert (seen.caption, seen.image[0, 0].tolist()) == ("a red board", [240, 30, 30])
    picamera.assert_called_once_with(1)
    camera.close.assert_called_once()


def test_a_missing_pi_camera_or_library_is_named(picamera, monkeypatch):
    picamera.side_effect = IndexError
    with pytest.raises(EdgecapError, match="absent or busy"):
        first("picamera")
    monkeypatch.setitem(sys.modules, "picamera2", None)
    with pytest.raises(EdgecapError, match="apt install python3-picamera2"):
        first("picamera")


def test_a_pi_camera_that_times_out_is_reported_and_opened_again(picamera, monkeypatch):
    # Before Python 3.11, this is not the built-in class.
    monkeypatch.setattr(concurrent.futures, "TimeoutError", type("TimeoutError", (Exception,), {}))
    camera = picamera.return_value
    answers = chain([board("red"), concurrent.futures.TimeoutError], repeat(board("blue")))
    camera.capture_array.side_effect = answers
    seen = islice(Watch("picamera", ColourCaptioner(), WatchOptions(every=60)), 3)
    assert [one.caption for one in seen] == ["a red board", "no signal", "a blue board"]
    calls = [name for name, *_ in camera.method_calls]
    assert calls.index("cancel_all_and_flush") < calls.index("close")


def test_a_picamera2_built_for_another_numpy_is_named(tmp_path, monkeypatch):
    (tmp_path / "picamera2.py").write_text("raise ValueError('numpy.dtype size changed')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(EdgecapError, match='pip install "numpy<2"'):
        first("picamera")


def test_on_macos_a_webcam_is_first_opened_on_the_main_thread(webcam, monkeypatch):
    threads = []
    monkeypatch.setattr(local, "sys", mock.Mock(platform="darwin"))
    monkeypatch.setattr(
        cv2, "VideoCapture", lambda *_: threads.append(threading.current_thread()) or webcam()
    )
    assert first(0).caption == "a red board"
    assert (threads[0], webcam.held) == (threading.main_thread(), 0)


def test_a_webcams_frames_between_two_looks_are_not_decoded(webcam):
    seen = list(islice(Watch(0, ColourCaptioner(), WatchOptions(every=0.5)), 3))
    assert webcam.frames_given <= seen[-1].time / 0.5 + 3
    assert seen[-1].frame >= 3


def test_a_pipeline_runs_or_says_that_opencv_lacks_gstreamer():
    pipeline = "videotestsrc pattern=bar foreground-color=0xff0000ff ! video/x-raw,width=160,height=120"
    if cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        assert first(pipeline).caption == "a blue board"
    else:
        with pytest.raises(EdgecapError, match="built without GStreamer"):
            first(pipeline)


def test_a_stream_is_watched_without_opencv_and_a_webcam_asks_for_it(camera, monkeypatch):
    code = (
        "import sys; sys.modules['cv2'] = None; import runtime.serve.camera as served; "
        "from types import SimpleNamespace; from runtime.result import Caption; "
        "model = SimpleNamespace(size=224, has_attention=False, caption=lambda *_, **__: Caption('seen', 1.0)); "
        "print(next(one.caption for one in served.Watch(sys.argv[1], model)))"
    )
    root = Path(__file__).parents[3]
    assert subprocess.check_output([sys.executable, "-c", code, camera.url], cwd=root, text=True) == "seen\n"
    monkeypatch.setitem(sys.modules, "cv2", None)
    with pytest.raises(EdgecapError, match="need OpenCV"):
        first(0)
