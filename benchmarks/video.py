"""A 1080p H.264 file through the camera loop.

python -m benchmarks.video frames
python -m benchmarks.video every --against OTHER_CHECKOUT
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from fractions import Fraction
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import av
import click
import cv2
import numpy as np
import psutil
from PIL import Image

from runtime.camera.scene import Scene
from runtime.camera.watch import Watch
from runtime.captioner import Captioner
from runtime.cli import captioner_options, command
from runtime.video import read_frames

ROOT = Path(__file__).parents[1]
FPS = Fraction(30000, 1001)
PAN = 14  # pixels a frame: enough for the model to run on every one


def make_video(folder: Path, seconds: float, gop: int, megabits: float, noise: int) -> Path:
    """One group of pictures is encoded, and copied until the file is long enough. An earlier file is reused."""
    video = folder / f"{seconds:g}s-gop{gop}-{megabits:g}M-noise{noise}.mp4"
    if not video.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            short, long = Path(scratch, "short.mp4"), Path(scratch, "long.mp4")
            encode(short, gop, megabits, noise)
            repeat(short, long, gop, seconds)
            long.rename(video)
    print(f"1080p H.264 at {video.stat().st_size * 8e-6 / seconds:.1f} Mbit/s, a keyframe in {gop} frames")
    return video


def encode(path: Path, gop: int, megabits: float, noise: int) -> None:
    photo = np.asarray(Image.open(ROOT / "examples" / "coffee.jpg").resize((1920, 1080)))
    with av.open(str(path), "w") as output:
        options = {"preset": "veryfast", "b": f"{megabits}M", "x264-params": f"keyint={gop}:scenecut=0"}
        stream = output.add_stream("libx264", FPS, options, width=1920, height=1080)
        dice = np.random.default_rng(0)
        for index in range(gop):
            frame = cv2.add(
                np.roll(photo, index * PAN, axis=1), dice.integers(0, noise + 1, photo.shape, np.uint8)
            )
            output.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        output.mux(stream.encode())


def repeat(short: Path, long: Path, gop: int, seconds: float) -> None:
    with av.open(str(short)) as source, av.open(str(long), "w") as output:
        track = source.streams.video[0]
        stream = output.add_stream_from_template(track)
        packets = [(bytes(one), one.pts, one.dts, one.is_keyframe) for one in source.demux(track) if one.size]
        for copy in range(max(1, round(seconds * FPS / gop))):
            for content, pts, dts, keyframe in packets:
                packet = av.Packet(content)
                packet.pts, packet.dts = pts + copy * track.duration, dts + copy * track.duration
                packet.stream, packet.time_base, packet.is_keyframe = stream, track.time_base, keyframe
                packet.duration = track.duration // gop
                output.mux(packet)


def cost(work: Callable[[], int]) -> np.ndarray:
    """Seconds on the clock and of CPU time, child processes included, and the number of frames."""
    before = time.perf_counter(), time.process_time() + sum(psutil.Process().cpu_times()[2:4])
    count = work()
    after = time.perf_counter(), time.process_time() + sum(psutil.Process().cpu_times()[2:4])
    return np.array([*np.subtract(after, before), count])


def every_frame(video: Path, captioner: Captioner, rounds: int) -> None:
    def decode() -> int:
        with av.open(str(video)) as container:
            container.streams.video[0].codec_context.thread_type = "AUTO"
            return sum(1 for _ in container.decode(video=0))

    costs = [(cost(decode), cost(lambda: sum(1 for _ in Watch(video, captioner)))) for _ in range(rounds)]
    scenes = [Scene.of(frame.picture.rgb((224, 224))) for frame in islice(read_frames(video), 100)]
    moving = np.mean([later.differs(earlier) for earlier, later in pairwise(scenes)])
    alone, whole = np.median(costs, axis=0)
    print(f"{whole[2]:.0f} frames, of which {moving:.0%} differ enough from the last to need the model")
    for column, clock in enumerate(("wall", "CPU")):
        first, second = (1000 * row[column] / row[2] for row in (alone, whole))
        print(f"{clock} ms a frame: decoding {first:.2f}, captioning {second:.2f}, {second / first:.2f}x")


def every_five(video: Path, against: Path | None) -> None:
    def run(checkout: Path) -> int:
        arguments = ["-m", "runtime.camera", str(video), "--headless", "--every", "5", "--format", "jsonl"]
        return subprocess.check_output([sys.executable, *arguments], cwd=checkout).count(b"\n")

    with video.open("rb") as file:  # or the first checkout would pay for the disk
        while file.read(1 << 20):
            pass
    costs = {
        checkout: cost(lambda checkout=checkout: run(checkout)) for checkout in filter(None, (ROOT, against))
    }
    for checkout, (wall, cpu, count) in costs.items():
        print(f"{checkout}: {count:.0f} captions in {wall:.1f} s, {cpu:.1f} s of CPU, start-up included")
    if against:
        print("faster by {:.1f}x, in CPU time by {:.1f}x".format(*costs[against] / costs[ROOT]))


@command
@click.argument("what", type=click.Choice(["frames", "every"]))
@click.option("--seconds", type=float, help="Of the video.  [default: 20 for frames, 600 for every]")
@click.option("--gop", default=60, help="Frames from one keyframe to the next.")
@click.option("--megabits", default=8.0, help="A second.")
@click.option("--noise", default=7, help="A sensor's, in levels. With 0, the clip is quicker to decode.")
@click.option(
    "--keep", type=click.Path(file_okay=False, path_type=Path), help="A folder to reuse videos from."
)
@click.option("--rounds", default=3, help="For frames.")
@click.option("--against", type=click.Path(exists=True, path_type=Path), help="For every: another checkout.")
@captioner_options
def main(
    what: str,
    seconds: float | None,
    gop: int,
    megabits: float,
    noise: int,
    keep: Path | None,
    rounds: int,
    against: Path | None,
    **options: Any,
) -> None:
    """frames: captioning every frame, over decoding alone. every: `--every 5` with each checkout's shipped model."""
    with tempfile.TemporaryDirectory() as folder:
        seconds = seconds or {"frames": 20, "every": 600}[what]
        video = make_video((keep or Path(folder)).absolute(), seconds, gop, megabits, noise)
        if what == "frames":
            every_frame(video, Captioner(**options), rounds)
        else:
            every_five(video, against)


if __name__ == "__main__":
    main()
