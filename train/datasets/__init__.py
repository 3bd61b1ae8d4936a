"""Captioned images from any supported annotation layout. `docs/data.md` is the manual."""

from train.datasets.dataset import SPLITS, Dataset
from train.datasets.example import Example
from train.datasets.identity import identities
from train.datasets.load import NoCaptions, load_dataset, load_photos

__all__ = ["SPLITS", "Dataset", "Example", "NoCaptions", "identities", "load_dataset", "load_photos"]
