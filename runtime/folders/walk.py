"""Finding the images under some paths: each once, in a fixed order, a folder at a time."""

import errno
import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from runtime.images import has_image_suffix

# Recycle bins, snapshots and thumbnails. Those of Linux, macOS, ZFS and Btrfs start with a dot.
SYSTEM_FOLDERS = (
    *("$RECYCLE.BIN", "$Recycle.Bin", "RECYCLER", "System Volume Information"),  # Windows
    *("__MACOSX", "Backups.backupdb", "Network Trash Folder", "lost+found"),
    *("@eaDir", "#recycle", "#snapshot", "@sharesnap"),  # Synology
    *("@Recycle", "@Recently-Snapshot", "@Transcode"),  # QNAP
    *("#Recycle", "~snapshot", "~snapsrvr"),  # Asustor, NetApp
)
# Only a name with a symbol is matched in any letter case: a "Recycler" may be someone's album.
_ANY_CASE = frozenset(name.lower() for name in SYSTEM_FOLDERS if not name[0].isalpha())


@dataclass(frozen=True)
class Photo:
    path: str  # as the user would spell it
    folder: str  # absolute, with links resolved
    name: str
    content: bytes | None = field(default=None, repr=False)  # of one that is in no file

    @property
    def location(self) -> str:
        """The same for every spelling of the folder, and from every working directory."""
        return os.path.join(self.folder, self.name)

    @cached_property
    def stamp(self) -> str | None:
        """Changes when the photo is edited or replaced. None if it cannot be found."""
        if self.content is not None:
            return hashlib.sha256(self.content).hexdigest()
        try:
            status = os.stat(self.location)
        except OSError:
            return None
        return f"{status.st_size}-{status.st_mtime_ns}"


def is_image_name(name: str) -> bool:
    return not name.startswith(".") and has_image_suffix(name)


def is_left_out(name: str) -> bool:
    return name.startswith((".", "@GMT-")) or name in SYSTEM_FOLDERS or name.lower() in _ANY_CASE


class Walk:
    """Iterates over a folder's files by name, then over its folders. A path that cannot be listed is
    given as a photo, so that reading it fails and is reported like any other failure.

    Args:
        paths: Folders to search, and files to give whatever their names.
        exclude: Folders to stay out of.
        wanted: Which of a folder's files to give, by name.
    """

    def __init__(
        self,
        paths: Sequence[str],
        exclude: Sequence[os.PathLike[str]] = (),
        wanted: Callable[[str], bool] = is_image_name,
    ) -> None:
        self._paths, self._wanted = paths, wanted
        self._exclude = {os.path.realpath(folder) for folder in exclude}
        self.passed_over: Counter[str] = Counter()  # files that are not images, by suffix

    def __iter__(self) -> Iterator[Photo]:
        self.passed_over = Counter()
        listed = set(self._exclude)
        named: set[str] = set()
        for path in self._paths:
            if os.path.isdir(path):
                yield from (photo for photo in self._below(path, listed) if photo.location not in named)
                continue
            photo = _photo(path)
            found = photo.folder in listed and self._finds(photo.name) and os.path.isfile(path)
            if not found and photo.location not in named and not photo.name.startswith("._"):
                named.add(photo.location)
                yield photo

    def _finds(self, name: str) -> bool:
        return self._wanted(name) and not is_left_out(name)

    def _below(self, top: str, listed: set[str]) -> Iterator[Photo]:
        waiting = [top]
        while waiting:
            path = waiting.pop()
            folder = os.path.realpath(path)
            if folder in listed:
                continue
            listed.add(folder)
            try:
                files, folders = self._list(path)
            except OSError:
                yield _photo(path)
                continue
            prefix = "" if path == os.curdir else path
            yield from (Photo(os.path.join(prefix, name), folder, name) for name in sorted(files))
            waiting += [os.path.join(prefix, name) for name in sorted(folders, reverse=True)]

    def _list(self, path: str) -> tuple[list[str], list[str]]:
        files, folders = [], []
        with os.scandir(path) as entries:
            for entry in entries:
                if is_left_out(entry.name):
                    continue
                try:
                    is_folder = entry.is_dir()
                    # A broken link is a lost photo, to be reported. A pipe would be read for ever.
                    is_file = not is_folder and (entry.is_file() or not os.path.exists(entry.path))
                except OSError as error:
                    is_folder, is_file = False, error.errno != errno.ELOOP
                if is_folder:
                    folders.append(entry.name)
                elif is_file and self._wanted(entry.name):
                    files.append(entry.name)
                elif is_file:
                    self.passed_over[os.path.splitext(entry.name)[1].lower()] += 1
        return files, folders


def _photo(path: str) -> Photo:
    folder, name = os.path.split(path)
    return Photo(path, os.path.realpath(folder or os.curdir), name)
