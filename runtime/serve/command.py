"""`edgecap serve`."""

import os
import signal
from pathlib import Path
from typing import Any

import click

from runtime.captioner import Captioner
from runtime.cli import captioner_options, command
from runtime.errors import EdgecapError


@command
@click.option("--host", default="127.0.0.1", help="The address to listen on. Any but loopback needs a token.")
@click.option("--port", type=click.IntRange(0, 65535), default=8420, help="0 takes a free one.")
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A TOML file of cameras, an MQTT broker and a webhook.",
)
@captioner_options
def main(host: str, port: int, config: Path | None, **captioner: Any) -> None:
    """Serve captions over HTTP, in OpenAI's and Ollama's APIs too, and watch cameras.

    If EDGECAP_TOKEN is set, clients must send it as a bearer token, and a browser asks for it as the password.
    """
    try:
        from runtime.serve.access import TOKEN_VARIABLE
        from runtime.serve.config import load_config
        from runtime.serve.server import Server
    except ModuleNotFoundError as error:
        raise EdgecapError(f'{error.name} is not installed; run: pip install "edgecap[serve]"') from error
    settings = load_config(config) if config else None
    server = Server(Captioner(**captioner), settings, host, port, os.environ.get(TOKEN_VARIABLE, "").strip())
    # Uvicorn raises the signal again once it has finished, which by default would kill what is left to do.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: server.stop())
    server.run()
