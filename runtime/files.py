"""Guarding and writing files: nothing of the user's is replaced, and a crash never leaves half a file."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runtime.errors import EdgecapError
from runtime.images import has_image_suffix

Recogniser = Callable[[Path], bool]
MARKED_BYTES = 1 << 16


def marked(*marks: bytes) -> Recogniser:
    """Recognise a command's earlier output by its holding all of `marks` near its start."""

    def recognise(path: Path) -> bool:
        with path.open("rb") as file:
            start = file.read(MARKED_BYTES)
        return all(mark in start for mark in marks)

    return recognise


def guard_outputs(
    outputs: Iterable[Path | None],
    inputs: Iterable[os.PathLike[str] | str | None] = (),
    ours: Recogniser | None = None,
    overwrite: bool | None = None,
) -> None:
    """Raise `EdgecapError` unless each output file can be written with nothing lost. Call it before the work.

    Args:
        outputs: The files that a command is about to write. None is an option that was not given.
        inputs: The files that it reads. They are refused under any name or link.
        ours: Tells whether an existing file is this command's own earlier output, which may be replaced.
        overwrite: The command's `--overwrite`, if it has one. It gives up any file but an input or a photo.
    """
    places: dict[object, Path] = {}
    for path in filter(None, outputs):
        place = _inode(path) or os.path.realpath(path)
        if place in places and not path.is_char_device():
            raise EdgecapError(f"{places[place]} and {path} are the same file; give each output its own")
        places[place] = path
    if any(path.exists() for path in places.values()):
        for inode in map(_inode, filter(None, inputs)):
            if inode in places:
                raise EdgecapError(
                    f"{places[inode]} is an input, and would be overwritten; write somewhere else"
                )
    for path in places.values():
        if not is_stream(path):
            _guard_file(path, ours, overwrite)


def _guard_file(path: Path, ours: Recogniser | None, overwrite: bool | None) -> None:
    real = Path(os.path.realpath(path))
    if real.is_dir():
        raise EdgecapError(f"{path} is a folder; name a file")
    if real.is_symlink():
        raise EdgecapError(f"{path} is a link that leads back to itself; write somewhere else")
    nearest = next(place for place in (real, *real.parents) if place.exists())
    if nearest != real and not nearest.is_dir():
        raise EdgecapError(f"cannot write {path}, because {nearest} is a file; write somewhere else")
    if not os.access(nearest, os.W_OK):
        raise EdgecapError(f"cannot write {path}, because {nearest} is read-only; write somewhere else")
    if nearest != real or not real.stat().st_size or (ours and ours(real)):
        return
    if has_image_suffix(path.name) or has_image_suffix(real.name):
        raise EdgecapError(f"{path} is a photo, and would be overwritten; write somewhere else")
    if not overwrite:
        remedy = "delete it" if overwrite is None else "pass --overwrite"
        whose = " and is not this command's own output" if ours else ""
        raise EdgecapError(f"{path} already exists{whose}; write somewhere else, or {remedy}")


def _inode(path: os.PathLike[str] | str | int) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return (status.st_dev, status.st_ino) if status.st_ino else None  # some network drives number no files


def is_stream(path: Path) -> bool:
    """A pipe, a device, or the file that stdout or stderr is redirected to: it can only be appended to."""
    if not path.exists() or path.is_dir():
        return False
    return not path.is_file() or _inode(path) in {_inode(1), _inode(2)} - {None}


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Give a temporary name for a whole output, and deliver it to `path` if the block succeeds.

    A plain file is replaced in one step and keeps its permissions. Pipes, devices and links are written through.
    """
    stream, real = is_stream(path), Path(os.path.realpath(path))
    if stream or (real.exists() and (real.stat().st_nlink > 1 or not os.access(real.parent, os.W_OK))):
        with tempfile.TemporaryDirectory() as folder:
            yield (temporary := Path(folder, path.name))
            sys.stdout.flush()
            with temporary.open("rb") as source, path.open("ab" if stream else "wb") as target:
                shutil.copyfileobj(source, target)
    else:
        with replacing(real) as temporary:
            yield temporary
            with suppress(OSError):  # a new file, or a drive without permissions
                shutil.copymode(real, temporary)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary name beside `path`, and rename it to `path` once it is safely on disk.

    For edgecap's own files, such as caches. A path that the user named goes through `writing`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    """As ASCII, since pycocotools reads files in the locale's encoding."""
    with writing(path) as temporary:
        temporary.write_text(json.dumps(value, indent=1) + "\n", encoding="ascii")


def sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def cache_folder(name: str) -> Path:
    """Where things that can be made again are kept: under `EDGECAP_CACHE`, else the user's cache folder."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "edgecap"
    return Path(os.environ.get("EDGECAP_CACHE") or default) / name
