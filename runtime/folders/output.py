"""What a job asks of each place that results go to."""

from collections.abc import Iterator
from typing import Protocol

from runtime.errors import EdgecapError
from runtime.folders.formats import one_line
from runtime.folders.walk import Photo
from runtime.result import Result

FOLDERS_REMEMBERED = 256  # by outputs that keep a ledger; results lag only a few batches behind the search


class Output(Protocol):
    def wants(self, photo: Photo) -> bool:
        """Whether the photo has to be captioned for this output's sake."""

    def write(self, photo: Photo, result: Result) -> None:
        """Called for every photo that any output wanted. `PhotoError` fails this photo alone."""

    def notes(self) -> Iterator[str]:
        """What to tell the user at the end."""
        return iter(())


class PhotoError(EdgecapError):
    """One photo's file could not be written."""


def another_models(sidecar: object) -> EdgecapError:
    return EdgecapError(
        f"{one_line(str(sidecar))} was written with another model, precision, beam or direction; use the same "
        "ones, or pass --overwrite to replace the captions that nobody has edited"
    )
