"""From a path to a `Dataset`: find the captions, find their images, and settle the splits."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from runtime.errors import EdgecapError
from runtime.images import has_image_suffix
from train.datasets.annotations import Record
from train.datasets.dataset import SPLITS, Dataset
from train.datasets.discover import Contents, discover
from train.datasets.example import Example
from train.datasets.holdout import hold_out, without_leaks
from train.datasets.lines import read_sidecars
from train.datasets.matching import Match, MatchedFile, Matcher
from train.datasets.photos import is_readable, walk
from train.datasets.precedence import ACCEPTING, by_precedence, without_drafts
from train.datasets.splits import with_splits

log = logging.getLogger("edgecap")

# VizWiz's JSON flags this stock answer; its copies in other layouts do not.
PRECANNED = "quality issues are too severe to recognize visual content"

Usable = tuple[Match, Path, Sequence[str]]  # with the image's file and its captions


class NoCaptions(EdgecapError):
    """A folder holds photos, and nothing that looks like their captions. `load_photos` reads it."""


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
    files = _captioned_files(source, images, contents)
    matches = with_splits([match for _, found in files for match in found], contents.split_lists)
    splits = examples_by_split(usable_matches(source, matches))
    if None in splits:
        train, val, test = hold_out(splits[None], parts=2)
        log.info(
            f"{source} gives no splits; seeded: {len(train)} train, {len(val)} val, {len(test)} test images"
        )
    else:
        train, val, test = (splits.get(name, ()) for name in SPLITS)
        train, val = without_leaks("train", train, val + test), without_leaks("val", val, test)
    format = "+".join(dict.fromkeys(annotations.format for annotations, _ in files))
    read = (*(one.path for one in contents.annotations), *contents.split_lists, *contents.sidecars)
    dataset = Dataset(format, source, train, val, test, read, seeded=None in splits)
    if limit is None or not (dataset.train or dataset.val):
        return dataset
    # Carving comes first, so that the validation images do not depend on the limit.
    dataset = dataset.for_training()
    return replace(dataset, train=dataset.train[:limit])


def load_photos(path: Path | str) -> Dataset:
    """Every photo below a folder, as a train split with no captions."""
    source = Path(path).resolve()
    if not source.is_dir():
        raise EdgecapError(f"{path} is not a folder; pass a folder of photos")
    usable, unreadable = [], []
    for parts in walk(source):
        file, record = source.joinpath(*parts), Record("/".join(parts), (), str(source))
        if not is_readable(file):
            unreadable.append(record)
        elif has_image_suffix(file.name):
            usable.append((Match(record, file, None, None), file, ()))
    _report("Files and folders skipped because they cannot be read", unreadable)
    if not usable:
        raise EdgecapError(f"no photos in {source}; pass a folder of photos")
    return Dataset("photos", source, examples_by_split(usable)[None])


def _report(what: str, records: Sequence[Record]) -> None:
    if records:
        log.warning(f"{what}: {len(records)}, such as {_example(records)}")


def _example(records: Sequence[Record]) -> str:
    return f"{records[0].name!r:.200} ({records[0].where})"


def _captioned_files(source: Path, images: Path | None, contents: Contents) -> list[MatchedFile]:
    matcher = Matcher(source, images)
    read = [*contents.annotations, *([read_sidecars(source, contents.sidecars)] if contents.sidecars else [])]
    files = [(annotations, matcher.match(annotations)) for annotations in read]
    changed = list(dict.fromkeys(matcher.changed))
    _report("Labels skipped because their photo has changed since it was labelled", changed)
    found, drafts = without_drafts([file for file in files if file[1]])
    if drafts and not any(match.path and match.record.captions for _, matches in found for match in matches):
        raise EdgecapError(f"all {drafts} captions in {source} are edgecap's own drafts; {ACCEPTING}")
    if not found:
        raise _nothing_found(source, contents, files)
    if drafts:
        log.warning(f"Uncorrected drafts left out: {drafts}; {ACCEPTING}")
    if contents.unread:
        log.warning(f"Files not read: {len(contents.unread)}, such as this: {contents.unread[0]}")
    if idle := [str(annotations.path) for annotations, matches in files if not matches]:
        log.warning(
            f"Annotation files skipped because none of their images was found: {len(idle)}, such as {idle[0]!r}"
        )
    return by_precedence(found)


def _nothing_found(source: Path, contents: Contents, files: Sequence[MatchedFile]) -> EdgecapError:
    for annotations, _ in files:
        if records := annotations.records:
            return EdgecapError(
                f"none of the {len(records)} images in {annotations.path} was found, such as "
                f"{records[0].name!r:.200}; pass the folder that holds them as --images"
            )
    if contents.misread:
        return EdgecapError(f"no captions in {source}; {contents.misread}")
    kind = NoCaptions if contents.has_photos else EdgecapError
    return kind(
        f"no captions in {source}; add a CSV with image and caption columns or a .txt file beside each image, "
        "or have a model write them with `edgecap label`"
    )


def usable_matches(source: Path, matches: Sequence[Match]) -> list[Usable]:
    usable: list[Usable] = []
    missing, blank, unreadable = [], [], []
    for match in matches:
        captions: Sequence[str] = match.record.captions
        if not match.record.teacher:
            captions = [text for text in captions if text.lower().rstrip(". ") != PRECANNED]
        if not captions:
            blank.append(match.record)
        elif match.path is None:
            missing.append(match.record)
        elif not os.access(match.path, os.R_OK):
            unreadable.append(match.record)
        else:
            usable.append((match, match.path, captions))
    if len(missing) > len(usable):
        raise EdgecapError(
            f"{len(missing)} of the {len(missing) + len(usable)} images in {source} are missing, such as "
            f"{_example(missing)}; pass the folder that holds them as --images"
        )
    _report("Images skipped because their file cannot be read", unreadable)
    if not usable:
        raise EdgecapError(f"no image in {source} has a caption; add captions, or the column that holds them")
    _report("Images skipped because their file is missing", missing)
    _report("Images skipped because they have no usable caption", blank)
    return usable


def examples_by_split(usable: Iterable[Usable]) -> dict[str | None, tuple[Example, ...]]:
    """One example for each image of each split. A file name that repeats keeps its folders in the id."""
    real_folder = cache(os.path.realpath)
    captions: dict[tuple[str | None, str], list[str]] = defaultdict(list)
    teachers: dict[str, set[str]] = defaultdict(set)
    ids: dict[str, int | str] = {}
    for match, photo, texts in usable:
        folder, name = os.path.split(photo)
        path = os.path.join(real_folder(folder) if ".." in folder else folder, name)
        captions[match.split, path].extend(texts)
        ids.setdefault(path, name if match.record.id is None else match.record.id)
        if match.record.teacher:
            teachers[path].add(match.record.teacher)
    counts = Counter(ids.values())
    if clashing := [path for path, id in ids.items() if counts[id] > 1]:
        common = os.path.commonpath(clashing)
        ids.update({path: Path(path).relative_to(common).as_posix() for path in clashing})
    splits = defaultdict(list)
    for (split, path), texts in captions.items():
        folder, name = os.path.split(path)
        real = os.path.realpath(path) if os.path.islink(path) else os.path.join(real_folder(folder), name)
        teacher = "+".join(sorted(teachers.get(path, ()))) or None
        splits[split].append(Example(ids[path], Path(real), tuple(texts), teacher))
    return {split: tuple(examples) for split, examples in splits.items()}
