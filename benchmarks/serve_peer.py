"""The server that most people would write: one FastAPI handler, over a peer of `edgecap compare`."""

import socket
import sys
from pathlib import Path

import click
import cv2
import numpy as np
import uvicorn
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool

from export.compare.contenders import PLAIN_PEERS, Entry, Setting
from export.compare.models import nncf_graphs, plain_graphs
from export.compare.peer import with_opencv
from export.compare.plain_search import PlainPeer
from runtime.captioner import Captioner
from runtime.cli import command, model_option
from runtime.options import DEFAULT_BEAM
from train.checkpoint import load_checkpoint
from train.datasets import load_dataset


@command
@click.argument("name", type=click.Choice(PLAIN_PEERS))
@click.argument("data", type=click.Path(exists=True, path_type=Path))
@model_option
def main(name: str, data: Path, model: str | None) -> None:
    """Serve `POST /caption` on a free loopback port. DATA calibrates openvino-int8."""
    checkpoint, captioner = load_checkpoint(model), Captioner(model)
    bundle = captioner.bundle
    quantised = name == "openvino-int8"
    graphs = nncf_graphs(checkpoint, bundle, load_dataset(data)) if quantised else plain_graphs(checkpoint)
    peer = PlainPeer(
        Entry(name, "default"), Setting(checkpoint.path, bundle.path, DEFAULT_BEAM, captioner.threads, graphs)
    )
    peer.caption_pixels(np.zeros((1, bundle.size, bundle.size, 3), np.uint8), alone=False)  # compiles it
    app = FastAPI()

    def describe(body: bytes) -> dict[str, object]:
        bgr = with_opencv(cv2.imdecode(np.frombuffer(body, np.uint8), cv2.IMREAD_COLOR), bundle.size)
        (caption,) = peer.caption_pixels(cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB)[None], alone=False)
        return {"caption": caption.text, "confidence": caption.confidence}

    @app.post("/caption")
    async def caption(request: Request) -> dict[str, object]:
        return await run_in_threadpool(describe, await request.body())

    with socket.create_server(("127.0.0.1", 0)) as listener:
        print(f"Listening on http://127.0.0.1:{listener.getsockname()[1]}", file=sys.stderr)
        uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


if __name__ == "__main__":
    main()
