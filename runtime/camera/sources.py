"""What a SOURCE names."""

import os
import re
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import cv2

from runtime.camera.device import Source
from runtime.camera.local import PiCamera, open_pipeline, webcam
from runtime.camera.network import NO_VIDEO, open_address
from runtime.camera.options import WatchOptions
from runtime.errors import EdgecapError
from runtime.folders.formats import one_line
from runtime.video import open_file
from runtime.video.reader import NOT_A_VIDEO


def redact(text: str) -> str:
    """Hide whatever may be a password, also in an address that is mistyped."""
    text = re.sub(r"(://|:).*@", r"\1***@", text, count=1)
    return re.sub(r"(\?|(?:pass\w*|pwd?|token|key|secret|auth\w*|headers)\s*=).*", r"\1***", text, flags=re.I)


def find_source(spec: str | int | os.PathLike[str], options: WatchOptions) -> Source:
    text = os.fspath(spec) if isinstance(spec, os.PathLike) else str(spec)
    name = one_line(redact(text))
    if name != text or "OPENCV_LOG_LEVEL" not in os.environ:  # OpenCV prints the pipelines that it fails on
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # the function moved between its versions
    if re.fullmatch(r"[0-9]{1,3}", text) and not isinstance(spec, os.PathLike):
        return webcam(int(text))
    if text.startswith(("/dev/video", "/dev/v4l/")):
        return webcam(text)
    if match := re.fullmatch(r"picamera2?(?::([0-9]))?", text):
        return Source(text, partial(PiCamera, int(match[1] or 0), options.timeout), "check its ribbon cable")
    if os.path.isfile(text):
        return Source(one_line(text), lambda _: open_file(text), NOT_A_VIDEO, Path(text))
    if re.match(r"[a-zA-Z][\w+]+://", text):
        try:
            urlsplit(text).port  # noqa: B018
        except ValueError:
            # Opening it would send part of the password to whatever host has the user's name.
            raise EdgecapError(
                f"{name}: not a valid address; in a password, write / ? # [ ] as %2F %3F %23 %5B %5D"
            ) from None
        return Source(name, partial(open_address, text, name, options.timeout, options.every), NO_VIDEO)
    if re.search(r"\s!\s", text):
        return Source(name, partial(open_pipeline, text), "try the pipeline with gst-launch-1.0")
    raise EdgecapError(
        f"{name}: no such video file; a source is a file, a camera number, a URL, picamera, "
        "or a GStreamer pipeline"
    )
