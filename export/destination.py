"""Putting a bundle into its folder, so that nothing of the user's is lost and nothing is left behind."""

import shutil
import signal
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from runtime.bundle import read_manifest
from runtime.errors import BundleError, EdgecapError
from runtime.locate import MANIFEST
from runtime.manifest import ENCODER, PROBES, SATURATION, graph_file
from runtime.options import PRECISIONS

STAGING = ".edgecap-export-"
GRAPHS = (ENCODER, "step", "step_backward")
NAMES = {MANIFEST, PROBES, SATURATION, *(graph_file(one, graph) for one in PRECISIONS for graph in GRAPHS)}


@contextmanager
def staging(out: Path) -> Iterator[Path]:
    """Give a folder to build a bundle in. On success its files take the place of the old bundle's in `out`.

    Files are moved one by one, since `out` may be the working folder, a mount point, or hold the user's own.
    """
    old = _bundle_files(out)
    created = list(takewhile(lambda folder: not folder.exists(), (out, *out.parents)))
    folder = out / f"{STAGING}{uuid.uuid4().hex[:8]}"
    fatal = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL  # a program's own handler stays
    with _handling(_exit, signal.SIGTERM) if fatal else nullcontext():
        try:
            folder.mkdir(parents=True)
            with FileLock(folder / "lock"):
                _remove_abandoned(out, folder)
                yield folder
                with _uninterrupted():
                    _publish(folder, out, old)
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            for empty in created:
                with suppress(OSError):
                    empty.rmdir()


def _bundle_files(out: Path) -> set[str]:
    """The files in `out` that an export wrote. Raises `EdgecapError` if another's are in the way."""
    if not out.exists() or all(path.name.startswith(STAGING) for path in out.iterdir()):
        return set()
    if (out / MANIFEST).is_fifo():  # it would be read for ever
        raise EdgecapError(f"{out / MANIFEST} is a pipe; choose an empty or new folder with --out")
    try:
        return {MANIFEST, *read_manifest(out).files}
    except BundleError:
        if (out / PROBES).is_file() and any((out / graph_file(one, ENCODER)).is_file() for one in PRECISIONS):
            return NAMES  # a damaged bundle, whose remedy is to export it again
    raise EdgecapError(
        f"{out} holds other files and is not a bundle; choose an empty or new folder with --out"
    )


def _publish(folder: Path, out: Path, old: set[str]) -> None:
    names = [
        *read_manifest(folder).files,
        MANIFEST,
    ]  # last, so that it never lists a file that is yet to come
    for name in names:
        if name not in old and (out / name).exists():
            raise EdgecapError(f"{out / name} is not part of the bundle, and would be overwritten; move it")
    for name in names:
        (out / name).parent.mkdir(exist_ok=True)
        shutil.move(folder / name, out / name)
    for name in old.difference(names):
        (out / name).unlink(missing_ok=True)
    for precision in PRECISIONS:
        with suppress(OSError):  # it is in use, or holds the user's files
            (out / precision).rmdir()


def _remove_abandoned(out: Path, ours: Path) -> None:
    """An export that was killed outright could not clean up. A running one holds its folder's lock."""
    for lock in out.glob(f"{STAGING}*/lock"):
        if lock.parent != ours:
            with suppress(Timeout, OSError):
                with FileLock(lock, timeout=0):
                    pass
                shutil.rmtree(lock.parent)


def _exit(number: int) -> None:
    raise SystemExit(128 + number)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM until the block has ended."""
    caught: list[int] = []
    with _handling(caught.append, signal.SIGINT), _handling(caught.append, signal.SIGTERM):
        yield
    for number in caught:
        signal.raise_signal(number)


@contextmanager
def _handling(handler: Callable[[int], None], number: int) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(number) is None:
        yield
        return
    before = signal.signal(number, lambda *_: handler(number))
    try:
        yield
    finally:
        signal.signal(number, before)
