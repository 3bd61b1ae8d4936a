"""A decoded frame, which stays in its codec's colours until somebody asks for pixels."""

import math
import struct
import threading
from functools import cached_property, lru_cache

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from PIL import Image

from runtime.images import upright
from runtime.images.resizing import squash
from runtime.video.colour import BT601, BT709, MATRICES, from_yuv, to_srgb

try:
    import cv2
except ImportError:  # a server may be installed without it
    cv2 = None  # type: ignore[assignment]

PLANAR = {
    f"yuv{full}{chroma}p" for full in ("", "j") for chroma in (420, 422, 444)
}  # 8 bits, a plane a colour

Filters = tuple[tuple[str, str | None], ...]


class Picture:
    """Gives a frame's pixels upright, progressive and in sRGB. Any thread may ask for them.

    Args:
        frame: As the decoder gave it.
        pixel_aspect: The width of a stored pixel over its height.
    """

    def __init__(self, frame: av.VideoFrame, pixel_aspect: float = 1.0) -> None:
        self._frame = frame
        self._pixel_aspect = pixel_aspect

    @property
    def size(self) -> tuple[int, int]:
        """Width and height, upright."""
        return self._turned((self._frame.width, self._frame.height))

    @property
    def pixel_aspect(self) -> float:
        """The width of a pixel over its height, upright. It is 1 unless the video is anamorphic."""
        return 1 / self._pixel_aspect if self._sideways else self._pixel_aspect

    def rgb(self, size: tuple[int, int] | None = None) -> np.ndarray:
        """uint8 `[height, width, 3]`: every pixel, or squashed to a width and height straight from YUV."""
        table = to_srgb(self._frame.color_primaries, self._frame.color_trc)
        pixels = self._convert(size or self.size, "rgb24")
        if profile := self._side_data.get("ICC_PROFILE"):
            image = Image.fromarray(pixels)
            image.info["icc_profile"] = profile
            return np.array(upright(image))
        return np.array(Image.fromarray(pixels).filter(table)) if table else pixels

    def bgr(self) -> np.ndarray:
        """Every pixel, in OpenCV's order."""
        if "ICC_PROFILE" in self._side_data or to_srgb(self._frame.color_primaries, self._frame.color_trc):
            return np.ascontiguousarray(self.rgb()[..., ::-1])
        return self._convert(self.size, "bgr24")

    def _convert(self, size: tuple[int, int], order: str) -> np.ndarray:
        frame, (width, height) = self._frame, self._turned(size)
        # Players take untagged video for BT.709 if it is HD, and for BT.601 if not.
        matrix = MATRICES.get(frame.colorspace, BT709 if min(self.size) >= 720 else BT601)
        full = frame.color_range == 2 or frame.format.name.startswith("yuvj")
        planar = frame.format.name in PLANAR and frame.planes[0].line_size > 0
        if planar and width == height and size != self.size:
            return self._squashed(width, from_yuv(matrix, full))
        tags = "color_primaries=unknown:color_trc=unknown:field_mode=prog"  # the scaler refuses some values
        if not (frame.format.is_rgb or frame.format.has_palette):
            tags += f":colorspace={matrix.name}:range={'full' if full else 'limited'}"
        # Averaging areas is the cheapest filter that does not alias, but is too soft near the stored size.
        method = "area" if frame.width * frame.height >= 4 * width * height else "bicubic"
        filters: Filters = (
            ("buffer", f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/1"),
            # One field is one moment, and needs none of the neighbouring frames, which may not be decoded.
            *([("field", "top")] if frame.interlaced_frame else []),
            ("setparams", tags),
            ("scale", f"{width}:{height}:flags={method}"),
            ("format", order),
            *self._turns,
            ("buffersink", None),
        )
        graph, lock = _graph(filters)
        with lock:
            graph.vpush(frame)
            converted = graph.vpull().to_ndarray()
        # A frame that needed no conversion is still the decoder's own, which later frames are built on.
        return converted.copy() if frame.format.name == order else np.ascontiguousarray(converted)

    def _squashed(self, side: int, to_rgb: np.ndarray) -> np.ndarray:
        """A model's input is resized as a photo is, plane by plane, which is also faster than FFmpeg's scaler."""
        planes = []
        for plane in self._frame.planes:
            rows = np.frombuffer(plane, np.uint8).reshape(plane.height, -1)  # type: ignore[call-overload]
            planes.append(squash(rows[:: 2 if self._frame.interlaced_frame else 1, : plane.width], side))
        if cv2 is None:
            pixels = np.array(Image.fromarray(np.dstack(planes)).convert("RGB", tuple(to_rgb.flat)))
        else:
            pixels = cv2.transform(cv2.merge(planes), to_rgb)
        for name, _ in self._turns:
            pixels = pixels.swapaxes(0, 1) if name == "transpose" else np.flip(pixels, int(name == "hflip"))
        return np.ascontiguousarray(pixels)

    @cached_property
    def _side_data(self) -> dict[str, bytes]:
        # Not `frame.side_data`, whose reference cycle would keep every frame until a garbage collection.
        try:
            found = SideDataContainer(self._frame)  # type: ignore[call-arg]
        except (
            ValueError
        ):  # PyAV 17 lists nothing if FFmpeg has attached a kind that it does not know, such as EXIF
            return {}
        wanted = ((name, found.get(name)) for name in ("DISPLAYMATRIX", "ICC_PROFILE"))
        return {name: bytes(data) for name, data in wanted if data is not None}

    @cached_property
    def _turns(self) -> Filters:
        """The filters that apply the display matrix, which maps (x, y) to (ax + cy, bx + dy)."""
        if matrix := self._side_data.get("DISPLAYMATRIX"):
            a, b, _, c, d = struct.unpack_from("5i", matrix)
        else:
            angle = math.radians(self._frame.rotation)
            a, b, c, d = math.cos(angle), -math.sin(angle), math.sin(angle), math.cos(angle)
        sideways = abs(b) > abs(a)
        across, down = (c, b) if sideways else (a, d)
        steps = (
            (sideways, "transpose", "cclock_flip"),
            (across < 0, "hflip", None),
            (down < 0, "vflip", None),
        )
        return tuple((name, arguments) for needed, name, arguments in steps if needed)

    @property
    def _sideways(self) -> bool:
        return any(name == "transpose" for name, _ in self._turns)

    def _turned(self, size: tuple[int, int]) -> tuple[int, int]:
        return (size[1], size[0]) if self._sideways else size


class ArrayPicture:
    """As `Picture`, for a frame that came as uint8 `[height, width, 3]` in OpenCV's order."""

    pixel_aspect = 1.0

    def __init__(self, bgr: np.ndarray) -> None:
        self._bgr = bgr
        self.size = (bgr.shape[1], bgr.shape[0])

    def rgb(self, size: tuple[int, int] | None = None) -> np.ndarray:
        pixels = self._bgr  # scaling treats the channels alike, so their order can wait
        if size and size[0] == size[1]:
            pixels = squash(pixels, size[0])
        elif size:
            pixels = np.asarray(Image.fromarray(pixels).resize(size, reducing_gap=2.0))
        return np.ascontiguousarray(pixels[..., ::-1])

    def bgr(self) -> np.ndarray:
        return self._bgr


def shown(picture: Picture | ArrayPicture, longest: int) -> Image.Image:
    """The picture in the shape that a player gives it, with no side above `longest` pixels."""
    width, height = picture.size[0] * picture.pixel_aspect, picture.size[1]
    scale = min(1.0, longest / max(width, height))
    return Image.fromarray(picture.rgb((max(1, round(width * scale)), max(1, round(height * scale)))))


@lru_cache(maxsize=32)
def _graph(filters: Filters) -> tuple[av.filter.Graph, threading.Lock]:
    graph = av.filter.Graph()
    graph.threads = 1
    graph.link_nodes(*(graph.add(name, arguments) for name, arguments in filters)).configure()
    return graph, threading.Lock()
