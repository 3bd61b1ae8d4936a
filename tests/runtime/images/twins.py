"""A smooth picture, and how far another is from it once both are prepared."""

import io

import numpy as np
from PIL import Image

from runtime.images import prepare

SIZE = 32
ROWS, COLUMNS = np.mgrid[:96, :128]
PIXELS = np.stack([2 * COLUMNS, 2 * ROWS + 30, 220 - ROWS - COLUMNS // 2], axis=2).astype(np.uint8)
PHOTO = Image.fromarray(PIXELS)
GREY = PHOTO.convert("L")


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def distance(source, twin=PHOTO):
    pixels = prepare(source, SIZE)
    assert (pixels.shape, pixels.dtype) == ((SIZE, SIZE, 3), np.uint8)
    return np.abs(pixels.astype(int) - prepare(twin, SIZE)).mean()
