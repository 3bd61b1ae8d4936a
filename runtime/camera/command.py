"""`edgecap camera`."""

import os
import sys
from pathlib import Path
from typing import Any

import click

from runtime.camera.options import SAVE_LIMIT, WatchOptions
from runtime.captioner import Captioner
from runtime.cli import captioner_options, command
from runtime.errors import EdgecapError

FILE = click.Path(dir_okay=False, path_type=Path)


def _seconds(name: str, default: float | None, help: str, above_zero: bool = False) -> Any:
    limits = click.FloatRange(0, min_open=above_zero)
    return click.option(name, type=limits, default=default, metavar="SECONDS", help=help)


def _as_typed(source: str) -> str:
    """On Windows, click expands variables in every argument, which turns the `$$` of a password into `$`."""
    addresses = [argument for argument in sys.argv[1:] if "://" in argument]
    return next((typed for typed in addresses if source == os.path.expandvars(typed)), source)


@command
@click.argument("sources", nargs=-1, metavar="[SOURCE]")
@click.option("--headless", is_flag=True, help="Open no window.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "jsonl"]),
    default="text",
    help="text: a line when the caption changes. jsonl: a record for each frame looked at.",
)
@click.option("--frames", type=click.IntRange(1), metavar="N", help="Stop after looking at N frames.")
@_seconds("--every", WatchOptions.every, "Look at one frame this often; 0 is every frame.")
@_seconds("--hold", WatchOptions.hold, "Keep a caption until the model has not given it for this long.")
@click.option(
    "--unsure-below",
    type=click.FloatRange(0, 1),
    help="Mark a caption with less confidence as unsure.  [default: the model's own threshold]",
)
@click.option("--speak", is_flag=True, help="Say each new caption aloud.")
@click.option(
    "--record", type=FILE, help="Save the video with its captions: .mp4, .mov, .mkv, .webm or .avi."
)
@_seconds("--segment", None, "Start a new, timestamped --record file this often.", above_zero=True)
@click.option("--subtitles", type=FILE, help="Save the captions as .srt or .vtt.")
@click.option("--overwrite", is_flag=True, help="Replace the --record and --subtitles files.")
@click.option(
    "--save-frames",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Keep varied frames in this folder, to label and learn from.",
)
@click.option(
    "--save-limit",
    type=click.IntRange(1),
    default=SAVE_LIMIT,
    metavar="N",
    help="The most photos in that folder.",
)
@_seconds("--timeout", WatchOptions.timeout, "Reconnect after this long without a frame.", above_zero=True)
@click.option("--wait", is_flag=True, help="Keep trying a camera that is down at the start.")
@captioner_options
def main(
    sources: tuple[str, ...],
    headless: bool,
    form: str,
    frames: int | None,
    every: float,
    hold: float,
    unsure_below: float | None,
    speak: bool,
    record: Path | None,
    segment: float | None,
    subtitles: Path | None,
    overwrite: bool,
    save_frames: Path | None,
    save_limit: int,
    timeout: float,
    wait: bool,
    **captioner: Any,
) -> None:
    """Caption a camera, a stream or a video file as it plays.

    SOURCE is a camera number (0 by default), the address of a stream or a snapshot, a video file,
    "picamera", or a GStreamer pipeline in quotes. In the window, a shows attention and q quits.
    """
    if len(sources) > 1:  # click's own message would repeat them, with any password
        raise click.UsageError("give one SOURCE; put a pipeline or a name with spaces in quotes")
    if segment and not record:
        raise click.UsageError("--segment needs --record")
    try:
        # Imported here because OpenCV needs libGL, which the other commands must run without.
        from runtime.camera.show import Outputs, show
        from runtime.camera.watch import Watch
    except ImportError as error:
        raise EdgecapError(
            f"OpenCV does not load ({error}); pip install opencv-python, and apt install libgl1 libglib2.0-0"
        ) from error
    options = WatchOptions(every, hold, unsure_below, timeout, wait)
    watch = Watch(_as_typed(sources[0]) if sources else 0, Captioner(**captioner), options)
    show(
        watch,
        Outputs(
            form, frames, headless, speak, record, subtitles, overwrite, segment, save_frames, save_limit
        ),
    )
