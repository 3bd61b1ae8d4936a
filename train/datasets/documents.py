"""JSON: COCO, VizWiz, Karpathy's splits, labels files, and records such as Hugging Face's metadata."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from runtime.errors import EdgecapError
from runtime.images import has_image_suffix
from train.datasets.annotations import Annotations, NotAnnotationsError, Record, gather
from train.datasets.names import Columns, find_columns, is_caption_column, split_of_value
from train.datasets.text import numbered_lines

log = logging.getLogger("edgecap")


def read_json(path: Path, text: str) -> Annotations:
    document = parse_json(path, text)
    if isinstance(document, list):
        return _read_records("json", path, enumerate(document, 1), "record")
    if isinstance(document, dict) and isinstance(document.get("images"), list):
        try:
            return _read_images(path, document)
        except KeyError as error:
            raise EdgecapError(f"{path} has an entry without {error}; add it or remove the entry") from error
        except (TypeError, AttributeError) as error:
            raise EdgecapError(
                f"{path} has an entry of the wrong type ({error}); see the COCO or Karpathy layout"
            ) from error
    if isinstance(document, dict) and any(map(has_image_suffix, document)):
        return gather("json", path, (_record(name, value, path) for name, value in document.items()))
    raise NotAnnotationsError(f"{path} has no list of images or of caption records")


def read_json_lines(path: Path, text: str) -> Annotations:
    return _read_records(
        "huggingface" if path.stem == "metadata" else "jsonl", path, _rows(path, text), "line"
    )


def _rows(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    unended, row = text.count("\n") + 1, None
    for number, line in numbered_lines(text):
        try:
            row = parse_json(path, line, number)
        except EdgecapError:
            if number != unended or not (isinstance(row, dict) and "teacher" in row):
                raise
            log.warning(f"{path} line {number} is unfinished or mistyped, and left out")
        else:
            yield number, row


class _RepeatedKeyError(ValueError):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """`json` keeps only the last value of a repeated key."""
    found = dict(pairs)
    if len(found) < len(pairs):
        grouped = defaultdict(list)
        for key, value in pairs:
            grouped[key].append(value)
        for key, values in grouped.items():
            if any(value != values[0] for value in values):
                if not (has_image_suffix(key) or is_caption_column(key)):
                    raise _RepeatedKeyError(key)
                found[key] = [item for value in values for item in _listed(value)]
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def parse_json(path: Path, text: str, line: int | None = None) -> Any:
    """`text` is the whole file, or its line of that number."""
    where = f"{path} line {line}" if line else path
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        raise EdgecapError(
            f"{path} line {line or error.lineno} is not valid JSON ({error.msg}); "
            "mend it, or fetch the file again if it was cut short"
        ) from error
    except _RepeatedKeyError as error:
        raise EdgecapError(
            f"{where} gives the key {error.args[0]!r} twice in one object; keep one"
        ) from error
    except ValueError as error:
        raise EdgecapError(f"{where} has a number of thousands of digits; remove it") from error
    except RecursionError as error:
        raise EdgecapError(
            f"{where} is nested too deeply to be captions; mend it, or move it away"
        ) from error


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _texts(value: Any, where: str) -> tuple[str, ...]:
    texts = [item for item in _listed(value) if item is not None]
    if not set(map(type, texts)) <= {str}:
        stray = next(item for item in texts if not isinstance(item, str))
        shown = "a nested list or object" if isinstance(stray, list | dict) else f"{stray!r:.60}"
        raise EdgecapError(f"{where}: {shown} is not text; write a string or a list of strings")
    return tuple(texts)


def _record(name: str, captions: Any, path: Path) -> Record:
    where = f"{path}, {name}"
    return Record(name, _texts(captions, where), where)


def _id(value: Any) -> Any:
    """Data frames write the id 12 as 12.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _read_images(path: Path, document: dict[str, Any]) -> Annotations:
    images, annotations = document["images"], document.get("annotations") or []
    if any("sentences" in image for image in images):
        return gather("karpathy", path, (_karpathy_record(path, image) for image in images))
    if not any("caption" in annotation for annotation in annotations):
        raise NotAnnotationsError(f"{path} lists images but no captions")
    vizwiz = any("is_precanned" in annotation for annotation in annotations)
    return gather("vizwiz" if vizwiz else "coco", path, _coco_records(path, images, annotations))


def _karpathy_record(path: Path, image: dict[str, Any]) -> Record:
    captions = [
        sentence["raw"] if "raw" in sentence else " ".join(sentence["tokens"])
        for sentence in image["sentences"]
    ]
    record = _record("/".join(filter(None, (image.get("filepath"), image["filename"]))), captions, path)
    split = split_of_value(image.get("split") or "", record.where)
    return record._replace(split=split, id=_id(image.get("cocoid")))


def _coco_records(path: Path, images: list[Any], annotations: list[Any]) -> Iterator[Record]:
    by_id: dict[str, Record] = {}
    for image in images:
        number = _id(image["id"])
        record = Record(image["file_name"], (), f"{path}, image {number}", id=number)
        if by_id.setdefault(str(record.id), record) != record:
            raise EdgecapError(f"{path} gives the id {record.id} to two images; give each its own")
        yield record
    for annotation in annotations:
        if not (annotation.get("is_rejected") or annotation.get("is_precanned")):
            key = str(_id(annotation["image_id"]))
            # Captions for an id that is not listed are counted with the missing images.
            record = by_id.get(key) or Record(f"image_id {key}", (), f"{path}, image {key}")
            captions, teacher = _texts(annotation["caption"], record.where), _field(annotation, "teacher")
            yield Record(record.name, captions, record.where, id=record.id, teacher=teacher or None)


@lru_cache(maxsize=64)
def _columns(keys: tuple[str, ...]) -> Columns | None:
    # A bare image_id marks a COCO results file: a model's captions, which are not references.
    return find_columns("" if key == "image_id" else key for key in keys)


def _field(row: dict[str, Any], key: str) -> str | None:
    return str(row[key] or "") if key in row else None


def _read_records(format: str, path: Path, rows: Iterable[tuple[int, Any]], unit: str) -> Annotations:
    records, strays, drafted, file = [], [], False, str(path)
    for number, row in rows:
        where = f"{file} {unit} {number}"
        if isinstance(row, dict) and "error" in row and not _columns(tuple(row)):  # an unreadable image
            row = {"caption": None, **row}
        columns = _columns(tuple(row)) if isinstance(row, dict) else None
        values = list(row.values()) if columns else []
        if columns is None or type(name := _id(values[columns.image])) not in (str, int):
            strays.append(where)
            continue
        captions = tuple(text for index in columns.captions for text in _texts(values[index], where))
        split = None if columns.split is None else split_of_value(str(values[columns.split] or ""), where)
        teacher = _field(row, "teacher") or None
        sha256 = _field(row, "sha256") if teacher else None
        records.append(Record(str(name), captions, where, split, None, _field(row, "draft"), teacher, sha256))
        drafted |= columns.drafted
    if strays:
        kind = EdgecapError if records else NotAnnotationsError
        raise kind(f"{strays[0]} lacks an image or a caption; give it the keys file_name and text")
    return gather("labels" if any(record.teacher for record in records) else format, path, records, drafted)
