"""Finding the image file that an annotation names."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from runtime.errors import EdgecapError
from runtime.folders.walk import Walk
from runtime.images import has_image_suffix
from train.datasets.identity import digests
from train.datasets.names import split_of_folders
from train.datasets.path_index import Parts, PathIndex, parts_of


def walk(root: Path) -> Iterator[Parts]:
    """Each visible file's path below `root`, in a fixed order. A folder that cannot be listed is given as a file."""
    start = len(os.path.join(root, ""))
    return (tuple(file.path[start:].split(os.sep)) for file in Walk([str(root)], wanted=lambda name: True))


def is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)


class PhotoFolder:
    """The images below a folder. It is listed only if a name is not a plain path from there."""

    def __init__(self, root: Path, search: bool = True, absolute: bool = True) -> None:
        self.root, self._search, self._absolute = root, search, absolute
        self._searched: dict[tuple[str, str | None], Path | None] = {}

    @cached_property
    def photos(self) -> list[Parts]:
        return [parts for parts in walk(self.root) if has_image_suffix(parts[-1])]

    @cached_property
    def _by_ending(self) -> PathIndex[Parts]:
        index: PathIndex[Parts] = PathIndex()
        for parts in self.photos:
            index.add(parts, parts)
        return index

    @cached_property
    def by_sha256(self) -> dict[str, Path]:
        paths = [path for parts in self.photos if (path := self.root.joinpath(*parts)).is_file()]
        return {found.file: path for path, found in zip(paths, digests(paths), strict=True)}

    def at(self, name: str) -> Path | None:
        """The file whose path from this folder is `name`."""
        if has_image_suffix(name) and (self._absolute or not os.path.isabs(name)):
            direct = os.path.join(self.root, name)
            if os.path.isfile(direct):
                return Path(direct)
        return None

    def find(self, name: str, split: str | None = None) -> Path | None:
        """The file called `name`, give or take its extension, letter case and leading folders."""
        if (direct := self.at(name)) or not self._search:
            return direct
        if (name, split) not in self._searched:
            self._searched[name, split] = self._searching(name, split)
        return self._searched[name, split]

    def _searching(self, name: str, split: str | None) -> Path | None:
        wanted = parts_of(name)
        matches = self._by_ending.ending_with(wanted)
        # If the named folder is here, the image is missing from it; it has not moved up.
        if not matches and not os.path.isdir(os.path.join(self.root, *wanted[:-1])):
            matches = self._by_ending.at_end_of(wanted)
        if split and len(wanted) == 1:
            matches = [parts for parts in matches if split_of_folders(parts[:-1]) in (split, None)]
        matches = [parts for parts in matches if parts[-1].startswith(wanted[-1])] or matches
        paths = [path for parts in matches if (path := self.root.joinpath(*parts)).is_file()]
        for other in paths[1:]:
            if len({found.pixels for found in digests([paths[0], other])}) > 1:
                raise EdgecapError(
                    f"{name!r} could be {paths[0]} or {other}; name the image with its folder and extension"
                )
        return paths[0] if paths else None
