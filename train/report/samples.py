"""The images that a report shows: random ones, and the worst."""

import io
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from runtime.errors import ImageError
from runtime.images import upright
from runtime.overlay import attention_sheet
from train.datasets import Example
from train.evaluation import Row

if TYPE_CHECKING:
    from train.models.model import Model

log = logging.getLogger("edgecap")
SAMPLES = 10
WORST = 12
SHEETS = 3
PHOTO = 400  # pixels along the longer side


@dataclass(frozen=True)
class Sample:
    example: Example
    caption: str
    cider: float | None  # None without references
    confidence: float | None
    photo: bytes | None  # a JPEG; None if the file cannot be read


@dataclass(frozen=True)
class Sheet:
    caption: str
    picture: bytes  # a JPEG
    sentinel: bool


def draw_samples(examples: Sequence[Example], row: Row) -> list[Sample]:
    """The seed is fixed, so reports on the same split show the same images."""
    chosen = np.random.default_rng(0).permutation(len(examples))[:SAMPLES]
    return [_sample(examples, row, index) for index in chosen]


def worst_cases(examples: Sequence[Example], row: Row, wrong: Sequence[int]) -> list[Sample]:
    """Of the wrong captions, given by index, those that the model is surest of."""
    ranked = sorted(wrong, key=lambda index: -row.confidence[index]) if row.confidence else wrong
    return [_sample(examples, row, index) for index in ranked[:WORST]]


def _sample(examples: Sequence[Example], row: Row, index: int) -> Sample:
    cider = row.scores.image_cider[index] if row.scores else None
    confidence = row.confidence[index] if row.confidence else None
    return Sample(examples[index], row.captions[index], cider, confidence, _photo(examples[index]))


def attention_sheets(model: "Model", samples: Sequence[Sample], row: Row) -> list[Sheet]:
    """For the first few samples, searched as `row` was. Empty for a model without attention."""
    from train.models.reference import ReferenceCaptioner

    reference, sheets = ReferenceCaptioner(model, row.beam or 1, row.direction or "combined"), []
    for sample in samples[:SHEETS]:
        caption = reference.caption(sample.example.path, attention=True)
        if caption.attention is None:
            break
        sheet = attention_sheet(upright(sample.example.path, PHOTO), caption)
        sheets.append(Sheet(caption.text, _jpeg(sheet), caption.grounding is not None))
    return sheets


def _photo(example: Example) -> bytes | None:
    try:
        photo = upright(example.path, PHOTO)
    except ImageError as error:
        log.warning("The report has no picture of %s: %s", example.path, error)
        return None
    photo.thumbnail((PHOTO, PHOTO))
    return _jpeg(photo)


def _jpeg(image: Image.Image) -> bytes:
    """Pixels alone: a report is passed around, and a photo's tags and comment should not go with it."""
    file = io.BytesIO()
    Image.fromarray(np.asarray(image)).save(file, "JPEG", quality=85)
    return file.getvalue()
