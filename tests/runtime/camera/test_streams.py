"""Real servers on loopback, read through PyAV."""

import json
import os
import signal
import subprocess
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from runtime.camera.options import WatchOptions
from runtime.camera.watch import Watch
from runtime.errors import EdgecapError
from tests.runtime.camera.stage import ColourCaptioner, board, wait_until

SYSTEM_PYTHON = "/usr/bin/python3"


def until(steps, caption):
    """Run the loop until it gives this caption, or with None until it has lost the source."""
    deadline = time.monotonic() + 40
    for step in steps:
        assert time.monotonic() < deadline, f"never saw {caption}"
        if step.lost if caption is None else step.observation and step.observation.caption == caption:
            return step.observation
    pytest.fail("the loop ended")


def test_an_http_stream_that_stalls_dies_and_returns_is_followed(camera, caplog):
    steps = Watch(camera.url, ColourCaptioner(), WatchOptions(timeout=1.5, wait=True)).steps()
    red = until(steps, "a red board")
    camera.stalled = True
    until(steps, None)
    camera.play([board("green")])
    camera.stalled = False
    green = until(steps, "a green board")
    camera.die()
    while "refused" not in caplog.text:
        until(steps, None)
    camera.play([board("blue", (160, 120))])
    camera.start()
    blue = until(steps, "a blue board")
    steps.close()
    assert red.frame < green.frame < blue.frame
    assert green.time - red.time >= 1.5
    assert blue.image.shape == (120, 160, 3)


def test_an_outage_is_one_lost_record(camera, launch):
    process = launch(camera.url, "--headless", "--format", "jsonl", "--every", 600, "--timeout", 60)
    records = [json.loads(process.stdout.readline())]
    camera.die()
    records.append(json.loads(process.stdout.readline()))
    assert any("refused" in line for line in process.stderr)
    camera.start()
    records.append(json.loads(process.stdout.readline()))
    assert [
        (record["state"], record["caption"], record["changed"], record.get("cause")) for record in records
    ] == [
        ("ok", "a red board", True, None),
        ("lost", "no signal", True, "the frames stopped"),
        ("ok", "a red board", True, None),
    ]
    assert records[0]["time"] < records[1]["time"] < records[2]["time"]


def test_a_camera_that_is_down_at_the_start_is_lost_and_can_be_stopped_from_another_thread(camera):
    camera.die()
    watch, seen = Watch(camera.url, ColourCaptioner(), WatchOptions(wait=True)), []
    thread = threading.Thread(target=seen.extend, args=(watch,))
    thread.start()
    wait_until(lambda: seen)
    watch.stop()
    thread.join(60)
    (lost,) = seen
    assert not thread.is_alive()
    assert (lost.state, lost.image.max(), "refused" in lost.cause) == ("lost", 0, True)


def test_leaving_the_loop_between_two_looks_closes_the_stream(camera):
    next(iter(Watch(camera.url, ColourCaptioner(), WatchOptions(every=3600))))
    wait_until(lambda: "edgecap-feed" not in [thread.name for thread in threading.enumerate()])


def test_a_stream_of_one_frame_a_second_opens_within_the_timeout(camera):
    camera.fps = 1
    assert next(iter(Watch(camera.url, ColourCaptioner()))).caption == "a red board"


def test_a_video_file_on_a_web_server_is_read_through_once(clip):
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=clip.parent)
    ) as web:
        threading.Thread(target=web.serve_forever, args=(0.05,), daemon=True).start()
        seen = list(Watch(f"http://127.0.0.1:{web.server_port}/clip.avi", ColourCaptioner()))
        web.shutdown()
    assert [one.frame for one in seen] == list(range(30))


def test_ctrl_c_ends_a_stalled_stream_without_waiting_for_its_timeout(camera, launch):
    process = launch(camera.url, "--headless", "--timeout", 600)
    assert process.stdout.readline().endswith("a red board\n")
    camera.stalled = True
    time.sleep(0.3)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30) == ("", "")
    assert process.returncode == 0


@pytest.mark.parametrize(("password", "code"), [("hunter2", 0), ("hunter3", 1)])
def test_the_password_is_in_no_output_even_with_debugging_on(camera, launch, password, code):
    camera.login = b"admin:hunter2"
    debugging = {"OPENCV_FFMPEG_LOGLEVEL": "56", "OPENCV_LOG_LEVEL": "DEBUG", "OPENCV_VIDEOIO_DEBUG": "1"}
    url = camera.url.replace("//", f"//admin:{password}@")
    process = launch(url, "--headless", "--format", "jsonl", "--frames", 2, "--timeout", 60, **debugging)
    out, err = process.communicate(timeout=60)
    assert process.returncode == code
    assert "hunter" not in out + err
    if code:
        assert "401 Unauthorized; check the user name and the password" in err
    else:
        records = [json.loads(line) for line in out.splitlines() if line.startswith("{")]
        assert [record["caption"] for record in records] == ["a red board"] * 2
        assert "clock" in records[0]


@pytest.fixture
def rtsp():
    if not os.path.exists(SYSTEM_PYTHON):
        pytest.skip("the RTSP server needs the system's Python")
    servers = []

    def start(port, colour):
        script = Path(__file__).with_name("rtsp_server.py")
        servers.append(subprocess.Popen([SYSTEM_PYTHON, script, str(port), colour], stdout=subprocess.PIPE))
        if not (line := servers[-1].stdout.readline()):
            pytest.skip("needs python3-gi, gir1.2-gst-rtsp-server-1.0 and gstreamer1.0-plugins-good")
        return servers[-1], int(line)

    yield start
    for server in servers:
        with server:
            server.kill()


def test_an_rtsp_stream_that_stalls_dies_and_returns_is_followed(rtsp, caplog, capfd):
    server, port = rtsp(0, "0xffff0000")
    patient = WatchOptions(timeout=60)
    with pytest.raises(EdgecapError, match=r"rtsp://\*\*\*@127.*401 Unauthorized"):
        next(iter(Watch(f"rtsp://admin:hunter3@127.0.0.1:{port}/video", ColourCaptioner(), patient)))
    with pytest.raises(EdgecapError, match="404 Not Found"):
        next(iter(Watch(f"rtsp://admin:hunter2@127.0.0.1:{port}/nothing", ColourCaptioner(), patient)))
    url = f"rtsp://admin:hunter2@127.0.0.1:{port}/video"
    steps = Watch(url, ColourCaptioner(), WatchOptions(timeout=1.5, wait=True)).steps()
    until(steps, "a red board")
    server.send_signal(signal.SIGSTOP)
    until(steps, None)
    server.kill()
    server.wait()
    rtsp(port, "0xff0000ff")
    until(steps, "a blue board")
    steps.close()
    assert f"rtsp://***@127.0.0.1:{port}/video: the frames stopped" in caplog.text
    assert "hunter" not in caplog.text + "".join(capfd.readouterr())
