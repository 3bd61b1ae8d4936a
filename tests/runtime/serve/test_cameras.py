import io
import logging
from contextlib import closing
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from runtime.errors import EdgecapError
from runtime.serve import camera as camera_module
from runtime.serve import events
from tests.runtime.camera.stage import board, write_video
from tests.runtime.serve.receivers import Hook, free_port
from tests.runtime.serve.stage import png, show, wait_until
from tests.runtime.video.clips import write_clip


def test_each_change_and_outage_is_one_event(serve, camera, door, hook):
    client = serve(f'{door}[webhook]\nurl = "{hook.url}"')
    show(camera, client, "red", "blue")
    camera.die()
    client.wait_for("no signal")
    wait_until(lambda: client.metric("edgecap_camera_up", camera="front_door") == 0)
    camera.start()
    client.wait_for("a blue board")
    wait_until(lambda: hook.events == client.events())
    assert [(event["sequence"], event["state"], event["unsure"]) for event in hook.events] == [
        (1, "ok", False),
        (2, "unsure", True),
        (3, "lost", False),
        (4, "unsure", True),
    ]
    assert {(event["camera"], event["name"]) for event in hook.events} == {("front_door", "Front door")}


def test_the_picture_is_the_latest_in_its_true_colours(serve, camera, door):
    client = serve(door)
    for channel, colour in ((0, "red"), (2, "blue")):
        show(camera, client, colour)
        picture = Image.open(io.BytesIO(client.get("/cameras/front_door.jpg").data))
        assert picture.size == (320, 240) and np.mean(picture, axis=(0, 1)).argmax() == channel
    assert client.get("/cameras/other.jpg").status == 404


def test_an_anamorphic_picture_has_its_true_shape(serve, tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    clip = write_clip(tmp_path / "wide.mp4", [board("red")], adjust=widen)
    client = serve(f"[[camera]]\nname = 'Wide'\nsource = '{clip}'")
    client.wait_for("no signal")
    assert Image.open(io.BytesIO(client.get("/cameras/wide.jpg").data)).size == (640, 240)


def test_dead_cameras_and_receivers_hold_up_nothing_and_leak_no_secret(
    serve, camera, door, hook, caplog, monkeypatch
):
    monkeypatch.setattr(events, "FLUSH", 0)
    caplog.set_level(logging.INFO)
    hook.free.clear()
    dead = f"http://admin:hunter2@127.0.0.1:{free_port()}/hunter2"
    client = serve(
        f'{door}[[camera]]\nname = "Shed"\nsource = "{dead}"\n[webhook]\nurl = "{hook.url}/hunter2"\n'
        f'[mqtt]\nhost = "127.0.0.1"\nport = {free_port()}\nusername = "a"\npassword = "hunter2"'
    )
    client.wait_for("no signal", 1)
    show(camera, client, "red", "green", "red")
    assert client.post("/caption", png("red")).status == 200 and not hook.events
    assert client.get("/cameras/shed.jpg").status == 404 and "refused" in client.events(1)[0]["cause"]
    wait_until(lambda: client.metric("edgecap_waiting_events", receiver="mqtt") == 4)
    hook.free.set()
    wait_until(lambda: len(hook.events) == 4 and "mqtt: cannot connect" in caplog.text)
    assert "Shed: " in caplog.text and "hunter2" not in caplog.text + client.get("/cameras").data.decode()
    client.stop()  # while FLUSH is still 0


def test_a_webhook_that_was_down_or_failing_gets_every_event_in_order(serve, camera, door, caplog):
    port = free_port()
    client = serve(
        f'{door}[webhook]\nurl = "http://me:p%40ss@127.0.0.1:{port}/in?a=1"\nheaders = {{X-Key = "k"}}'
    )
    show(camera, client, "red", "green")
    with closing(Hook(port)) as hook:
        wait_until(lambda: len(hook.events) == 2)
        hook.status = 307
        show(camera, client, "red", "green")
        wait_until(lambda: "HTTP 307" in caplog.text)
        hook.status = 200
        wait_until(lambda: hook.events == client.events())
    sent = {(path, headers["Authorization"], headers["X-Key"]) for path, headers in hook.requests}
    assert sent == {("/in?a=1", "Basic bWU6cEBzcw==", "k")} and "p%40ss" not in caplog.text


def test_an_event_that_is_rejected_does_not_block_the_next(serve, camera, door, hook):
    hook.status = 422
    client = serve(f'{door}[webhook]\nurl = "{hook.url}"')
    wait_until(lambda: client.metric("edgecap_dropped_events_total", receiver="webhook") == 1)
    hook.status = 200
    show(camera, client, "green")
    assert [event["sequence"] for event in wait_until(lambda: hook.events)] == [2]


def test_past_the_limit_the_oldest_events_go_and_stopping_delivers_the_rest(
    serve, camera, door, hook, monkeypatch
):
    for name, value in (("MAX_WAITING", 2), ("FIRST_RETRY", 600), ("FLUSH", 90)):
        monkeypatch.setattr(events, name, value)
    hook.status = 503
    client = serve(f'{door}[webhook]\nurl = "{hook.url}"')
    wait_until(lambda: hook.requests)
    show(camera, client, "green", "red", "green")
    wait_until(lambda: client.metric("edgecap_dropped_events_total") == 2)
    hook.status = 200
    client.stop()
    assert [event["sequence"] for event in hook.events] == [1, 3, 4]  # the first was already on its way


def test_a_failure_of_the_model_is_an_outage_that_ends(serve, stub, door, monkeypatch):
    monkeypatch.setattr(camera_module, "RESTART", 0.1)
    stub.failing = "red"
    client = serve(door)
    client.wait_for("no signal")
    stub.failing = None
    client.wait_for("a red board")
    assert len(client.events()) == 2


def test_an_unexpected_error_that_repeats_the_address_leaks_nothing(serve, monkeypatch, caplog):
    source = f"rtsp://admin:hunter2@127.0.0.1:{free_port()}/live"

    def fail(watch):
        raise ValueError(f"cannot open {source}")

    monkeypatch.setattr(camera_module.Watch, "__iter__", fail)
    client = serve(f'[[camera]]\nname = "Shed"\nsource = "{source}"')
    wait_until(lambda: "ValueError: cannot open Shed" in caplog.text)
    assert "hunter2" not in caplog.text + client.get("/cameras").data.decode()


def test_a_video_file_is_read_once_and_a_missing_one_stops_the_start(serve, tmp_path):
    table = f"[[camera]]\nname = 'Clip'\nsource = '{tmp_path / 'clip.avi'}'"
    with pytest.raises(EdgecapError, match=r"camera clip: .*clip\.avi"):
        serve(table)
    write_video(tmp_path / "clip.avi", [board("red")] * 10 + [board("green")] * 10)
    client = serve(table)
    client.wait_for("no signal")
    assert [event["caption"] for event in client.events()] == ["a red board", "a green board", "no signal"]
