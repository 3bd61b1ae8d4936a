"""A file of records that a later run can go on with.

Records are committed to a SQLite journal beside the file before they are appended to it. So whenever a run
dies, the file is the beginning of what the journal spells, and the next run writes the rest. A file that is
anything else has been changed by someone, and is left alone. SQLite's lock keeps a second run out.
"""

import itertools
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO

from runtime.errors import EdgecapError
from runtime.folders.drafts import journal_of
from runtime.folders.formats import FORMATS, Format
from runtime.folders.output import Output
from runtime.folders.walk import Photo
from runtime.result import Caption, Result

COMMIT_SECONDS = 0.25  # the most work that a kill can lose
_LAYOUT = 1  # of the journal and the records. 0 had no stamps, and fewer fields
_FIRST_CSV_HEADER = b"path,caption,confidence,error\r\n"
_LOCK = """
PRAGMA locking_mode = EXCLUSIVE;
BEGIN EXCLUSIVE; CREATE TABLE IF NOT EXISTS job (fingerprint TEXT, format TEXT); COMMIT;
"""
_RESTART = f"""
BEGIN; DELETE FROM job; DROP TABLE IF EXISTS records; PRAGMA user_version = {_LAYOUT};
CREATE TABLE records (location BLOB UNIQUE, failed INTEGER, record BLOB, stamp TEXT); COMMIT;
"""


class _Journalled(Output):
    def __init__(self, file: IO[bytes], form: Format, journal: sqlite3.Connection) -> None:
        self._file, self._form, self._journal = file, form, journal
        self._separator = b""
        self._written = 0  # the last row of the journal that is in the file
        self._due = 0.0

    def wants(self, photo: Photo) -> bool:
        query = "SELECT 1 FROM records WHERE location = ?"
        return self._journal.execute(query, [os.fsencode(photo.location)]).fetchone() is None

    def write(self, photo: Photo, result: Result) -> None:
        record = self._form.record(photo, result)
        row = os.fsencode(photo.location), not isinstance(result, Caption), record, photo.stamp
        self._journal.execute("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?)", row)
        if time.monotonic() >= self._due:
            self._journal.commit()
            self._file.writelines(self._pieces(after=self._written))
            self._file.flush()
            self._due = time.monotonic() + COMMIT_SECONDS

    def locations(self) -> Iterator[str]:
        return (os.fsdecode(row[0]) for row in self._journal.execute("SELECT location FROM records"))

    def forget_outdated(self, photos: Iterable[Photo]) -> None:
        """Drop the records of failures, and of those of `photos` that have changed."""
        if next(self.locations(), None) is None:
            return
        stamps = ((os.fsencode(photo.location), photo.stamp) for photo in photos)
        dropped = self._journal.executemany(
            "DELETE FROM records WHERE location = ? AND stamp != ?", stamps
        ).rowcount
        dropped += self._journal.execute("DELETE FROM records WHERE failed AND length(record)").rowcount
        self._journal.execute("DELETE FROM records WHERE failed")
        if dropped > 0:
            self._file.truncate(0)  # before the commit, so that it stays a beginning of the journal
        self._journal.commit()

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
        self._separator, self._written = b"", 0
        yield self._form.header
        yield from self._pieces(after=0)

    def _pieces(self, after: int) -> Iterator[bytes]:
        query = "SELECT rowid, record FROM records WHERE rowid > ? AND length(record) ORDER BY rowid"
        for row, record in self._journal.execute(query, [after]):
            self._written = row
            piece, self._separator = self._separator + record, self._form.separator
            yield piece


@contextmanager
def file_output(
    path: Path, form: Format, photos: Iterable[Photo], fingerprint: str, overwrite: bool
) -> Iterator[Output]:
    """Start the plain file `path`, or go on with it. `photos` is iterated more than once."""
    journal_path = journal_of(path)
    journal_path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(journal_path, timeout=1.0)) as journal:
            journal.executescript(_LOCK)
            _claim(path, journal, form, fingerprint, overwrite)
            with path.open("r+b") as file:
                output = _Journalled(file, form, journal)
                output.forget_outdated(photos)
                output.catch_up()
                try:
                    left = (photo.location for photo in photos if output.wants(photo))
                    form.survey(itertools.chain(output.locations(), left))
                    yield output
                finally:
                    journal.commit()
                    output.catch_up()  # from the start: Ctrl-C may have come in the middle of a write
                    file.write(form.footer)
    except sqlite3.Error as error:
        if "locked" not in str(error):
            remedy = "check its folder's free space and permissions, or delete it and pass --overwrite"
            raise EdgecapError(f"cannot keep the journal {journal_path} ({error}); {remedy}") from error
        if _can_lock(journal_path.parent):
            raise EdgecapError(
                f"another run is writing {path}; wait for it, or choose another --out"
            ) from error
        raise EdgecapError(
            f"the drive of {path} refuses SQLite's locks; write to a local drive, or mount a CIFS share with nobrl"
        ) from error


def _claim(path: Path, journal: sqlite3.Connection, form: Format, fingerprint: str, overwrite: bool) -> None:
    """Leave the journal describing this job and the file a beginning of it, or raise."""
    job = journal.execute("SELECT fingerprint, format FROM job").fetchone() if path.exists() else None
    layout = journal.execute("PRAGMA user_version").fetchone()[0]
    if job and not _is_untouched(path, journal, job[1], layout):
        raise EdgecapError(
            f"{path} has been changed since it was written; choose another --out, or delete it"
        )
    if job and not overwrite:
        remedy = "choose another --out, or pass --overwrite to start it again"
        if layout != _LAYOUT:
            raise EdgecapError(f"{path} was written by another version of edgecap; {remedy}")
        if job[0] != fingerprint:
            raise EdgecapError(
                f"{path} was written with another model, precision, beam or direction; {remedy}"
            )
        if job[1] != form.name:
            raise EdgecapError(f"{path} was written with --format {job[1]}; {remedy}")
        return
    if not overwrite and path.exists() and path.stat().st_size:
        raise EdgecapError(f"{path} already exists; choose another --out, or delete it")
    path.write_bytes(b"")  # first, as an empty file is a beginning of any journal
    journal.executescript(_RESTART)
    journal.execute("INSERT INTO job VALUES (?, ?)", [fingerprint, form.name])
    journal.commit()


def _is_untouched(path: Path, journal: sqlite3.Connection, format_name: str, layout: int) -> bool:
    if format_name not in FORMATS:
        return False
    form = FORMATS[format_name]()
    if (layout, format_name) == (0, "csv"):
        form.header = _FIRST_CSV_HEADER
    with path.open("rb") as file:
        return _Journalled(file, form, journal).is_untouched()


def _can_lock(folder: Path) -> bool:
    """Tried on a new database, which no other run can be holding."""
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
        try:
            with closing(sqlite3.connect(Path(scratch, "trial"), timeout=0)) as trial:
                trial.executescript(_LOCK)
        except sqlite3.Error:
            return False
    return True
