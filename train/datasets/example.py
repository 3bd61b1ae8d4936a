"""One image and its captions."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Subject:
    """What a photo mainly shows, and the words that name it."""

    name: str
    words: tuple[str, ...]
    has_person: bool
    person_words: tuple[str, ...]


@dataclass(frozen=True)
class Example:
    """`id` is the data set's own, else the file name. Captions are as written, and empty for a bare photo.

    `teacher` names the model that wrote the captions. It is None for people's.
    """

    id: int | str
    path: Path
    captions: tuple[str, ...]
    teacher: str | None = None
    subject: Subject | None = None
