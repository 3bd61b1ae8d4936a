import json
import shutil
import subprocess

import pytest
from jinja2 import Template

from runtime.serve import events
from tests.runtime.serve.stage import show, wait_until

STATUS = "edgecap/status"
SENSOR, SIGNAL = (f"homeassistant/{kind}/edgecap/front_door/config" for kind in ("sensor", "binary_sensor"))


def table(mosquitto, more=""):
    return f'[mqtt]\nhost = "127.0.0.1"\nport = {mosquitto.port}\n{more}'


def shown(latest):
    """The caption's entity as Home Assistant would work it out from the topics."""
    if SENSOR not in latest:
        return None
    entity = json.loads(latest[SENSOR])
    if any(latest.get(one["topic"]) != "online" for one in entity["availability"]):
        return "unavailable"
    state = latest.get(entity["state_topic"])
    return state and Template(entity["value_template"]).render(value_json=json.loads(state))


def test_home_assistant_follows_changes_outages_and_the_servers_end(broker, camera, door, serve):
    mosquitto = broker()
    heard = mosquitto.subscribe()
    client = serve(door + table(mosquitto))
    wait_until(lambda: shown(heard.latest) == "a red board")
    show(camera, client, "blue")
    wait_until(lambda: shown(heard.latest) == "unsure: a blue board")
    camera.die()
    wait_until(lambda: shown(heard.latest) == "unavailable" and heard.events == client.events())
    signal = json.loads(heard.latest[SIGNAL])
    assert heard.latest[signal["state_topic"]] == signal["payload_off"] and heard.latest[STATUS] == "online"
    assert signal["device"] == json.loads(heard.latest[SENSOR])["device"]
    assert signal["device"]["name"] == "Front door"
    camera.start()
    wait_until(lambda: heard.latest[signal["state_topic"]] == signal["payload_on"])
    client.stop()
    wait_until(lambda: heard.latest[STATUS] == heard.latest[signal["state_topic"]] == "offline")


def test_no_event_is_lost_while_the_broker_restarts(broker, camera, door, serve):
    mosquitto = broker(persistence=True)
    heard = mosquitto.subscribe()
    client = serve(door + table(mosquitto))
    wait_until(lambda: heard.events)
    mosquitto.stop()
    show(camera, client, "green", "red", "blue")
    mosquitto.start()
    wait_until(lambda: heard.events == client.events())
    assert len(heard.events) == 4
    late = mosquitto.subscribe()
    wait_until(lambda: shown(late.latest) == "unsure: a blue board")
    assert not late.events


def test_a_broker_that_kept_nothing_is_told_everything_again(broker, door, serve):
    mosquitto = broker()
    heard = mosquitto.subscribe()
    serve(door + table(mosquitto))
    wait_until(lambda: heard.events)
    mosquitto.stop()
    mosquitto.start()
    late = mosquitto.subscribe()
    wait_until(lambda: shown(late.latest) == "a red board")


def test_the_topic_can_be_chosen_and_discovery_left_out(broker, door, serve):
    mosquitto = broker()
    heard = mosquitto.subscribe()
    serve(door + table(mosquitto, 'topic = "barn/eyes"\ndiscovery = false'))
    wait_until(lambda: "barn/eyes/events" in heard.latest)
    assert all(topic.startswith("barn/eyes/") for topic in heard.latest)


def test_tls_and_a_password_are_checked(broker, door, serve, tmp_path, caplog, monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    monkeypatch.setattr(events, "FLUSH", 0)
    key, certificate, users = tmp_path / "key.pem", tmp_path / "ca.pem", tmp_path / "users"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True)
    subprocess.run(["mosquitto_passwd", "-b", "-c", users, "me", "hunter2"], check=True)
    mosquitto = broker(settings=f"certfile {certificate}\nkeyfile {key}\npassword_file {users}")
    login = f'username = "me"\nca_file = "{certificate}"\npassword = '
    for settings, cause in (
        ("tls = true", "cannot connect"),
        (login + '"hunter3"', "refused the connection"),
    ):
        client = serve(table(mosquitto, settings))
        wait_until(lambda cause=cause: cause in caplog.text)
        client.stop()
    client = serve(door + table(mosquitto, login + '"hunter2"'))
    wait_until(lambda: client.metric("edgecap_events_total") and not client.metric("edgecap_waiting_events"))
    assert "hunter" not in caplog.text
