"""Putting photos to a teacher, so that one bad photo fails alone."""

from collections.abc import Generator, Sequence
from functools import partial
from multiprocessing.pool import ThreadPool
from pathlib import Path

from runtime.errors import ImageError
from runtime.images import upright
from train.labelling.teacher import Teacher

Answers = dict[str, list[str] | ImageError]  # by location


def ask(teacher: Teacher, locations: Sequence[str], concurrency: int = 1) -> Generator[Answers, None, None]:
    """Each batch's answers, as soon as they come."""
    size = teacher.batch_size
    batches = (locations[start : start + size] for start in range(0, len(locations), size))
    if concurrency == 1:
        yield from map(partial(_batch, teacher), batches)
        return
    # Not an executor: at Ctrl-C, Python would wait for its threads to finish their retries.
    with ThreadPool(concurrency) as pool:
        yield from pool.imap_unordered(partial(_batch, teacher), batches)


def _batch(teacher: Teacher, locations: Sequence[str]) -> Answers:
    try:
        return dict(zip(locations, teacher.captions([Path(each) for each in locations]), strict=True))
    except ImageError as error:
        if len(locations) == 1:
            return {locations[0]: error}
    answers: Answers = {}
    for location in locations:
        try:
            upright(location, 64)
        except ImageError as error:
            answers[location] = error
    rest = [location for location in locations if location not in answers]
    for part in filter(None, [rest] if answers else [[location] for location in rest]):
        answers |= _batch(teacher, part)
    return answers
