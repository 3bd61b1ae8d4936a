"""A captioner that names a picture's colour, and one-colour pictures for it."""

import io
import os
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from runtime.errors import ImageError
from runtime.folders import FolderOptions, caption_folders
from runtime.images import prepare
from runtime.result import Caption

COLOURS = ("red", "green", "blue")


@dataclass
class ColourCaptioner:
    fingerprint: str = "first"
    prefix: str = "a"
    has_attention: bool = True
    interrupt_after: int | None = None
    seconds: float = 0.0
    calls: int = 0
    unsure_of: str = ""

    def caption(self, source, attention=False):
        if self.calls == self.interrupt_after:
            raise KeyboardInterrupt
        self.calls += 1
        time.sleep(self.seconds)
        words = (self.prefix, COLOURS[prepare(source, 4)[0, 0].argmax()])
        maps = np.ones((2, 2, 2), np.float32) if attention else None
        return Caption(
            " ".join(words), 0.1 if words[1] == self.unsure_of else 0.5, words=words, attention=maps
        )

    def caption_many(self, sources, batch=None, errors="raise"):
        for source in sources:
            try:
                yield self.caption(source)
            except ImageError as error:
                yield error


def paint(path, colour="red"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8), colour).save(path, "PNG")
    return Path(path)


def repaint(path, colour):
    """Replace a picture, later than any file system's clock can miss."""
    later = os.stat(path).st_mtime + 10
    os.utime(paint(path, colour), (later, later))


def run(paths=".", captioner=None, **options):
    """Gives the summary, and what was printed."""
    stream = io.BytesIO()
    summary = caption_folders(captioner or ColourCaptioner(), paths, FolderOptions(**options), stream)
    return summary, stream.getvalue().decode(errors="surrogateescape")


if __name__ == "__main__":
    folder, out, format_name = sys.argv[1:]
    run(folder, ColourCaptioner(seconds=0.002), out=Path(out), format=format_name, sidecar=True)
