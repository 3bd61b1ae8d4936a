"""Captioned images from any supported annotation layout. `docs/data.md` is the manual."""

from train.datasets.dataset import SPLITS, Dataset
from train.datasets.example import Example, Subject
from train.datasets.identity import identities
from train.datasets.load import NoCaptions, load_dataset, load_photos
from train.datasets.subjects import load_for_scoring

__all__ = [
    "SPLITS",
    "Dataset",
    "Example",
    "NoCaptions",
    "Subject",
    "identities",
    "load_dataset",
    "load_for_scoring",
    "load_photos",
]
