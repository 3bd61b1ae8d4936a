"""A folder of attention sheets that mirrors the photos' folders."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from PIL.PngImagePlugin import PngInfo

from runtime.errors import EdgecapError, ImageError
from runtime.files import marked, writing
from runtime.folders.output import Output, PhotoError
from runtime.folders.walk import Photo, Walk
from runtime.images import has_image_suffix, upright
from runtime.overlay import TILE, attention_sheet
from runtime.result import Caption, Result

_KEY = "edgecap sheet"  # of a PNG text chunk, which holds the photo's stamp


class Sheets(Output):
    def __init__(self, folder: Path, paths: Sequence[str], overwrite: bool) -> None:
        roots = [os.path.abspath(path if os.path.isdir(path) else os.path.dirname(path)) for path in paths]
        real = folder.resolve()
        # The folder is left out of the search for photos, so below one that is searched it may hold only sheets.
        searched = real.is_dir() and any(real.is_relative_to(os.path.realpath(path)) for path in paths)
        others = (photo for photo in Walk([str(real)]) if not has_image_suffix(Path(photo.name).stem))
        if str(real) in map(os.path.realpath, roots) or (searched and any(others)):
            raise EdgecapError(f"{folder} holds photos; give --explain a folder of its own")
        self._folder, self._depth = folder, shared_depth([PurePath(root) for root in roots])
        self._overwrite, self._kept = overwrite, 0

    def wants(self, photo: Photo) -> bool:
        path = self._path(photo)
        if not os.path.lexists(path):
            return True
        if not os.path.isfile(path) or not os.access(path, os.R_OK) or not marked(f"{_KEY}\0".encode())(path):
            return False
        return self._overwrite or not marked(f"{_KEY}\0{photo.stamp}".encode())(path)

    def write(self, photo: Photo, result: Result) -> None:
        if not isinstance(result, Caption):
            return
        if not self.wants(photo):
            self._kept += 1
            return
        text = PngInfo()
        text.add_text(_KEY, str(photo.stamp))
        try:
            sheet = attention_sheet(upright(photo.location, TILE), result)
            with writing(self._path(photo)) as temporary:
                sheet.save(temporary, "PNG", compress_level=1, pnginfo=text)
        except (OSError, ImageError) as error:
            raise PhotoError(f"cannot draw its sheet: {error}") from error

    def notes(self) -> Iterator[str]:
        if self._kept and self._overwrite:
            yield f"Kept {self._kept} file(s) in {self._folder} that are not marked as sheets; delete them to draw anew"
        elif self._kept:
            yield f"Kept {self._kept} existing sheet(s); --overwrite draws them again"

    def _path(self, photo: Photo) -> Path:
        *folders, name = mirrored(PurePath(os.path.abspath(photo.path)), self._depth)
        return self._folder.joinpath(*folders, f"{name}.png")


def shared_depth(roots: Sequence[PurePath]) -> int:
    """How many leading parts some absolute paths have in common: none if they are on two Windows drives."""
    shared = roots[0]
    for root in roots:
        while not root.is_relative_to(shared):
            if shared == shared.parent:
                return 0
            shared = shared.parent
    return len(shared.parts)


def mirrored(path: PurePath, depth: int) -> list[str]:
    """The parts of an absolute path below `depth`. A drive or a share becomes a folder's name."""
    return [*re.findall(r"[^\\/:?]+", path.drive), *path.parts[1:]] if not depth else list(path.parts[depth:])
