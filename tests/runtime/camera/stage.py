"""Frames, videos and a stand-in captioner for the camera tests."""

import time
from types import SimpleNamespace

import cv2
import numpy as np

from runtime.camera.observation import Observation
from runtime.camera.watch import Step
from runtime.result import Caption
from runtime.video import ArrayPicture, read_frames

COLOURS = ("red", "green", "blue")


def board(colour, size=(320, 240), shift=0):
    """A BGR chequerboard in one primary colour. Each colour has its own squares, so a change is a cut."""
    channel = COLOURS.index(colour)
    rows, columns = np.indices(size[::-1])
    square = size[0] // (5, 8, 13)[channel]
    frame = np.full((*size[::-1], 3), 30, np.uint8)
    frame[(rows // square + (columns + shift) // square) % 2 == 0, 2 - channel] = 240
    return frame


def write_video(path, frames, fps=10):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), fps, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    return path


def read_video(path):
    return [frame.picture.bgr() for frame in read_frames(path)]


def live(time, caption="a board", bgr=None, state="ok", clock=None):
    """A step of a live source."""
    picture = ArrayPicture(board("red") if bgr is None else bgr)
    seen = Observation(0, time, caption, 0.5, 1.0, state, True, clock, picture)
    return Step(seen, sampled=True, lost=False, fps=10.0, duration=None)


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


class ColourCaptioner:
    """Names the strongest channel of an RGB array, and attends to the top left."""

    has_attention, size = True, 224

    def __init__(self, seconds=0.0, confidence=0.7, **_):
        self.seconds, self.confidence, self.calls = seconds, confidence, 0

    def caption(self, rgb, attention=False):
        self.calls += 1
        time.sleep(self.seconds)
        weights = np.zeros((3, 4, 4), np.float32)
        weights[:, :2, :2] = 0.25
        text = f"a {COLOURS[rgb.mean(axis=(0, 1)).argmax()]} board"
        return Caption(text, self.confidence, attention=weights if attention else None)

    def caption_many(self, images, batch):
        return map(self.caption, images)


class Webcam:
    """Stands in for `cv2.VideoCapture`, and for the camera behind it."""

    def __init__(self):
        self.plugged, self.gives_frames, self.frame = True, True, board("red")
        self.attempts, self.held, self.frames_given = [], 0, 0

    def __call__(self, *_):
        self.attempts.append(time.monotonic())
        opened = self.plugged
        self.held += opened
        return SimpleNamespace(
            isOpened=lambda: opened,
            get=lambda _: 0.0,
            grab=self._grab,
            read=self._read,
            release=self._release,
        )

    def _grab(self):
        time.sleep(0.01)
        return self.plugged and self.gives_frames

    def _read(self):
        if not self._grab():
            return False, None
        self.frames_given += 1
        return True, self.frame.copy()

    def _release(self):
        self.held -= 1


if __name__ == "__main__":  # the command, with the stand-in captioner
    from runtime.camera import command

    command.Captioner = ColourCaptioner
    command.main()
