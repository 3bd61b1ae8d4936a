"""The camera loop against an MJPEG server on loopback, in another process.

python -m benchmarks.camera latency | still | soak
"""

import multiprocessing
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import takewhile
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import click
import cv2
import numpy as np
import psutil

from runtime.camera.options import WatchOptions
from runtime.camera.sources import find_source
from runtime.camera.watch import Watch
from runtime.captioner import Captioner
from runtime.cli import captioner_options, command
from tests.runtime.camera.mjpeg import MjpegCamera

FPS = 30
WARM_UP = 2.0  # seconds left out of every figure
TIMEOUT = 2.0  # seconds; an outage lasts one more


def frames(height: int, moving: bool) -> Iterator[np.ndarray]:
    """A second of a photo with sensor noise. When moving, every frame differs enough to need the model."""
    photo = cv2.imread(str(Path(__file__).parents[1] / "examples" / "coffee.jpg"))
    photo = cv2.resize(photo, (height * 16 // 9 // 2 * 2, height))
    noise = np.random.default_rng(0)
    for index in range(FPS):
        frame = np.roll(photo, index * photo.shape[1] // FPS if moving else 0, axis=1)
        yield cv2.add(frame, noise.integers(0, 8, frame.shape, np.uint8))


def serve(orders: Connection, height: int, moving: bool) -> None:
    camera = MjpegCamera(frames(height, moving), FPS)
    orders.send(camera.url)
    while True:
        camera.stalled = orders.recv() == "stall"
        if camera.stalled:
            time.sleep(TIMEOUT + 1)
            camera.stalled = False
        else:
            camera.die()
            time.sleep(1)
            camera.start()


@contextmanager
def server(height: int, moving: bool) -> Iterator[tuple[str, Connection]]:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs, height, moving))
    process.start()
    try:
        yield ours.recv(), ours
    finally:
        process.kill()


def latency(captioner: Captioner, height: int, seconds: float) -> None:
    with server(height, moving=True) as (url, _):
        run = takewhile(lambda seen: seen.time < WARM_UP + seconds, Watch(url, captioner))
        rows = np.array([(seen.frame, seen.latency_ms) for seen in run if seen.time >= WARM_UP])
    p50, p99, worst = np.percentile(rows[:, 1], [50, 99, 100])
    print(f"captioned {len(rows)} of {int(np.ptp(rows[:, 0])) + 1} frames")
    print(f"arrival to caption, ms: p50 {p50:.1f}, p99 {p99:.1f}, max {worst:.1f} (period {1000 / FPS:.1f})")


def core_share(items: Iterator[object], seconds: float) -> float:
    """The percentage of a core that this process uses while it draws from `items`."""
    for span in (WARM_UP, seconds):
        wall, cpu = time.perf_counter(), time.process_time()
        while time.perf_counter() - wall < span:
            next(items)
    return 100 * (time.process_time() - cpu) / (time.perf_counter() - wall)


def still(captioner: Captioner, height: int, seconds: float) -> None:
    with server(height, moving=False) as (url, _):
        with closing(find_source(url, WatchOptions()).open(threading.Event())) as device:
            decoding = core_share(device.frames(0), seconds)
        with closing(iter(Watch(url, captioner))) as loop:
            whole = core_share(loop, seconds)
        with closing(iter(Watch(url, captioner, WatchOptions(every=1)))) as loop:
            sampled = core_share(loop, seconds)
    print(f"% of a core: decoding {decoding:.1f}, every frame {whole:.1f}, one frame a second {sampled:.1f}")


def soak(captioner: Captioner, height: int, minutes: float, disconnects: int) -> None:
    """Stalls and deaths alternate. Each row is taken while connected, just before the next outage."""
    me, period = psutil.Process(), 60 * minutes / (disconnects + 1)
    if period < TIMEOUT + 4:
        raise click.UsageError(f"allow {TIMEOUT + 4:.0f} seconds for each disconnect")
    print("seconds  outages  frames  memory_mb  threads  open_files")
    with server(height, moving=True) as (url, orders):
        began, ordered, outages, was_lost = time.perf_counter(), 0, 0, False
        for step in Watch(url, captioner, WatchOptions(timeout=TIMEOUT)).steps():
            outages, was_lost = outages + (step.lost and not was_lost), step.lost
            elapsed = time.perf_counter() - began
            if elapsed > (ordered + 1) * period + 30:
                raise click.ClickException("the loop did not reconnect")
            if step.observation and elapsed >= (ordered + 1) * period:
                print(
                    f"{elapsed:7.0f}  {outages:7}  {step.observation.frame:6}  "
                    f"{me.memory_info().rss / 1e6:9.1f}  {me.num_threads():7}  {me.num_fds():10}",
                    flush=True,
                )
                if ordered == disconnects:
                    return
                orders.send("stall" if ordered % 2 else "die")
                ordered += 1


@command
@click.argument("what", type=click.Choice(["latency", "still", "soak"]))
@click.option("--height", default=720, help="Of the 16:9 frames.")
@click.option("--seconds", default=30.0, help="For latency and still.")
@click.option("--minutes", default=20.0, help="For soak.")
@click.option("--disconnects", default=20, help="For soak.")
@captioner_options
def main(what: str, height: int, seconds: float, minutes: float, disconnects: int, **options: Any) -> None:
    """Measure the camera loop on a 30 fps stream."""
    captioner = Captioner(**options)
    print(f"{captioner.bundle.name}, {captioner.backend}, {captioner.precision}; {height}p at {FPS} fps")
    if what == "soak":
        soak(captioner, height, minutes, disconnects)
    else:
        {"latency": latency, "still": still}[what](captioner, height, seconds)


if __name__ == "__main__":
    main()
