"""The splits that a data set gives: in its records, in lists of names, or by its folders."""

import logging
from collections.abc import Sequence
from pathlib import Path

from train.datasets.matching import Match
from train.datasets.names import split_of_file, without_image_suffix
from train.datasets.path_index import PathIndex, parts_of
from train.datasets.text import read_lines

log = logging.getLogger("edgecap")


def with_splits(matches: list[Match], split_lists: Sequence[Path]) -> list[Match]:
    """Give every match a split, or none of them."""
    if split_lists and not any(match.split for match in matches):
        matches = _listed(matches, split_lists)
    # Only if it holds for all: a folder `train` beside `bus` and `car` is not a split.
    if all(match.split or match.folder_split for match in matches if match.path):
        matches = [match._replace(split=match.split or match.folder_split) for match in matches]
    given = {match.split for match in matches if match.path} - {None}
    if not given:
        return [match._replace(split=None) if match.split else match for match in matches]
    if "train" not in given:
        return [match._replace(split=match.split or "train") for match in matches]
    if outside := [match.record.name for match in matches if not match.split]:
        log.warning(
            f"Captioned images left out because they are in no split: {len(outside)}, such as {outside[0]!r}"
        )
    return [match for match in matches if match.split]


def _listed(matches: list[Match], split_lists: Sequence[Path]) -> list[Match]:
    """The matches in the order of the split lists, followed by those that no list has."""
    names: PathIndex[int] = PathIndex()
    for index, match in enumerate(matches):
        names.add(parts_of(match.record.name), index)
    listed: dict[tuple[int, str | None], None] = {}
    uncaptioned = []
    for path in split_lists:
        split = split_of_file(path.name)
        for line in dict.fromkeys(read_lines(path)):
            spellings = (parts_of(line), parts_of(without_image_suffix(line)))
            found = (find(parts) for parts in spellings for find in (names.ending_with, names.at_end_of))
            indices = next(filter(None, found), [])
            listed.update(dict.fromkeys((index, split) for index in indices))
            if not indices:
                uncaptioned.append(line)
    if uncaptioned:
        log.warning(
            f"Names in split lists that have no captions: {len(uncaptioned)}, such as {uncaptioned[0]!r}"
        )
    taken = {index for index, _ in listed}
    rest = [match for index, match in enumerate(matches) if index not in taken]
    return [matches[index]._replace(split=split) for index, split in listed] + rest
