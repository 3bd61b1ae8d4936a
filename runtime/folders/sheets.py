"""A folder of attention sheets that mirrors the photos' folders."""

import os
from collections.abc import Sequence
from pathlib import Path

from runtime.errors import EdgecapError
from runtime.files import replacing
from runtime.folders.walk import Photo, Walk
from runtime.images import has_image_suffix, upright
from runtime.overlay import TILE, attention_sheet
from runtime.result import Caption


class Sheets:
    def __init__(self, folder: Path, paths: Sequence[str], overwrite: bool) -> None:
        roots = [os.path.abspath(path if os.path.isdir(path) else os.path.dirname(path)) for path in paths]
        real = folder.resolve()
        # The folder is left out of the search for photos, so below one that is searched it may hold only sheets.
        searched = real.is_dir() and any(real.is_relative_to(os.path.realpath(path)) for path in paths)
        others = (photo for photo in Walk([str(real)]) if not has_image_suffix(Path(photo.name).stem))
        if str(real) in map(os.path.realpath, roots) or (searched and any(others)):
            raise EdgecapError(f"{folder} holds photos; give --explain a folder of its own")
        self._folder, self._root, self._overwrite = folder, os.path.commonpath(roots), overwrite

    def path(self, photo: Photo) -> Path:
        return self._folder / f"{os.path.relpath(photo.path, self._root)}.png"

    def has(self, photo: Photo) -> bool:
        return not self._overwrite and os.path.lexists(self.path(photo))

    def write(self, photo: Photo, caption: Caption) -> None:
        sheet = attention_sheet(upright(photo.location, TILE), caption)
        with replacing(self.path(photo)) as temporary:
            sheet.save(temporary, "PNG", compress_level=1)
