"""The frames of a video that are worth a label, and their JPEGs."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runtime.camera.scene import BLANK, Scene
from runtime.files import replacing, sha256
from runtime.images import prepare
from runtime.video import read_frames
from runtime.video.picture import shown
from train.labelling.variety import SIDE, most_varied

EVERY = 1 / 8  # seconds
MOST = 300  # frames of one video, unless a limit is given
MOST_AT_REST = 30  # of those
LONGEST_SIDE = 1280
RESTS = (1, 2, 4)  # seconds without a change at which a frame is kept: one is too few to learn a view from
SAVED_FRAME = re.compile(r".+-\d{6,}\.\d{3}(_\d+)?\.jpg")  # as `camera --save-frames` names them


@dataclass(frozen=True)
class Still:
    video: str  # as the user spelled it
    location: str  # of its JPEG, which may not be saved yet
    index: int  # among all the video's frames
    place: int  # among its stills
    thumbnail: np.ndarray
    at_rest: bool = False  # it shows what the still before it does


def find_stills(video: str, folder: str) -> Iterator[Still]:
    """Each frame that is not blank, and has changed or is at rest. Damage raises `VideoError` at the end."""
    # The digest keeps apart two cameras' clips of one name.
    stem = f"{Path(video).stem.lstrip('.')[:40]}-{sha256(Path(video))[:8]}"
    last, place = None, 0
    due: list[float] = []
    for frame in read_frames(video, EVERY):
        pixels = frame.picture.rgb((128, 128))
        scene = Scene.of(pixels)
        if scene.contrast < BLANK:
            continue
        if changed := last is None or scene.differs(last):
            last, due = scene, [frame.time + rest for rest in RESTS]
        elif due and frame.time >= due[0]:
            del due[0]
        else:
            continue
        location = os.path.join(folder, f"{stem}-{frame.index:07}.jpg")
        yield Still(video, location, frame.index, place, prepare(pixels, SIDE), not changed)
        place += 1


def thinned(stills: Sequence[Still]) -> list[Still]:
    """At most `MOST`, in order. Variety alone would keep one of the view that a camera shows most of the time."""
    rests = [row for row, still in enumerate(stills) if still.at_rest]
    rests = rests[:: len(rests) // MOST_AT_REST + 1]
    varied = most_varied(np.stack([still.thumbnail.ravel() for still in stills]), MOST)
    return [stills[row] for row in sorted(list(dict.fromkeys(rests + varied))[:MOST])]


def save_stills(video: str, stills: Sequence[Still]) -> None:
    """Decode the video again for those that have no JPEG: holding every candidate would fill the memory."""
    wanted = {still.index: Path(still.location) for still in stills if not os.path.exists(still.location)}
    with closing(read_frames(video, EVERY)) as frames:
        while wanted and (frame := next(frames, None)):
            if path := wanted.pop(frame.index, None):
                with replacing(path) as temporary:
                    shown(frame.picture, LONGEST_SIDE).save(temporary, "JPEG", quality=92)
