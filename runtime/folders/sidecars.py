"""A text file beside each photo.

The folder's ledger is appended to before a sidecar is made. So it tells our drafts from what a person wrote or
edited, and finds a sidecar that a kill left empty.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from runtime.folders.drafts import LEDGER, draft_hash
from runtime.folders.formats import one_line
from runtime.folders.ledger import Entry, append_entry, entries_by_name
from runtime.folders.output import FOLDERS_REMEMBERED, Output, PhotoError, another_models
from runtime.folders.walk import Photo, is_image_name
from runtime.result import Caption, Result

_LONGEST_DRAFT = 1 << 16  # bytes


class Sidecars(Output):
    def __init__(self, photos: Iterable[Photo], fingerprint: str, overwrite: bool) -> None:
        self._fingerprint, self._overwrite = fingerprint, overwrite
        self._ledger = lru_cache(FOLDERS_REMEMBERED)(lambda folder: entries_by_name(Path(folder, LEDGER)))
        self._shared_stems = lru_cache(FOLDERS_REMEMBERED)(_shared_stems)
        self._kept: set[Path] = set()
        for photo in () if overwrite else photos:
            entries = self._ledger(photo.folder).get(self._path(photo).name, ())
            if any(entry.model != fingerprint for entry in entries):
                draft = self._draft(photo)
                if draft and draft.text and draft.model != fingerprint:
                    raise another_models(self._path(photo))

    def wants(self, photo: Photo) -> bool:
        path = self._path(photo)
        if not os.path.lexists(path):
            return True
        if (draft := self._draft(photo)) is None:
            if self._overwrite:
                self._kept.add(path)
            return False
        return self._overwrite or not draft.text or draft.stamp not in (None, photo.stamp)

    def write(self, photo: Photo, result: Result) -> None:
        if not isinstance(result, Caption) or not self.wants(photo):  # it may have been edited meanwhile
            return
        path, stem, text = self._path(photo), os.path.splitext(photo.name)[0], one_line(result.text)
        if path.stem != stem and not is_image_name(stem) and os.path.lexists(path.with_name(f"{stem}.txt")):
            raise PhotoError(
                f"{stem}.txt could belong to this image or to another called {stem}; if it is this one's, "
                f"rename it to {path.name}"
            )
        try:
            append_entry(path.with_name(LEDGER), Entry(path.name, self._fingerprint, text, photo.stamp))
            path.unlink(missing_ok=True)
            with path.open("xb") as file:
                file.write(f"{text}\n".encode())
        except OSError as error:
            raise PhotoError(f"cannot write {path.name}: {error.strerror}") from error

    def notes(self) -> Iterator[str]:
        if self._kept:
            yield f"Kept {len(self._kept)} sidecar(s) that a person wrote or edited; delete one to have it drafted"

    def _path(self, photo: Photo) -> Path:
        stem = os.path.splitext(photo.name)[0]
        shared = stem.casefold() in self._shared_stems(photo.folder) or not is_image_name(photo.name)
        return Path(photo.folder, f"{photo.name if shared else stem}.txt")

    def _draft(self, photo: Photo) -> Entry | None:
        """The entry for the words in the photo's sidecar, if they are ours. An empty file's has no text."""
        path = self._path(photo)
        entries = self._ledger(photo.folder).get(path.name)
        try:
            if not entries or path.is_symlink() or not path.is_file() or path.stat().st_size > _LONGEST_DRAFT:
                return None
            content = path.read_bytes()
        except OSError:
            return None
        if not content:
            return entries[0]._replace(text="")
        found = draft_hash(content.decode("utf-8-sig", errors="replace"))
        return next((entry for entry in entries if draft_hash(entry.text) == found), None)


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
