import re
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime.errors import EdgecapError
from runtime.serve.config import CameraConfig, load_config

CAMERA = '[[camera]]\nname = "Door"\nsource = "rtsp://admin:hunter2@door/live"\n'


def test_the_documented_file_loads(configure, monkeypatch):
    page = (Path(__file__).parents[3] / "docs" / "serve.md").read_text(encoding="utf-8")
    text = re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]
    for name in re.findall(r"\$\{(\w+)\}", text):
        monkeypatch.setenv(name, "secret")
    config = configure(text)
    assert config.cameras[0].id == "front_door" and config.mqtt.password == "secret" and config.webhook
    assert "secret" not in repr(config) + repr(config.cameras) + repr(config.mqtt)


@given(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]), min_size=1, max_size=20))
def test_a_secret_from_the_environment_arrives_whole(configure, secret):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SECRET", secret)
        config = configure(
            '[[camera]]\nname = "a"\nsource = "http://admin:${SECRET}@door/live?key=${SECRET}&size=1"\n'
            '[mqtt]\nhost = "::1"\nusername = "$${SECRET}$1"\npassword = "${SECRET}"\n'
        )
    parts = urlsplit(config.cameras[0].source)
    assert (unquote(parts.password), parts.hostname) == (secret, "door")
    assert parse_qs(parts.query) == {"key": [secret], "size": ["1"]}
    assert (config.mqtt.username, config.mqtt.password) == ("${SECRET}$1", secret)


def test_a_whole_address_or_a_number_may_come_from_the_environment(configure, monkeypatch):
    monkeypatch.setenv("ADDRESS", "rtsp://a:b%2F@door/live")
    monkeypatch.setenv("PORT", "1884")
    config = configure(
        '[[camera]]\nname = "a"\nsource = "${ADDRESS}"\n[mqtt]\nhost = "nas"\nport = "${PORT}"'
    )
    assert (config.cameras[0].source, config.mqtt.port) == ("rtsp://a:b%2F@door/live", 1884)


def test_a_file_as_notepad_saves_it_is_the_same_or_names_the_cause(tmp_path, configure):
    path = tmp_path / "notepad.toml"
    path.write_text(CAMERA, encoding="utf-8-sig", newline="\r\n")
    assert load_config(path) == configure(CAMERA)
    path.write_text(CAMERA, encoding="utf-16")
    with pytest.raises(EdgecapError, match="not UTF-8"):
        load_config(path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# cameras", "no settings"),
        (CAMERA + "evry = 1", r"unknown field `evry`.*camera\[0\]"),
        (CAMERA + "every = -1", r"0 or more.*camera\[0\]"),
        (CAMERA + 'id = "a/#"', "id may have only"),
        (CAMERA + CAMERA.replace("Door", "door!"), "2 cameras have the id door"),
        ('[[camera]]\nname = "Door"', "missing required field `source`"),
        (CAMERA.replace('"rtsp', "rtsp"), "not valid TOML.*line 3"),
        (CAMERA.replace("hunter2", "${EDGECAP_UNSET}"), "environment has no EDGECAP_UNSET"),
        ('[mqtt]\nhost = "mqtt://a:hunter2@nas:1883"', "no mqtt:// or port"),
        ('[mqtt]\nhost = "nas"\ntopic = "a/#"', "a topic may have only"),
        ('[mqtt]\nhost = "nas"\npassword = "hunter2"', "needs a username"),
        ('[webhook]\nurl = "http://a:hunter2/x@nas"', "url must be"),
        ('[webhook]\nurl = "http://a:123/hunter2@nas"', "%2F"),
        ('[webhook]\nurl = "file:///hunter2"', "url must be"),
        ('[webhook]\nurl = "http://nas"\nheaders = {Key = "hunter2\\nHost: x"}', "one line"),
        ('hosts = ["https://nas"]', "no http://"),
    ],
)
def test_a_mistake_gets_one_line_with_no_password(configure, text, cause):
    with pytest.raises(EdgecapError, match=cause) as raised:
        configure(text)
    assert "hunter2" not in str(raised.value) and "\n" not in str(raised.value)


def test_ids_are_ascii_and_keep_names_in_any_script_apart():
    ids = [CameraConfig(name, 0).id for name in ("Küche / Straße", "玄関 1", "裏庭 1", "#+")]
    assert ids[0] == "kuche_strasse" and len(set(ids)) == 4
    assert all(re.fullmatch("[a-z0-9_]+", one) for one in ids)
