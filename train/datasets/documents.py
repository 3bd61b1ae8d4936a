"""JSON: COCO, VizWiz, Karpathy's splits, and lists or lines of records such as Hugging Face's metadata."""

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any

from runtime.errors import EdgecapError
from runtime.images import has_image_suffix
from train.datasets.annotations import Annotations, NotAnnotationsError, Record, gather
from train.datasets.names import Columns, find_columns, split_of_value


def read_json(path: Path, text: str) -> Annotations:
    document = _parse(path, text)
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
        records = (Record(name, _texts(value, f"{path}, {name}")) for name, value in document.items())
        return gather("json", path, records)
    raise NotAnnotationsError(f"{path} has no list of images or of caption records")


def read_json_lines(path: Path, text: str) -> Annotations:
    lines = enumerate(text.split("\n"), 1)
    rows = ((number, _parse(path, line, number)) for number, line in lines if line.strip())
    return _read_records("huggingface" if path.stem == "metadata" else "jsonl", path, rows, "line")


def _parse(path: Path, text: str, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise EdgecapError(
            f"{path} line {first_line + error.lineno - 1} is not valid JSON ({error.msg}); "
            "mend it, or fetch the file again if it was cut short"
        ) from error


def _texts(value: Any, where: str) -> tuple[str, ...]:
    texts = tuple(item for item in (value if isinstance(value, list) else [value]) if item is not None)
    if not all(isinstance(text, str) for text in texts):
        raise EdgecapError(f"{where}: {value!r:.60} is not text; write a string or a list of strings")
    return texts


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
    name = "/".join(filter(None, (image.get("filepath"), image["filename"])))
    where = f"{path}, {name}"
    captions = [
        sentence["raw"] if "raw" in sentence else " ".join(sentence["tokens"])
        for sentence in image["sentences"]
    ]
    split = split_of_value(image.get("split") or "", where)
    return Record(name, _texts(captions, where), split, _id(image.get("cocoid")))


def _coco_records(path: Path, images: list[Any], annotations: list[Any]) -> Iterator[Record]:
    by_id: dict[str, Record] = {}
    for image in images:
        record = Record(image["file_name"], (), id=_id(image["id"]))
        if by_id.setdefault(str(record.id), record) != record:
            raise EdgecapError(f"{path} gives the id {record.id} to two images; give each its own")
        yield record
    for annotation in annotations:
        if not (annotation.get("is_rejected") or annotation.get("is_precanned")):
            key = str(_id(annotation["image_id"]))
            # Captions for an id that is not listed are counted with the missing images.
            record = by_id.get(key) or Record(f"image_id {key}", ())
            yield Record(record.name, _texts(annotation["caption"], f"{path}, image {key}"), id=record.id)


@lru_cache(maxsize=64)
def _columns(keys: tuple[str, ...]) -> Columns | None:
    # A bare image_id marks a COCO results file: a model's captions, which are not references.
    return find_columns("" if key == "image_id" else key for key in keys)


def _read_records(format: str, path: Path, rows: Iterable[tuple[int, Any]], unit: str) -> Annotations:
    records, strays = [], []
    for number, row in rows:
        where = f"{path} {unit} {number}"
        if isinstance(row, dict) and "error" in row:  # an image that `runtime.caption` could not read
            row = {"caption": None, **row}
        columns = _columns(tuple(row)) if isinstance(row, dict) else None
        if columns is None:
            strays.append(where)
            continue
        values = list(row.values())
        captions = tuple(text for index in columns.captions for text in _texts(values[index], where))
        split = "" if columns.split is None else str(values[columns.split] or "")
        records.append(Record(str(values[columns.image]), captions, split_of_value(split, where)))
    if strays:
        kind = EdgecapError if records else NotAnnotationsError
        raise kind(f"{strays[0]} lacks an image or a caption; give it the keys file_name and text")
    return gather(format, path, records)
