"""What every teacher offers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"


class Teacher(Protocol):
    name: str  # written into each record
    batch_size: int  # photos per call; a kill loses the work of the calls in progress

    def captions(self, photos: Sequence[Path]) -> list[list[str]]:
        """The captions of each photo, in order. An answer that was cut off is left out.

        A photo that cannot be read raises `ImageError`; the others are then asked for again.
        """
        ...
