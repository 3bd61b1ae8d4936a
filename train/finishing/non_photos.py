"""Pictures with nothing that a caption could be right about, on which a language model is as fluent as ever."""

import string
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont

from runtime.images import prepare


def non_photos(photos: Sequence[Path], size: int) -> Iterator[np.ndarray]:
    """For each of `photos`, a batch: blank, noisy and out-of-focus pictures, a page, a screen and a drawing."""
    random = np.random.default_rng(0)
    for path in photos:
        photo = Image.fromarray(prepare(path, size))
        left, top = random.integers(0, size * 7 // 8, 2).tolist()
        flat = np.full((size, size, 3), random.uniform(-30, 285)) + random.normal(
            0, random.choice([0, 40]), 3
        )
        pictures = [
            flat,
            flat + random.normal(0, random.uniform(2, 30), flat.shape),
            random.normal(128, random.uniform(30, 120), (size, size, random.choice([1, 3]))) + 0 * flat,
            photo.filter(ImageFilter.GaussianBlur(size * random.uniform(0.04, 0.1))),
            photo.crop((left, top, left + size // 8, top + size // 8)).resize((size, size)),
            *(prepare(draw(random), size) for draw in (_page, _screen, _drawing)),
        ]
        yield np.stack([np.asarray(picture).clip(0, 255).astype(np.uint8) for picture in pictures])


def _colour(random: np.random.Generator, level: float | None = None) -> tuple[int, ...]:
    values = random.uniform(0, 255, 3) if level is None else level + random.normal(0, 10, 3)
    return tuple(values.clip(0, 255).astype(int).tolist())


def _write(
    pen: ImageDraw.ImageDraw, box: Sequence[int], ink: tuple[int, ...], random: np.random.Generator
) -> None:
    height, letters = int(random.integers(10, 26)), list(string.ascii_lowercase + "012     ")
    font = ImageFont.load_default(height)
    for top in range(box[1], box[3] - height, height * 3 // 2):
        count = int(random.uniform(0.3, 1) * 2 * (box[2] - box[0]) / height)
        pen.text((box[0], top), "".join(random.choice(letters, count)), ink, font)


def _page(random: np.random.Generator) -> Image.Image:
    page, margin = Image.new("RGB", (600, 800), _colour(random, 250)), int(random.integers(20, 90))
    _write(
        ImageDraw.Draw(page),
        (margin, margin, 600 - margin, int(random.integers(300, 780))),
        (20,) * 3,
        random,
    )
    return page


def _screen(random: np.random.Generator) -> Image.Image:
    ground = random.choice([30, 240])
    screen = Image.new("RGB", (960, 600), _colour(random, ground))
    pen = ImageDraw.Draw(screen)
    for _ in range(random.integers(3, 9)):
        left, top = random.integers(0, (700, 450)).tolist()
        box = (left, top, left + int(random.integers(120, 700)), top + int(random.integers(30, 300)))
        pen.rectangle(box, _colour(random, ground if random.random() < 0.7 else None), _colour(random, 128))
        _write(pen, (left + 8, top + 8, *box[2:]), _colour(random, 255 - ground), random)
    return screen


def _drawing(random: np.random.Generator) -> Image.Image:
    drawing = Image.new("RGB", (500, 500), _colour(random, 250 if random.random() < 0.7 else None))
    pen = ImageDraw.Draw(drawing)
    for _ in range(random.integers(3, 12)):
        corners, width = (
            np.sort(random.integers(20, 480, (2, 2)), 0).ravel().tolist(),
            int(random.integers(2, 7)),
        )
        if random.random() < 0.5:
            shape = pen.ellipse if random.random() < 0.5 else pen.rectangle
            shape(corners, _colour(random) if random.random() < 0.5 else None, (0, 0, 0), width)
        else:
            walk = corners[:2] + random.normal(0, 40, (8, 2)).cumsum(0)
            pen.line(walk.ravel().tolist(), _colour(random), width, "curve")
    return drawing
