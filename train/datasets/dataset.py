"""What every annotation format is read into."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

from runtime.errors import EdgecapError
from train.datasets.example import Example
from train.datasets.holdout import hold_out, without_leaks

log = logging.getLogger("edgecap")

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Dataset:
    """Splits that the source does not have are empty."""

    format: str
    source: Path
    train: tuple[Example, ...] = ()
    val: tuple[Example, ...] = ()
    test: tuple[Example, ...] = ()
    # The files that hold its captions and splits.
    files: tuple[Path, ...] = field(default=(), compare=False, repr=False)
    seeded: bool = field(default=False, compare=False)  # the source gives no splits

    def split(self, name: str) -> tuple[Example, ...]:
        """The images of "train", "val", "test" or "all". A missing "val" is the one that training carves."""
        if name == "all":
            return tuple({example.id: example for example in self.train + self.val + self.test}.values())
        if name not in SPLITS:
            raise EdgecapError(f"split must be one of {', '.join(SPLITS)} or all, not {name!r}")
        if name == "val" and self.train:
            return self.for_training().val
        examples: tuple[Example, ...] = getattr(self, name)
        if not examples:
            present = ", ".join(split for split in SPLITS if getattr(self, split))
            raise EdgecapError(f"{self.source} has no {name} split; use {present} or all")
        if name == "val":
            log.warning(
                f"{self.source} has no train split: a model trained on it has seen most of these val images"
            )
        return examples

    @property
    def scoring_split(self) -> str:
        return "test" if self.test else "val" if self.val else "train"

    def for_training(self) -> "Dataset":
        """This data with both train and val, one carved from the other if need be. Test images stay out."""
        if self.train and self.val:
            return self
        origin, lacking = ("train", "val") if self.train else ("val", "train")
        train, val = hold_out(without_leaks(origin, getattr(self, origin), self.test), parts=1)
        if not val:
            raise EdgecapError(
                f"{self.source} has fewer than two different images outside its test split; "
                "training needs one to learn from and one to validate on"
            )
        log.info(
            f"{self.source} has no {lacking} split: a seeded split of its {origin} images "
            f"gives {len(train)} to train on and {len(val)} to validate on"
        )
        return replace(self, train=train, val=val)
