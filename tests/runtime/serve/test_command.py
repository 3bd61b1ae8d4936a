import http.client
import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import ollama
import openai
import pytest
from click.testing import CliRunner

from runtime import caption
from runtime.serve import command
from tests.runtime.serve.stage import Client, StubCaptioner, inline, png, wait_until

PHOTOS = sorted((Path(__file__).parents[3] / "examples").glob("*.jpg"))


@pytest.fixture
def launch():
    """Start the command in its own process, and give that and a client."""
    with ExitStack() as processes:

        def start(module, *arguments):
            process = subprocess.Popen(
                [sys.executable, "-m", module, "--port", "0", *map(str, arguments)],
                env=os.environ | {"EDGECAP_TOKEN": "hunter2"},
                stderr=subprocess.PIPE,
                text=True,
            )
            processes.enter_context(process)
            processes.callback(process.kill)
            lines = []
            for line in process.stderr:
                if line.startswith("Listening"):
                    return process, Client(line.split()[-1], "hunter2")
                lines.append(line)
            pytest.fail("".join(lines))

        yield start


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr(command, "Captioner", StubCaptioner)
    monkeypatch.delenv("EDGECAP_TOKEN", raising=False)
    return lambda *arguments: CliRunner().invoke(command.main, list(map(str, arguments)))


def test_the_real_clients_get_the_command_lines_captions_and_nothing_is_logged(launch):
    printed = CliRunner().invoke(caption.main, list(map(str, PHOTOS))).stdout
    expected = [line.split("\t")[1] for line in printed.splitlines()]
    process, client = launch("runtime.serve")
    assert client.url.startswith("http://127.0.0.1:") and len(expected) == len(PHOTOS)
    gpt = openai.OpenAI(base_url=f"{client.url}/v1", api_key="hunter2")
    llama = ollama.Client(client.url, headers={"Authorization": "Bearer hunter2"})
    urls = [f"data:image/jpeg;base64,{inline(photo.read_bytes())}" for photo in PHOTOS]
    asked = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}} for url in urls]}]
    assert (
        gpt.chat.completions.create(model="edge", messages=asked).choices[0].message.content.split("\n")
        == expected
    )
    assert [llama.generate("edge", "Describe it", images=[photo]).response for photo in PHOTOS] == expected
    with pytest.raises(openai.AuthenticationError):
        gpt.with_options(api_key="hunter3").models.list()
    assert (
        client.post("/caption?hunter2", b"junk", {"Content-Type": "multipart/form-data; boundary=b"}).status
        == 400
    )
    process.send_signal(signal.SIGINT)
    assert (process.communicate()[1], process.returncode) == ("", 0)


def test_sigterm_finishes_the_requests_in_hand_and_takes_no_more(launch):
    process, client = launch("tests.runtime.serve.stage")
    image, connection = png("green"), http.client.HTTPConnection("127.0.0.1", client.port)
    headers = {"Authorization": "Bearer hunter2", "Content-Length": str(len(image))}
    connection.request("POST", "/caption", image[:10], headers)
    wait_until(lambda: client.metric("edgecap_queued_images") == 1)
    process.terminate()

    def refuses():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", client.port))

    wait_until(refuses)
    connection.send(image[10:])
    assert json.load(connection.getresponse())["caption"] == "a green board" and process.wait(90) == 0


def test_the_broker_tells_of_a_server_that_was_killed(launch, broker, tmp_path):
    mosquitto = broker()
    heard = mosquitto.subscribe()
    (tmp_path / "serve.toml").write_text(f'[mqtt]\nhost = "127.0.0.1"\nport = {mosquitto.port}')
    process, _ = launch("tests.runtime.serve.stage", "--config", tmp_path / "serve.toml")
    wait_until(lambda: heard.latest.get("edgecap/status") == "online")
    process.kill()
    wait_until(lambda: heard.latest["edgecap/status"] == "offline")


@pytest.mark.parametrize("host", ["0.0.0.0", ""])
def test_it_will_not_listen_beyond_loopback_without_a_token(run, monkeypatch, host):
    monkeypatch.setenv("EDGECAP_TOKEN", " ")
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it listened"))
    result = run("--host", host)
    assert result.exit_code == 1 and "set EDGECAP_TOKEN" in result.stderr


def test_a_port_in_use_gets_one_line(run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("--port", taken.getsockname()[1])
    assert result.exit_code == 1 and "in use" in result.stderr and result.stderr.count("\n") == 1


def test_a_missing_extra_gets_one_line(run, monkeypatch):
    monkeypatch.delitem(sys.modules, "runtime.serve.server")
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    result = run()
    assert result.exit_code == 1 and "[serve]" in result.stderr and result.stderr.count("\n") == 1
