"""Pairing each annotation file's records with image files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from train.datasets.annotations import Annotations, Record
from train.datasets.identity import digests
from train.datasets.names import split_of_file, split_of_folders, words
from train.datasets.photos import PhotoFolder

# Folders with these names stand beside the images' folder, not above it.
ANNOTATION_FOLDERS = {"annotation", "annotations", "captions", "labels", "text"}


class Match(NamedTuple):
    record: Record
    path: Path | None  # None if the image is missing
    split: str | None  # as the record or the annotation file's name gives it
    folder_split: str | None  # as the folder of the annotations or of the image suggests it


MatchedFile = tuple[Annotations, list[Match]]


class Matcher:
    def __init__(self, source: Path, images: Path | None) -> None:
        self._root = source if source.is_dir() else source.parent
        self._images = images
        self._folders: dict[Path, PhotoFolder] = {}
        self.changed: list[Record] = []  # labels of a photo that is no longer the one at their path

    def match(self, annotations: Annotations) -> list[Match]:
        """Look in the nearest folder that has any of the images. Empty if none has."""
        is_folder = annotations.path.is_dir()
        below = (annotations.path if is_folder else annotations.path.parent).relative_to(self._root)
        named = None if is_folder else split_of_file(annotations.path.name)
        placed = split_of_folders(below.parts)
        for folder in self._places(below):
            records = annotations.records
            paths = [
                folder.at(one.name) if one.sha256 else folder.find(one.name, named or placed)
                for one in records
            ]
            found = self._as_labelled(records, paths, folder)
            if any(path for _, path in found):
                return [
                    Match(record, path, record.split or named, placed or _split_of_image(path, folder.root))
                    for record, path in found
                ]
        return []

    def _places(self, below: Path) -> Iterator[PhotoFolder]:
        base = self._images or self._root
        roots = [base / below, base]
        if not self._images and ANNOTATION_FOLDERS.intersection(words(base.name)[-1:]):
            roots.append(base.parent)
        for root in dict.fromkeys(roots):
            yield self._folders.setdefault(root, PhotoFolder(root, absolute=not self._images))
        if not self._images:  # `edgecap caption` writes paths as they were typed
            yield PhotoFolder(Path.cwd(), search=False)

    def _as_labelled(
        self, records: Sequence[Record], paths: Sequence[Path | None], folder: PhotoFolder
    ) -> list[tuple[Record, Path | None]]:
        """Hold labels to the bytes that their teacher saw, which under `--images` may have any name."""
        hashed = [path for record, path in zip(records, paths, strict=True) if record.sha256 and path]
        actual, found = iter(digests(hashed)), []
        for record, path in zip(records, paths, strict=True):
            if record.sha256 and not (path and next(actual).file in (record.sha256, "")):
                moved = folder.by_sha256.get(record.sha256) if self._images else None
                if path and not moved:
                    self.changed.append(record)
                    continue
                path = moved
            found.append((record, path))
        return found


def _split_of_image(path: Path | None, root: Path) -> str | None:
    if path is None or path.parts[: len(root.parts)] != root.parts:
        return None
    return split_of_folders(path.parts[len(root.parts) : -1])
