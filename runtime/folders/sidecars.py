"""A text file beside each photo.

Each folder has a ledger, appended to before a sidecar is made, that says which model wrote which words. It
tells another model's sidecars from those that a person wrote or edited, and finds one that a kill left empty.
"""

import json
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from runtime.folders.walk import Photo, is_image_name

LEDGER = ".edgecap-sidecars"


@dataclass(frozen=True)
class _Folder:
    shared_stems: set[str] = field(default_factory=set)
    unfinished: set[str] = field(default_factory=set)
    other_models: set[str] = field(default_factory=set)


class Sidecars:
    def __init__(self, fingerprint: str, overwrite: bool) -> None:
        self._fingerprint, self._overwrite = fingerprint, overwrite
        self._folders: dict[str, _Folder] = {}

    def path(self, photo: Photo) -> Path:
        stem = os.path.splitext(photo.name)[0]
        shared = stem.casefold() in self._folder(photo).shared_stems or not is_image_name(photo.name)
        return Path(photo.folder, f"{photo.name if shared else stem}.txt")

    def has(self, photo: Photo) -> bool:
        path = self.path(photo)
        return (
            not self._overwrite and os.path.lexists(path) and path.name not in self._folder(photo).unfinished
        )

    def is_another_models(self, photo: Photo) -> bool:
        names = self._folder(photo).other_models
        return bool(names) and not self._overwrite and self.path(photo).name in names

    def write(self, photo: Photo, text: str) -> None:
        path, stem = self.path(photo), os.path.splitext(photo.name)[0]
        if path.stem != stem and not is_image_name(stem) and os.path.lexists(path.with_name(f"{stem}.txt")):
            raise FileExistsError(
                f"{stem}.txt could belong to this image or to another called {stem}; if it is this one's, "
                f"rename it to {path.name}"
            )
        with open(os.path.join(photo.folder, LEDGER), "ab") as ledger:
            if self._overwrite or path.name in self._folder(photo).unfinished:
                path.unlink(missing_ok=True)  # never write through a link
            # The line break comes first, to end an entry that was cut short.
            ledger.write(b"\n" + json.dumps([path.name, self._fingerprint, text]).encode())
        with path.open("xb") as file:
            file.write(_content(text))

    def _folder(self, photo: Photo) -> _Folder:
        if photo.folder not in self._folders:
            self._folders[photo.folder] = folder = _Folder(_shared_stems(photo.folder))
            if os.path.isfile(os.path.join(photo.folder, LEDGER)):
                self._read_ledger(Path(photo.folder), folder)
        return self._folders[photo.folder]

    def _read_ledger(self, path: Path, folder: _Folder) -> None:
        with (path / LEDGER).open("rb") as ledger:
            for line in ledger:
                try:
                    name, fingerprint, text = json.loads(line)
                    folder.other_models.discard(name)  # the last entry for a name counts
                    if not (path / name).stat().st_size:
                        folder.unfinished.add(name)
                    elif fingerprint != self._fingerprint and (path / name).read_bytes() == _content(text):
                        folder.other_models.add(name)
                except (ValueError, FileNotFoundError):  # cut short, or its sidecar is gone
                    continue


def _content(text: str) -> bytes:
    return f"{text}\n".encode()


def _shared_stems(folder: str) -> set[str]:
    """Whatever the letter case, since the folder may be on a disk that ignores it."""
    try:
        with os.scandir(folder) as entries:
            stems = Counter(
                os.path.splitext(entry.name)[0].casefold() for entry in entries if is_image_name(entry.name)
            )
    except OSError:
        return set()  # its photos fail, each with the cause
    # `a.jpg.png` must not take `a.jpg.txt`, which may be needed for `a.jpg`.
    return {stem for stem, count in stems.items() if count > 1 or is_image_name(stem)}
