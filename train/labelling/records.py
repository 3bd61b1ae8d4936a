"""The labels file: JSON lines that grow a batch at a time, and are otherwise only replaced whole."""

import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runtime.errors import EdgecapError
from runtime.files import guard_outputs, is_stream, writing

Record = dict[str, Any]  # not a dataclass, so that the keys that a user adds are kept

SUFFIXES = (".jsonl", ".ndjson")
_OPENING = b'{"path": "'
_STRING = rb'"(?:[ !#-\[\]-~]|\\.)*'  # without its closing quote; `json.dumps` writes only ASCII
_UNFINISHED = re.compile(rb'\{(?:[ ,:\[\]]|%b")*(?:%b\\?)?' % (_STRING, _STRING))

log = logging.getLogger("edgecap")


class LabelsFile:
    """`records` holds each photo's record under its location."""

    def __init__(self, path: Path) -> None:
        self.path, self.folder = path, os.path.realpath(path.parent)
        self._aside = path.with_name(f"{path.name}.replaced")
        self.read()

    def read(self) -> None:
        """Take in the file as it is now, and leave it ready to be added to."""
        path = self.path
        self.records: dict[str, Record] = {}
        self._others: list[Record] = []  # further lines for a photo, as when two files were joined
        lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
        tail = lines[-1] if lines and not lines[-1].endswith((b"\n", b"\r")) else b""
        torn = _is_torn(tail)
        for number, line in enumerate(lines[:-1] if torn else lines, 1):
            if line.strip():
                record = self._parse(line, number)
                if self.records.setdefault(self._location(record), record) is not record:
                    self._others.append(record)
        if torn:  # a typing mistake can look the same
            _append(self._aside, tail + b"\n")
            os.truncate(path, path.stat().st_size - len(tail))
            log.warning("%s line %d is unfinished, so it has moved to %s", path, len(lines), self._aside)
        elif tail:
            _append(path, b"\n")

    def _parse(self, line: bytes, number: int) -> Record:
        try:
            record = json.loads(line.decode("utf-8-sig"))
            path, captions, teacher = record["path"], record["captions"], record["teacher"]
            texts = (path, teacher, record.get("sha256", ""), *captions)
            if isinstance(captions, list) and all(isinstance(text, str) for text in texts):
                return record
        except (ValueError, LookupError, TypeError):
            pass
        if not self.records and not (b'"path"' in line and b"teacher" in line):
            raise EdgecapError(
                f"{self.path} already exists and is not a labels file in UTF-8; choose another --out"
            )
        raise EdgecapError(
            f"{self.path} line {number} is not UTF-8 JSON with a path, a list of captions and a teacher; "
            "mend or delete that line"
        )

    def _location(self, record: Record) -> str:
        return os.path.normpath(os.path.join(self.folder, record["path"]))

    def spell(self, location: str) -> str:
        """Relative to the file's folder, so that the two can move together."""
        try:
            return Path(os.path.relpath(location, self.folder)).as_posix()
        except ValueError:  # another drive
            return location

    def follow(self, digests: Mapping[str, str]) -> None:
        """Given photos' digests by location, move the records of those renamed, and set aside those replaced."""
        stale = [
            location
            for location, record in self.records.items()
            if location in digests and record.get("sha256", digests[location]) != digests[location]
        ]
        lost = [each for each in self.records if each not in digests and not os.path.exists(each)]
        homeless = {self.records[each].get("sha256"): (each, self.records[each]) for each in [*lost, *stale]}
        replaced = {location: self.records.pop(location) for location in stale}
        further = [record for record in self._others if self._location(record) in replaced]
        self._others = [record for record in self._others if self._location(record) not in replaced]
        moved = False
        for location, digest in digests.items():
            if location not in self.records and digest in homeless:
                former, record = homeless.pop(digest)
                if self.records.get(former) is record:
                    del self.records[former]
                replaced.pop(former, None)
                self.records[location], moved = record | {"path": self.spell(location)}, True
        if aside := [*replaced.values(), *further]:
            # Their captions may be a person's, and the photo only tagged or turned.
            _append(self._aside, _lines(aside))
            log.warning(
                "Some photos have changed, so %d of the file's lines have moved to %s",
                len(aside),
                self._aside,
            )
        if stale or moved:
            self.save()

    def append(self, records: Sequence[Record]) -> None:
        _append(self.path, _lines(records))
        self.records.update((self._location(record), record) for record in records)

    def save(self) -> None:
        """Write `records` again after a change to them."""
        others = [record for record in self._others if self._location(record) in self.records]
        with writing(self.path) as temporary:
            temporary.write_bytes(_lines([*self.records.values(), *others]))


def _append(path: Path, lines: bytes) -> None:
    with path.open("ab") as file:
        file.write(lines)
        file.flush()
        os.fsync(file.fileno())


def _lines(records: Iterable[Record]) -> bytes:
    return "".join(f"{json.dumps(record)}\n" for record in records).encode()


def _is_torn(line: bytes) -> bool:
    """Whether this could be the start of a record that a kill interrupted."""
    return bool(line) and _OPENING.startswith(line[: len(_OPENING)]) and bool(_UNFINISHED.fullmatch(line))


@contextmanager
def open_labels(path: Path) -> Iterator[LabelsFile]:
    """Start a labels file or go on with one, keeping other runs out. Any other file is refused."""
    from filelock import FileLock, Timeout  # here, so that a missing extra is reported by the command

    if is_stream(path) or path.suffix.lower() not in SUFFIXES:
        raise EdgecapError(
            f"--out {path} must be a file whose name ends in .jsonl, to resume and to train from"
        )
    guard_outputs([path], ours=lambda _: True)  # reading it is the check
    real = Path(os.path.realpath(path))
    real.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(real.with_name(f".{real.name}.lock"), timeout=0):
            yield LabelsFile(path)
    except Timeout as error:
        raise EdgecapError(f"another run is writing {path}; wait for it, or choose another --out") from error
