"""How one photo's result is spelt in each output format."""

import csv
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterable

from runtime.folders.drafts import draft_hash
from runtime.folders.image_ids import ImageIds
from runtime.folders.walk import Photo
from runtime.result import Caption, Result

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Format:
    """A file is `header`, its non-empty records with `separator` between them, then `footer`."""

    name = ""
    suffix = ""
    header = separator = footer = b""

    def survey(self, locations: Iterable[str]) -> None:
        """Look, if need be, at every photo that the output will hold."""

    def record(self, photo: Photo, result: Result) -> bytes:
        raise NotImplementedError


class Text(Format):
    name, suffix = "text", ".txt"

    def record(self, photo: Photo, result: Result) -> bytes:
        if not isinstance(result, Caption):
            return b""
        return f"{one_line(photo.path)}\t{one_line(result.marked)}\n".encode(errors="surrogateescape")


class JsonLines(Format):
    name, suffix = "jsonl", ".jsonl"

    def record(self, photo: Photo, result: Result) -> bytes:
        if not isinstance(result, Caption):
            return _json({"path": photo.path, "error": str(result)}) + b"\n"
        fields = {"path": photo.path, "caption": result.text, "confidence": round(result.confidence, 4)}
        fields |= {"unsure": result.unsure, "draft": draft_hash(result.text)}
        return _json(fields | {"cut_off": True} if result.cut_off else fields) + b"\n"


class Csv(Format):
    name, suffix = "csv", ".csv"
    header = b"path,caption,confidence,error,unsure,draft\r\n"

    def record(self, photo: Photo, result: Result) -> bytes:
        if not isinstance(result, Caption):
            cells = [photo.path, "", "", str(result), "", ""]
        else:
            text = one_line(result.text)
            cells = [photo.path, text, f"{result.confidence:.4f}", "", str(result.unsure).lower()]
            cells.append(draft_hash(text))
        row = io.StringIO()
        # Spreadsheets run a cell that starts with one of these as a formula.
        csv.writer(row).writerow(f"'{cell}" if cell.startswith(tuple("=+-@\t\r")) else cell for cell in cells)
        return row.getvalue().encode(errors="surrogateescape")


class Coco(Format):
    name, suffix = "coco", ".json"
    header, separator, footer = b"[\n", b",\n", b"\n]\n"

    def __init__(self) -> None:
        self._ids = ImageIds()
        self._shared: frozenset[int | str] = frozenset()

    def survey(self, locations: Iterable[str]) -> None:
        counts = Counter(map(self._ids.of, locations))
        self._shared = frozenset(image_id for image_id, count in counts.items() if count > 1)

    def record(self, photo: Photo, result: Result) -> bytes:
        if not isinstance(result, Caption):
            return b""
        image_id = self._ids.of(photo.location)
        if image_id in self._shared:
            image_id = os.path.join(os.curdir, photo.path) if photo.path == photo.name else photo.path
        fields = {"image_id": image_id, "caption": result.text}
        return _json(fields | {"unsure": result.unsure, "draft": draft_hash(result.text)})


FORMATS: dict[str, type[Format]] = {kind.name: kind for kind in (Text, JsonLines, Csv, Coco)}


def one_line(text: str) -> str:
    """Spell out tabs, line breaks and terminal escapes."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def _json(fields: object) -> bytes:
    # A name that is not UTF-8 holds lone surrogates, whose backslash form is JSON's own escape.
    text = _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(fields, ensure_ascii=False))
    return text.encode(errors="backslashreplace")
