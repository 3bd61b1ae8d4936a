"""What a SOURCE names."""

import os
import re
from functools import partial
from pathlib import Path
from types import ModuleType

from runtime.camera.address import MISTYPED, is_mistyped, redact
from runtime.camera.device import Source
from runtime.camera.network import NO_VIDEO, open_address
from runtime.camera.options import WatchOptions
from runtime.errors import EdgecapError
from runtime.folders.formats import one_line
from runtime.video import open_file
from runtime.video.reader import NOT_A_VIDEO


def find_source(spec: str | int | os.PathLike[str], options: WatchOptions) -> Source:
    text = os.fspath(spec) if isinstance(spec, os.PathLike) else str(spec)
    name = one_line(redact(text))
    numbered = re.fullmatch(r"[0-9]{1,3}", text) and not isinstance(spec, os.PathLike)
    if numbered or text.startswith(("/dev/video", "/dev/v4l/")):
        return _local().webcam(int(text) if numbered else text)
    if match := re.fullmatch(r"picamera2?(?::([0-9]))?", text):
        camera = partial(_local().PiCamera, int(match[1] or 0), options.timeout)
        return Source(text, camera, "check its ribbon cable")
    if os.path.isfile(text):
        return Source(one_line(text), lambda _: open_file(text), NOT_A_VIDEO, Path(text))
    is_address = re.match(r"[a-zA-Z][\w+]+://", text)
    if any(map(is_mistyped, [text] if is_address else re.findall(r"\w+://[^\s\"']*@[^\s\"']*", text))):
        raise EdgecapError(f"{name}: not a valid address; {MISTYPED}")
    if is_address:
        return Source(name, partial(open_address, text, name, options.timeout, options.every), NO_VIDEO)
    if re.search(r"\s!\s", text):
        pipeline = partial(_local(secret=name != text).open_pipeline, text)
        return Source(name, pipeline, "try the pipeline with gst-launch-1.0")
    raise EdgecapError(
        f"{name}: no such video file; a source is a file, a camera number, a URL, picamera, "
        "or a GStreamer pipeline"
    )


def _local(secret: bool = False) -> ModuleType:
    """Imported only for this machine's own cameras, so that files and streams are read without OpenCV."""
    try:
        import cv2

        from runtime.camera import local
    except ImportError as error:
        raise EdgecapError(
            f"this machine's cameras need OpenCV, which does not load ({error}); pip install opencv-python-headless"
        ) from error
    if secret or "OPENCV_LOG_LEVEL" not in os.environ:  # OpenCV prints the pipelines that it fails on
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # the function moved between its versions
    return local
