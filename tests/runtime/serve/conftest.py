from contextlib import ExitStack, closing

import pytest

from runtime.serve.config import load_config
from tests.runtime.camera.mjpeg import MjpegCamera
from tests.runtime.camera.stage import board
from tests.runtime.serve.receivers import MOSQUITTO, Broker, Hook
from tests.runtime.serve.stage import StubCaptioner, serving


@pytest.fixture
def stub():
    return StubCaptioner()


@pytest.fixture
def configure(tmp_path):
    def load(text):
        (tmp_path / "serve.toml").write_text(text, encoding="utf-8")
        return load_config(tmp_path / "serve.toml")

    return load


@pytest.fixture
def serve(stub, configure):
    """Start a server with this config file's text, and give its client."""
    with ExitStack() as servers:
        yield lambda config="", token="": servers.enter_context(
            serving(stub, configure(config) if config else None, token)
        )


@pytest.fixture(scope="module")
def client():
    """One server for the tests that leave it as they found it."""
    with serving(StubCaptioner()) as shared:
        yield shared


@pytest.fixture
def camera():
    stream = MjpegCamera([board("red")], fps=10)
    yield stream
    stream.die()


@pytest.fixture
def door(camera):
    """That camera's table in a config file."""
    return f'[[camera]]\nname = "Front door"\nsource = "{camera.url}"\nevery = 0.1\nhold = 0\ntimeout = 60\n'


@pytest.fixture
def hook():
    with closing(Hook()) as receiver:
        yield receiver


@pytest.fixture
def broker(tmp_path):
    """Start Mosquitto with `Broker`'s options."""
    if not MOSQUITTO:
        pytest.skip("needs mosquitto")
    with ExitStack() as brokers:
        yield lambda **options: brokers.enter_context(closing(Broker(tmp_path, **options)))
