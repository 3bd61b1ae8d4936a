"""One bound on the memory that all threads' decoders hold together."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image

from runtime.errors import ImageError
from runtime.images.sources import SMALL_FILE_BYTES

MAX_DECODING_BYTES = 2 << 30
# A decoder's peak, per pixel. Pillow holds a picture in 4 bytes each, and some libraries keep copies.
_BYTES_PER_PIXEL = {"TIFF": 8, "HEIF": 10, "AVIF": 12, "WEBP": 17, "JPEG2000": 20}
_USUAL_BYTES_PER_PIXEL, _BYTES_PER_ROW = 5, 8


def decoding_bytes(image: Image.Image, stored_pixels: int, file_bytes: int) -> int:
    """What decoding `image` will take. A JPEG stores more pixels than it has when it is decoded at a fraction."""
    per_pixel = _BYTES_PER_PIXEL.get(image.format or "", _USUAL_BYTES_PER_PIXEL)
    coefficients = 2 * len(image.getbands()) * stored_pixels if image.info.get("progressive") else 0
    return (
        (per_pixel * image.width + _BYTES_PER_ROW) * image.height
        + coefficients
        + min(file_bytes, SMALL_FILE_BYTES)
    )


class Budget:
    def __init__(self, total: int) -> None:
        self._total = self._free = total
        self._turn, self._freed = threading.Lock(), threading.Condition()

    @contextmanager
    def holding(self, size: int) -> Iterator[None]:
        """Wait for room. Later callers queue behind, so that small images cannot starve a large one."""
        if size > self._total:
            raise ImageError(
                f"decoding it would take {size / 2**30:.1f} GiB, above the limit of "
                f"{self._total / 2**30:g} GiB; scale it down, or save it as a baseline JPEG"
            )
        with self._turn, self._freed:
            self._freed.wait_for(lambda: self._free >= size)
            self._free -= size
        try:
            yield
        finally:
            with self._freed:
                self._free += size
                self._freed.notify()


BUDGET = Budget(MAX_DECODING_BYTES)
