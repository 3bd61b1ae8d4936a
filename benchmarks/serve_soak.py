"""`python -m benchmarks.serve soak`: cameras that drop and stall, a broker that restarts, a webhook that fails."""

import io
import tempfile
import threading
import time
from contextlib import ExitStack, closing, suppress
from datetime import datetime
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from pathlib import Path

import av
import click
from PIL import Image, ImageOps

from benchmarks.serve_load import running
from runtime.cli import command, model_option
from runtime.errors import EdgecapError
from tests.runtime.serve.receivers import Broker, Hook
from tests.runtime.serve.stage import Client

SCENE = 10  # seconds of each photo
TURN = 30  # seconds between outages
OUTAGE = 12  # seconds; above a camera's timeout


def clip(fps: int) -> list[bytes]:
    """720p H.264 frames that pan over each example photo, so that every look needs the model."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.framerate = 1280, 720, "yuv420p", fps
    encoder.options = {"preset": "ultrafast", "tune": "zerolatency", "crf": "32", "g": str(2 * fps)}
    packets = []
    for file in sorted((Path(__file__).parents[1] / "examples").glob("*.jpg")):
        photo = ImageOps.fit(Image.open(file).convert("RGB"), (1280 + 24 * SCENE, 720))
        for index in range(SCENE * fps):
            left = 24 * index // fps
            packets += encoder.encode(av.VideoFrame.from_image(photo.crop((left, 0, left + 1280, 720))))
    return [bytes(packet) for packet in packets + encoder.encode(None)]


class Streams(ThreadingHTTPServer):
    """`/N` replays the clip for ever as MPEG-TS, unless `trouble[N]` is "drop" or "stall"."""

    def __init__(self, fps: int) -> None:
        super().__init__(("127.0.0.1", 0), Stream)
        self.fps, self.frames, self.trouble = fps, clip(fps), dict[int, str]()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Stream(BaseHTTPRequestHandler):
    server: Streams

    def do_GET(self) -> None:
        number, streams, began = int(self.path[1:]), self.server, time.monotonic()
        if streams.trouble.get(number) == "drop":
            return
        self.send_response(200)
        self.end_headers()
        muxed = io.BytesIO()
        with (
            suppress(OSError),
            av.open(muxed, "w", "mpegts", container_options={"flush_packets": "1"}) as container,
        ):
            track = container.add_stream("h264", streams.fps, width=1280, height=720)
            for index, frame in enumerate(cycle(streams.frames)):
                time.sleep(max(began + index / streams.fps - time.monotonic(), 0))
                if streams.trouble.get(number) == "drop":
                    return
                packet = av.Packet(frame)
                packet.stream, packet.time_base = track, Fraction(1, streams.fps)
                packet.pts = packet.dts = index
                container.mux(packet)
                if number not in streams.trouble:
                    self.wfile.write(muxed.getvalue())
                muxed.seek(0)
                muxed.truncate()

    def log_message(self, *_: object) -> None:
        pass


def noticed(events: list[dict], camera: int, began: float) -> bool:
    """Whether an outage that began then got its `lost` event, and another when it ended."""
    states = [
        event["state"]
        for event in events
        if event["camera"] == str(camera)
        and 0 <= datetime.fromisoformat(event["clock"]).timestamp() - began < 2 * TURN
    ]
    return "lost" in states[:-1]


@command
@click.option("--minutes", default=20.0)
@click.option("--cameras", default=8)
@click.option("--fps", default=15, help="Of each stream. One frame a second is looked at.")
@model_option
def soak(minutes: float, cameras: int, fps: int, model: str | None) -> None:
    """Watch 720p streams through outages, and account for every event. Needs Mosquitto."""
    with ExitStack() as stack:
        folder, streams = Path(stack.enter_context(tempfile.TemporaryDirectory())), Streams(fps)
        broker, hook = (stack.enter_context(closing(one)) for one in (Broker(folder, True), Hook()))
        heard, address = broker.subscribe(), f"http://127.0.0.1:{streams.server_port}"
        (folder / "serve.toml").write_text(
            "".join(f'[[camera]]\nname = "{n}"\nsource = "{address}/{n}"\n' for n in range(cameras))
            + f'[mqtt]\nhost = "127.0.0.1"\nport = {broker.port}\n[webhook]\nurl = "{hook.url}"'
        )
        options = ("--port", 0, "--config", folder / "serve.toml", *(("--model", model) if model else ()))
        server = stack.enter_context(running("runtime.serve", *options))
        client, outages, turns = Client(server.url), [], round(minutes * 60 / TURN)
        began, looks, cpu = time.monotonic(), 0.0, server.cpu()
        for turn in range(1, turns + 1):
            time.sleep(max(began + turn * TURN - time.monotonic(), 0))
            if turn % 2 == 0:
                before, looks, spent, cpu = (
                    looks,
                    client.metric("edgecap_camera_frames_total"),
                    cpu,
                    server.cpu(),
                )
                print(
                    f"minute {turn * TURN / 60:.0f}: {server.megabytes():.0f} MB, {server.process.num_threads()} "
                    f"threads, {server.process.num_fds()} files, {(looks - before) / (2 * TURN):.1f} looks a second, "
                    f"{(cpu - spent) / (2 * TURN):.0%} of a core",
                    flush=True,
                )
            if turn == turns:
                break
            camera = turn % cameras
            client.get(f"/cameras/{camera}.jpg")
            outages.append((camera, time.time()))
            streams.trouble[camera] = "stall" if turn % 3 == 0 else "drop"
            if turn % 8 == 1:
                broker.stop()
            hook.status = 503 if turn % 8 == 2 else 200
            time.sleep(OUTAGE)
            del streams.trouble[camera]
            if turn % 8 == 1:
                broker.start()
            hook.status = 200
        made = {(str(n), s) for n in range(cameras) for s in range(1, client.events(n)[-1]["sequence"] + 1)}
        server.process.terminate()
        code, faults = server.process.wait(60), 0
        time.sleep(2)  # for the broker to pass on the last
        for name, events in (("mqtt", heard.events), ("webhook", hook.events)):
            got = [(event["camera"], event["sequence"]) for event in events]
            lost, ordered = len(made - set(got)), sorted(got, key=lambda one: one[0]) == sorted(got)
            seen = sum(noticed(events, *outage) for outage in outages)
            print(
                f"{name}: {len(made)} events, {lost} lost, in order: {ordered}; {seen} of {len(outages)} outages"
            )
            faults += lost + (not ordered) + len(outages) - seen
        print(f"{sum(event['state'] == 'lost' for event in hook.events)} events said lost; exit {code}")
    if faults or code:
        raise EdgecapError("an event was lost, or the server did not end well")
