"""Do captions name what is in the photo, and leave out people who are not?"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from train.datasets import Example
from train.metrics import tokenize


@dataclass(frozen=True)
class SubjectScores:
    """Shares from 0 to 1. One whose photos do not exist, or that needs `unsure` marks, is None."""

    photos: int  # those with a subject
    subject_named: float
    person_invented: float | None  # of the photos without a person
    sure: float | None  # not marked unsure
    sure_subject_named: float | None  # of those
    missed: tuple[int, ...]  # the indices of the captions that do not name their subject
    invented: tuple[int, ...]  # and of those that invent a person

    def as_dict(self) -> dict[str, float | None]:
        names = ("subject_named", "person_invented", "sure", "sure_subject_named")
        return {name: getattr(self, name) for name in names}


def score_subjects(
    examples: Sequence[Example], captions: Sequence[str], unsure: Sequence[bool] | None = None
) -> SubjectScores | None:
    """Score one caption for each example, from any model or engine. None if no example has a subject."""
    named: dict[int, bool] = {}
    invented: dict[int, bool] = {}
    for index, (example, caption) in enumerate(zip(examples, captions, strict=True)):
        if subject := example.subject:
            named[index] = mentions(caption, subject.words)
            if not subject.has_person:
                invented[index] = mentions(caption, subject.person_words)
    if not named:
        return None
    sure = None if unsure is None else [found for index, found in named.items() if not unsure[index]]
    return SubjectScores(
        photos=len(named),
        subject_named=fmean(named.values()),
        person_invented=fmean(invented.values()) if invented else None,
        sure=None if sure is None else len(sure) / len(named),
        sure_subject_named=fmean(sure) if sure else None,
        missed=tuple(index for index, found in named.items() if not found),
        invented=tuple(index for index, found in invented.items() if found),
    )


def mentions(caption: str, names: Iterable[str]) -> bool:
    """Whether one of the names is there as whole words, with or without a final s."""
    text = f" {' '.join(tokenize(caption))} "
    spelt = (" ".join(tokenize(name)) for name in names)
    return any(f" {name} " in text or f" {name}s " in text for name in spelt if name)
