"""Where records go: a stream, or a file that can be resumed.

A file's records are committed to a SQLite journal beside it before they are appended to it. So whenever
a run dies, the file is the beginning of what the journal spells, and the next run writes the rest. A file
that is anything else has been changed by someone, and is left alone. SQLite's lock keeps a second run out.
"""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from runtime.errors import EdgecapError, ImageError
from runtime.folders.formats import Format
from runtime.folders.walk import Photo
from runtime.result import Caption

COMMIT_SECONDS = 0.25  # the most work that a kill can lose
_REMEDY = "choose another --out, or delete this one (--overwrite replaces it, and every sidecar too)"
_SCHEMA = """
CREATE TABLE IF NOT EXISTS job (fingerprint TEXT, format TEXT);
CREATE TABLE IF NOT EXISTS records (location BLOB UNIQUE, failed INTEGER, record BLOB);
"""


class Output:
    """Records written straight to a stream, which remembers nothing."""

    def __init__(self, file: IO[bytes], form: Format) -> None:
        self._file, self._form = file, form
        self._empty = True

    def locations(self) -> Iterator[str]:
        """The photos that earlier runs have written."""
        return iter(())

    def has(self, photo: Photo) -> bool:
        return False

    def add(self, photo: Photo, result: Caption | ImageError) -> None:
        self._file.write(self._separated(self._form.record(photo, result)))
        self._file.flush()

    def _separated(self, record: bytes) -> bytes:
        separator = b"" if self._empty or not record else self._form.separator
        self._empty = self._empty and not record
        return separator + record


class _Journalled(Output):
    def __init__(self, file: IO[bytes], form: Format, journal: sqlite3.Connection) -> None:
        super().__init__(file, form)
        self._journal = journal
        self._written = 0  # the last row of the journal that is in the file
        self._due = 0.0

    def locations(self) -> Iterator[str]:
        return (os.fsdecode(row[0]) for row in self._journal.execute("SELECT location FROM records"))

    def has(self, photo: Photo) -> bool:
        query = "SELECT 1 FROM records WHERE location = ?"
        return self._journal.execute(query, [os.fsencode(photo.location)]).fetchone() is not None

    def add(self, photo: Photo, result: Caption | ImageError) -> None:
        row = os.fsencode(photo.location), isinstance(result, ImageError), self._form.record(photo, result)
        self._journal.execute("INSERT OR IGNORE INTO records VALUES (?, ?, ?)", row)
        if time.monotonic() >= self._due:
            self.commit()

    def commit(self) -> None:
        self._journal.commit()
        self._file.writelines(self._pieces(after=self._written))
        self._file.flush()
        self._due = time.monotonic() + COMMIT_SECONDS

    def is_untouched(self) -> bool:
        """Whether the file is a beginning of what the journal spells, with or without a footer."""
        self._file.seek(0)
        for piece in self._whole():
            found = self._file.read(len(piece))
            if found != piece:
                rest = found + self._file.read(len(self._form.footer) + 1)
                return piece.startswith(rest) or self._form.footer.startswith(rest)
        return self._form.footer.startswith(self._file.read(len(self._form.footer) + 1))

    def catch_up(self) -> None:
        """Make an untouched file all that the journal spells, open for more records."""
        self._file.seek(0)
        pieces, kept = self._whole(), 0
        for piece in pieces:
            if self._file.read(len(piece)) != piece:
                break
            kept += len(piece)
        else:
            piece = b""
        self._file.seek(kept)
        self._file.truncate()
        self._file.write(piece)
        self._file.writelines(pieces)
        self._file.flush()

    def _whole(self) -> Iterator[bytes]:
        self._empty, self._written = True, 0
        yield self._form.header
        yield from self._pieces(after=0)

    def _pieces(self, after: int) -> Iterator[bytes]:
        query = "SELECT rowid, record FROM records WHERE rowid > ? ORDER BY rowid"
        for row, record in self._journal.execute(query, [after]):
            self._written = row
            yield self._separated(record)


@contextmanager
def stream_output(stream: IO[bytes], form: Format) -> Iterator[Output]:
    stream.write(form.header)
    try:
        yield Output(stream, form)
    finally:
        stream.write(form.footer)
        stream.flush()


@contextmanager
def file_output(path: Path, form: Format, fingerprint: str, overwrite: bool) -> Iterator[Output]:
    """Start `path`, or go on with it. Photos that failed before are forgotten, to be tried again."""
    if path.exists() and not path.is_file():  # a device or a pipe
        with path.open("wb") as stream, stream_output(stream, form) as output:
            yield output
        return
    real = path.resolve()
    journal_path = real.with_name(f".{real.name}.journal")
    if _size(real) and not journal_path.exists() and not overwrite:
        raise EdgecapError(f"{path} already exists; {_REMEDY}")
    real.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(journal_path, timeout=1.0)) as journal:
            journal.executescript(f"PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; {_SCHEMA} COMMIT;")
            if overwrite or not real.exists():
                _restart(real, journal)
            _claim(path, journal, fingerprint, form.name)
            with real.open("r+b") as file:
                output = _Journalled(file, form, journal)
                if not output.is_untouched():
                    raise EdgecapError(f"{path} has been changed since it was written; {_REMEDY}")
                if journal.execute("SELECT 1 FROM records WHERE failed AND length(record)").fetchone():
                    file.truncate(0)  # first, so that it stays a beginning of the journal
                journal.executescript("DELETE FROM records WHERE failed")
                output.catch_up()
                try:
                    yield output
                finally:
                    journal.commit()
                    output.catch_up()  # not `commit`: Ctrl-C may have come in the middle of one
                    file.write(form.footer)
    except sqlite3.Error as error:
        if "locked" in str(error):
            raise EdgecapError(
                f"another run is writing {path}; wait for it, or choose another --out"
            ) from error
        raise EdgecapError(
            f"cannot keep the journal {journal_path} ({error}); check its folder's free space and "
            "permissions, or delete it and pass --overwrite"
        ) from error


def _restart(path: Path, journal: sqlite3.Connection) -> None:
    journal.executescript("BEGIN; DELETE FROM job; DELETE FROM records; COMMIT;")
    path.write_bytes(b"")


def _claim(path: Path, journal: sqlite3.Connection, fingerprint: str, format_name: str) -> None:
    job = journal.execute("SELECT fingerprint, format FROM job").fetchone()
    if job is None and _size(path):
        raise EdgecapError(f"{path} already exists; {_REMEDY}")
    if job is None:
        journal.execute("INSERT INTO job VALUES (?, ?)", [fingerprint, format_name])
        journal.commit()
    elif job[0] != fingerprint:
        raise EdgecapError(f"{path} was written with another model, precision, beam or direction; {_REMEDY}")
    elif job[1] != format_name:
        raise EdgecapError(f"{path} was written with --format {job[1]}; {_REMEDY}")


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
