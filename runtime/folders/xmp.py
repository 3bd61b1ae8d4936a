"""A description in `photo.jpg.xmp`, for photo libraries.

The folder's ledger is appended to after a sidecar is written, so a description that it does not have is taken
for a person's. An entry without text is a photo that was looked at, and got no description.
"""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from runtime.errors import EdgecapError
from runtime.files import guard_outputs, writing
from runtime.folders.embedded import has_description
from runtime.folders.formats import one_line
from runtime.folders.ledger import Entry, append_entry, entries_by_name
from runtime.folders.output import FOLDERS_REMEMBERED, Output, PhotoError, another_models
from runtime.folders.walk import Photo
from runtime.folders.xmp_packet import EMPTY, Packet
from runtime.result import Caption, Result

LEDGER = ".edgecap-xmp"
MAX_BYTES = 32 << 20


class Xmp(Output):
    def __init__(self, photos: Iterable[Photo], fingerprint: str, overwrite: bool) -> None:
        self._fingerprint, self._overwrite = fingerprint, overwrite
        self._ledger = lru_cache(FOLDERS_REMEMBERED)(lambda folder: entries_by_name(Path(folder, LEDGER)))
        self._counts: Counter[str] = Counter()
        self._kept: set[str] = set()
        for photo in () if overwrite else photos:
            latest = next(iter(self._entries(photo)), None)
            if latest and latest.text and latest.model != fingerprint and self._holds(photo, latest.text):
                raise another_models(_sidecar(photo.location))

    def wants(self, photo: Photo) -> bool:
        try:
            return self._wants(photo, _read(photo))
        except PhotoError:
            return True  # so that it is reported in its turn

    def write(self, photo: Photo, result: Result) -> None:
        if not isinstance(result, Caption) or not self._wants(photo, packet := _read(photo)):
            return
        path = _sidecar(photo.location)
        try:
            text = None if result.unsure else one_line(result.text)
            if has_description(photo.location):
                text = None
                self._kept.add(photo.location)
            else:
                self._counts["written" if text else "unsure"] += 1
            if text or packet.descriptions:  # an earlier caption of ours is not left to stand for this photo
                guard_outputs([path], [photo.location], ours=lambda _: True)
                with writing(path) as temporary:
                    temporary.write_bytes(packet.described(text))
            append_entry(
                path.with_name(LEDGER), Entry(photo.name, self._fingerprint, text or "", photo.stamp)
            )
        except (OSError, EdgecapError) as error:
            raise PhotoError(
                f"did not write {path.name}: {getattr(error, 'strerror', None) or error}"
            ) from error

    def notes(self) -> Iterator[str]:
        yield (
            f"XMP: {self._counts['written']} written, {self._counts['unsure']} left out as unsure, "
            f"{len(self._kept)} described by a person"
        )

    def _wants(self, photo: Photo, packet: Packet) -> bool:
        entries = self._entries(photo)
        if not {entry.text for entry in entries}.issuperset(packet.descriptions):
            self._kept.add(photo.location)
            return False
        if self._overwrite or not entries or entries[0].stamp != photo.stamp:
            return True
        if not entries[0].text:
            return entries[0].model != self._fingerprint
        return not _sidecar(
            photo.location
        ).exists()  # if it is there with no description, someone removed ours

    def _entries(self, photo: Photo) -> list[Entry]:
        return self._ledger(photo.folder).get(photo.name, [])

    def _holds(self, photo: Photo, text: str) -> bool:
        try:
            return set(_read(photo).descriptions) == {text}
        except PhotoError:
            return False


def _sidecar(stem: str) -> Path:
    lower, upper = Path(f"{stem}.xmp"), Path(f"{stem}.XMP")
    return upper if os.path.lexists(upper) and not os.path.lexists(lower) else lower


def _read(photo: Photo) -> Packet:
    """The photo's sidecar. Libraries prefer `a.jpg.xmp` to `a.xmp`, so a new one starts as a copy of that."""
    paths = _sidecar(photo.location), _sidecar(os.path.splitext(photo.location)[0])
    path = next(filter(os.path.lexists, paths), None)
    try:
        if path and not (path.is_file() and path.stat().st_size <= MAX_BYTES):
            raise ValueError(f"it is not a plain file of up to {MAX_BYTES >> 20} MiB")
        return Packet((path and path.read_bytes()) or EMPTY)
    except (OSError, ValueError) as error:
        raise PhotoError(f"cannot read {path and path.name} as XMP ({error}); mend or move it") from error
