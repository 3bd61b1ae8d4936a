"""Does a folder ten times the size run at the same rate in the same memory, and does it survive SIGKILL?

python -m benchmarks.folders PHOTOS [--model NAME] [--files 8000,80000] [--kills 20]
"""

import csv
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import click

from benchmarks.process import measure
from runtime.cli import command, model_option
from runtime.errors import EdgecapError
from runtime.folders.formats import FORMATS
from runtime.folders.walk import Walk


def link_folder(photos: Sequence[Path], folder: Path, count: int) -> list[str]:
    """Fill one flat folder, the worst case for memory, with hard links."""
    folder.mkdir()
    names = [f"{index:07}{photo.suffix}" for index, photo in zip(range(count), itertools.cycle(photos))]
    for name, photo in zip(names, itertools.cycle(photos)):
        os.link(photo, folder / name)
    return names


def written_names(out: Path, format_name: str) -> list[str]:
    with out.open(encoding="utf-8", newline="") as file:
        if format_name == "coco":
            paths = [record["image_id"] for record in json.load(file)]
        elif format_name == "csv":
            paths = [row["path"] for row in csv.DictReader(file)]
        else:
            paths = [
                json.loads(line)["path"] if format_name == "jsonl" else line.split("\t")[0] for line in file
            ]
    return [os.path.basename(path) for path in paths]


def kill_and_finish(arguments: Sequence[str], out: Path, kills: int, window: float, seed: int = 0) -> int:
    """Kill a command `kills` times, then let it finish. Gives the number of kills that found it running.

    Most come up to `window` seconds after `out` has grown; every third comes during start-up and recovery.
    """
    moments, landed, start_up = random.Random(seed), 0, 0.0
    for kill in range(kills):
        size, start = out.stat().st_size if out.exists() else 0, time.perf_counter()
        with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            if kill % 3 == 2:
                time.sleep(start_up * moments.uniform(0.7, 1.0))
            else:
                while process.poll() is None and not (out.exists() and out.stat().st_size > size):
                    time.sleep(0.005)
                start_up = time.perf_counter() - start
                time.sleep(moments.uniform(0, window))
            process.kill()
        landed += process.returncode == -signal.SIGKILL
    measure(arguments)
    return landed


@command
@click.argument("photos", type=click.Path(exists=True))
@model_option
@click.option("--files", default="8000,80000", help="Folder sizes to compare.")
@click.option("--kills", default=20, help="SIGKILLs per format.")
@click.option("--kill-files", default=20_000, help="Enough that the last kill still finds work going on.")
def main(photos: str, model: str | None, files: str, kills: int, kill_files: int) -> None:
    """Time `runtime.caption` on links to up to 1,000 of PHOTOS, then kill and resume it in every format."""
    caption = [sys.executable, "-m", "runtime.caption", *(["--model", model] if model else [])]
    with tempfile.TemporaryDirectory() as temporary:
        work = Path(temporary)
        found = enumerate(itertools.islice(Walk([photos]), 1000))
        copies = [Path(shutil.copy(photo.path, work / f"{index}-{photo.name}")) for index, photo in found]
        if not copies:
            raise EdgecapError(f"found no images in {photos}")

        click.echo(
            "| Files | Seconds | Images/s | Peak MB | Rerun, seconds | Rerun, peak MB |\n"
            + "| --- " * 6
            + "|"
        )
        for count in map(int, files.split(",")):
            link_folder(copies, work / f"rate-{count}", count)
            arguments = [*caption, str(work / f"rate-{count}"), "--out", str(work / f"{count}.jsonl")]
            (seconds, peak), (again, peak_again) = measure(arguments), measure(arguments)
            first = f"| {count} | {seconds:.1f} | {count / seconds:.0f} | {peak:.0f} |"
            click.echo(f"{first} {again:.1f} | {peak_again:.0f} |")
        if not kills:
            return

        names, passed = link_folder(copies, work / "killed", kill_files), True
        click.echo("\n| Format | Kills that landed | Every file once, in order |\n| --- | --- | --- |")
        for name in FORMATS:
            out = work / f"killed.{name}"
            arguments = [*caption, str(work / "killed"), "--format", name, "--out", str(out)]
            landed = kill_and_finish(arguments, out, kills, window=0.6)
            exact = written_names(out, name) == names
            click.echo(f"| {name} | {landed} of {kills} | {'yes' if exact else 'NO'} |")
            passed &= exact and landed == kills
        if not passed:
            raise EdgecapError("the check failed; if kills came too late, raise --kill-files")


if __name__ == "__main__":
    main()
