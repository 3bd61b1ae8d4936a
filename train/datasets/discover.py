"""Telling which files hold captions, and in which format."""

import re
from dataclasses import dataclass
from pathlib import Path

from runtime.errors import EdgecapError
from runtime.images import has_image_suffix
from train.datasets.annotations import Annotations, NotAnnotationsError
from train.datasets.documents import read_json, read_json_lines
from train.datasets.lines import read_descriptions, read_tokens
from train.datasets.names import fold, split_of_file, without_image_suffix
from train.datasets.photos import is_readable, walk
from train.datasets.tables import no_header, read_table
from train.datasets.text import kind_of, read_lines, read_text

UNREAD_TABLES = (".xlsx", ".xls", ".ods", ".parquet")
TABLES = (".csv", ".tsv", *UNREAD_TABLES)
ANNOTATION_SUFFIXES = (*TABLES, ".json", ".jsonl", ".ndjson", ".txt", ".token")
ANNOTATION_NAME = re.compile(r"caption|annotation|description|metadata|token", re.IGNORECASE)
# What the published data sets keep beside their captions. Some of it is hundreds of megabytes.
OTHER_NAME = re.compile(
    r"(readme|licen[cs]e|credits|expertannotations|crowdflowerannotations|flickr8k\.lemma)\b"
    r"|subjects\.csv|words\.json"
    r"|(instances|person_keypoints|stuff|panoptic|image_info)_(train|val|test|unlabeled)",
    re.IGNORECASE,
)
BOX = re.compile(r"\s*\d+(?:[ \t]+-?\d[\d.e+-]*){4,}\s*")  # YOLO's: a class, then a box or an outline


@dataclass(frozen=True)
class Contents:
    annotations: tuple[Annotations, ...]
    split_lists: tuple[Path, ...]
    sidecars: tuple[Path, ...] = ()
    unread: tuple[str, ...] = ()  # why each other file that might have held captions was passed over
    misread: str | None = None  # the first of those reasons for a file that was surely meant to
    has_photos: bool = False


def read_annotations(path: Path) -> Annotations:
    suffix = kind_of(path.name)
    if suffix in UNREAD_TABLES:
        raise NotAnnotationsError(f"{path} is a {suffix} file, which is not read; save it as CSV in UTF-8")
    if has_image_suffix(path.name):
        raise NotAnnotationsError(f"{path} is an image; pass its folder or its annotation file")
    text = read_text(path)
    if not text.strip():
        raise NotAnnotationsError(f"{path} is empty; pass a file that holds captions")
    if suffix == ".json":
        return read_json(path, text)
    if suffix in (".jsonl", ".ndjson"):
        return read_json_lines(path, text)
    if annotations := read_tokens(path, text) or read_table(path, text):
        return annotations
    if suffix in TABLES:
        raise no_header(path)
    return read_descriptions(path, text)


def discover(source: Path, images: Path | None) -> Contents:
    if not source.is_dir():
        beside = sorted(path for path in source.parent.glob("*.txt") if path != source)
        return Contents((read_annotations(source),), tuple(filter(_is_split_list, beside)))
    files = [*walk(source), *((path.name,) for path in source.iterdir() if path.is_fifo())]
    # With the images elsewhere, a sidecar need not be in its image's folder.
    photos = {
        (() if images else parts[:-1], fold(name))
        for parts in (walk(images) if images else files)
        if has_image_suffix(parts[-1])
        for name in (parts[-1], without_image_suffix(parts[-1]))
    }
    annotations, split_lists, sidecars, orphans, unread, misread = [], [], [], [], [], None
    for parts in files:
        if has_image_suffix(parts[-1]):
            continue
        path, kind = source.joinpath(*parts), kind_of(parts[-1])
        is_text = path.suffix.lower() == ".txt"
        if not is_readable(path):
            unread.append(f"{path} is a pipe, a broken link or closed to you; mend it, or move it away")
            misread = misread or (unread[-1] if kind in ANNOTATION_SUFFIXES else None)
        elif kind not in ANNOTATION_SUFFIXES:
            continue
        elif is_text and (() if images else parts[:-1], fold(path.stem)) in photos:
            sidecars.append(path)
        elif _is_split_list(path):
            split_lists.append(path)
        elif not OTHER_NAME.match(path.name):
            expected = bool(ANNOTATION_NAME.search(path.name) or split_of_file(path.name))
            try:
                found = read_annotations(path)
            except EdgecapError as error:
                if expected and not isinstance(error, NotAnnotationsError):
                    raise
                unread.append(str(error))
                if expected or kind in (*TABLES, ".jsonl"):
                    misread = misread or str(error)
                continue
            # Any prose reads as descriptions, so that format is believed only under a telling name.
            if found.format != "descriptions" or expected:
                annotations.append(found)
            else:
                orphans.append(path)
    if boxes := dict.fromkeys(filter(_holds_boxes, sidecars)):
        unread += (f"{path} holds a detector's boxes, not captions" for path in boxes)
        # A photo with no object has an empty file, and `classes.txt` is an orphan.
        sidecars, orphans = [path for path in sidecars if path not in boxes and path.stat().st_size], []
    texts = (*sidecars, *orphans) if sidecars else ()
    return Contents(tuple(annotations), tuple(split_lists), texts, tuple(unread), misread, bool(photos))


def _holds_boxes(sidecar: Path) -> bool:
    with sidecar.open(encoding="utf-8-sig", errors="replace") as file:
        return bool(BOX.fullmatch(file.readline(200).rstrip("-")))


def _is_split_list(path: Path) -> bool:
    """A text file named after a split, with one image name a line."""
    if path.suffix.lower() != ".txt" or path.name.startswith(".") or not split_of_file(path.name):
        return False
    if not path.is_file():
        return False
    try:
        lines = read_lines(path)
    except EdgecapError:
        return " " not in path.name  # `train.txt` is refused when it is read; `training notes.txt` is no list
    return all(has_image_suffix(line) or not re.search(r"[\s,;|]", line) for line in lines)
