"""Finding the image file that an annotation names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from runtime.errors import EdgecapError
from runtime.folders.walk import SYSTEM_FOLDERS
from runtime.images import has_image_suffix
from train.datasets.holdout import sample_digest
from train.datasets.names import fold, split_of_folders, without_image_suffix

Parts = tuple[str, ...]


def walk(root: Path) -> Iterator[Parts]:
    """Each visible file's path below `root`, in a fixed order. A linked folder is entered once."""
    entered = set()
    for folder, children, files in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in entered:
            children.clear()
            continue
        entered.add(real)
        children[:] = sorted(child for child in children if not child.startswith((".", *SYSTEM_FOLDERS)))
        parts = Path(folder).relative_to(root).parts
        yield from ((*parts, name) for name in sorted(files) if not name.startswith("."))


class PhotoFolder:
    """The images below a folder. It is listed only if a name is not a plain path from there."""

    def __init__(self, root: Path, search: bool = True, absolute: bool = True) -> None:
        self.root, self._search, self._absolute = root, search, absolute

    @cached_property
    def _by_name(self) -> dict[str, list[Parts]]:
        """Keyed by file name and by "/" + path, each with and without the extension."""
        found = defaultdict(list)
        for parts in walk(self.root):
            if has_image_suffix(parts[-1]):
                for name in (fold(parts[-1]), fold("/" + "/".join(parts))):
                    found[name].append(parts)
                    found[without_image_suffix(name)].append(parts)
        return found

    def find(self, name: str, split: str | None = None) -> Path | None:
        """The file called `name`, give or take its extension, letter case and leading folders."""
        if has_image_suffix(name) and (self._absolute or not os.path.isabs(name)):
            direct = os.path.join(self.root, name)
            if os.path.isfile(direct):
                return Path(direct)
        if not self._search:
            return None
        *folders, file = re.split(r"[/\\]+", name)
        folders = [folder for folder in folders if folder not in (".", "..")]
        matches = self._by_name.get(fold("/".join(("", *folders, file)))) or [
            parts for parts in self._by_name.get(fold(file), ()) if self._fits(parts[:-1], folders)
        ]
        if split and not folders:
            matches = [parts for parts in matches if split_of_folders(parts[:-1]) in (split, None)]
        matches = [parts for parts in matches if parts[-1].startswith(file)] or matches
        paths = [path for parts in matches if (path := self.root.joinpath(*parts)).is_file()]
        for other in paths[1:]:
            if sample_digest(other) != sample_digest(paths[0]):
                raise EdgecapError(
                    f"{name!r} could be {paths[0]} or {other}; name the image with its folder and extension"
                )
        return paths[0] if paths else None

    def _fits(self, have: Parts, wanted: list[str]) -> bool:
        """One list of folders must end with the other: `cats/1.jpg` is never taken for `dogs/1.jpg`."""
        if any(fold(a) != fold(b) for a, b in zip(reversed(have), reversed(wanted), strict=False)):
            return False
        # If the named folder is here, the image is missing from it; it has not moved up.
        return len(have) >= len(wanted) or not os.path.isdir(f"{self.root}/{'/'.join(wanted)}")
