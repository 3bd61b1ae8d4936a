"""From a path to a `Dataset`: find the captions, find their images, and settle the splits."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from runtime.errors import EdgecapError
from train.datasets.annotations import read_lines
from train.datasets.dataset import Dataset
from train.datasets.discover import Contents, discover
from train.datasets.example import Example
from train.datasets.holdout import hold_out
from train.datasets.lines import read_sidecars
from train.datasets.matching import Match, MatchedFile, Matcher, refuse_rivals, without_copies
from train.datasets.names import fold, split_of_file, without_image_suffix

log = logging.getLogger("edgecap")

# VizWiz's JSON flags this stock answer; its copies in other layouts do not.
PRECANNED = "quality issues are too severe to recognize visual content"


def load_dataset(path: Path | str, images: Path | None = None, limit: int | None = None) -> Dataset:
    """Read a folder or an annotation file. `images` holds the photos; `limit` caps the training images."""
    given = Path(path)
    # A linked annotation file belongs with the images beside the link.
    source = given.resolve() if given.is_dir() else given.parent.resolve() / given.name
    if not source.exists():
        raise EdgecapError(f"{path} does not exist; pass a data set's folder or its annotation file")
    if images is not None and not Path(images).is_dir():
        raise EdgecapError(f"{images} is not a folder; pass the folder that holds the photos as --images")
    if limit is not None and limit < 1:
        raise EdgecapError(f"limit must be 1 or more, not {limit}")
    images = None if images is None else Path(images).resolve()

    contents = discover(source, images)
    files = _files_with_images(source, images, contents)
    matches = _with_splits([match for _, found in files for match in found], contents.split_lists)
    splits = _examples(_usable(source, matches))
    format = "+".join(dict.fromkeys(annotations.format for annotations, _ in files))
    if None in splits:
        train, val, test = hold_out(splits[None], parts=2)
        log.info(
            f"{source} gives no splits; seeded: {len(train)} train, {len(val)} val, {len(test)} test images"
        )
    else:
        train, val, test = (splits.get(name, ()) for name in ("train", "val", "test"))
    read = (
        *(annotations.path for annotations in contents.annotations),
        *contents.split_lists,
        *contents.sidecars,
    )
    dataset = Dataset(format, source, _without(train, val + test), val, test, read)
    if limit is None or not (dataset.train or dataset.val):
        return dataset
    # Carving comes first, so that the validation images do not depend on the limit.
    dataset = dataset.for_training()
    return replace(dataset, train=dataset.train[:limit])


def _report(what: str, names: Sequence[str]) -> None:
    if names:
        log.warning(f"{what}: {len(names)}, such as {names[0]!r}")


def _files_with_images(source: Path, images: Path | None, contents: Contents) -> list[MatchedFile]:
    matcher = Matcher(source, images)
    files = [(annotations, matcher.match(annotations)) for annotations in contents.annotations]
    if any(matches for _, matches in files):
        _report("Sidecars ignored in favour of an annotation file", [path.name for path in contents.sidecars])
    elif contents.sidecars:
        sidecars = read_sidecars(source, contents.sidecars)
        files.append((sidecars, matcher.match(sidecars)))
    found = without_copies([(annotations, matches) for annotations, matches in files if matches])
    if not found:
        for annotations, _ in files:
            if annotations.records:
                raise EdgecapError(
                    f"none of the {len(annotations.records)} images in {annotations.path} was found, such as "
                    f"{annotations.records[0].name!r}; pass the folder that holds them as --images"
                )
        advice = "add a CSV with image and caption columns, or a .txt file beside each image"
        raise EdgecapError(f"no captions in {source}; {contents.unread[0] if contents.unread else advice}")
    if contents.unread:
        log.warning(f"Files not read: {len(contents.unread)}, such as this: {contents.unread[0]}")
    idle = [str(annotations.path) for annotations, matches in files if not matches]
    _report("Annotation files skipped because none of their images was found", idle)
    refuse_rivals(found)
    return found


def _with_splits(matches: list[Match], split_lists: Sequence[Path]) -> list[Match]:
    """Give every match a split, or none of them."""
    if not any(match.split for match in matches):
        matches = _listed(matches, split_lists)
    # Only if it holds for all: a folder `train` beside `bus` and `car` is not a split.
    if all(match.split or match.folder_split for match in matches if match.path):
        matches = [replace(match, split=match.split or match.folder_split) for match in matches]
    given = {match.split for match in matches if match.path} - {None}
    if not given:
        return [replace(match, split=None) for match in matches]
    if "train" not in given:
        return [replace(match, split=match.split or "train") for match in matches]
    outside = [match.record.name for match in matches if not match.split]
    _report("Captioned images left out because they are in no split", outside)
    return [match for match in matches if match.split]


def _listed(matches: list[Match], split_lists: Sequence[Path]) -> list[Match]:
    """The matches in the order of the split lists, followed by those that no list has."""

    def key(name: str) -> str:
        return fold(without_image_suffix(name.replace("\\", "/").removeprefix("./")))

    by_name = defaultdict(list)
    for index, match in enumerate(matches):
        name = key(match.record.name)
        for spelling in {name, name.rpartition("/")[2]}:
            by_name[spelling].append(index)
    listed: dict[tuple[int, str | None], None] = {}
    uncaptioned = []
    for path in split_lists:
        split = split_of_file(path.name)
        for line in read_lines(path):
            indices = by_name.get(key(line)) or by_name.get(key(line).rpartition("/")[2], [])
            listed.update(dict.fromkeys((index, split) for index in indices))
            if not indices:
                uncaptioned.append(line)
    _report("Names in split lists that have no captions", uncaptioned)
    taken = {index for index, _ in listed}
    rest = [match for index, match in enumerate(matches) if index not in taken]
    return [replace(matches[index], split=split) for index, split in listed] + rest


def _usable(source: Path, matches: Sequence[Match]) -> list[tuple[Match, Path, list[str]]]:
    usable, missing, blank = [], [], []
    for match in matches:
        captions = [text for text in match.record.captions if text.lower().rstrip(". ") != PRECANNED]
        if not captions:
            blank.append(match.record.name)
        elif match.path is None:
            missing.append(match.record.name)
        else:
            usable.append((match, match.path, captions))
    if len(missing) > len(usable):
        raise EdgecapError(
            f"{len(missing)} of the {len(missing) + len(usable)} images in {source} are missing, such as "
            f"{missing[0]!r}; pass the folder that holds them as --images"
        )
    if not usable:
        raise EdgecapError(f"no image in {source} has a caption; add captions, or the column that holds them")
    _report("Images skipped because their file is missing", missing)
    _report("Images skipped because they have no usable caption", blank)
    return usable


def _examples(usable: Sequence[tuple[Match, Path, list[str]]]) -> dict[str | None, tuple[Example, ...]]:
    """One example for each image of each split. A file name that repeats keeps its folders in the id."""
    captions: dict[tuple[str | None, Path], list[str]] = defaultdict(list)
    ids: dict[Path, int | str] = {}
    for match, path, texts in usable:
        path = Path(os.path.normpath(path)) if ".." in path.parts else path
        captions[match.split, path].extend(texts)
        ids.setdefault(path, path.name if match.record.id is None else match.record.id)
    counts = Counter(ids.values())
    if clashing := [path for path, id in ids.items() if counts[id] > 1]:
        common = os.path.commonpath(clashing)
        ids.update({path: path.relative_to(common).as_posix() for path in clashing})
    splits = defaultdict(list)
    for (split, path), texts in captions.items():
        splits[split].append(Example(ids[path], path.resolve(), tuple(texts)))
    return {split: tuple(examples) for split, examples in splits.items()}


def _without(train: Sequence[Example], held_out: Sequence[Example]) -> tuple[Example, ...]:
    paths = {example.path for example in held_out}
    leaks = [example.path.name for example in train if example.path in paths]
    _report("Images taken out of train because val or test has them too", leaks)
    return tuple(example for example in train if example.path not in paths)
