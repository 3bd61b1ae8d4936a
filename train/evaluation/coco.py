"""Results and references in COCO's format."""

import hashlib
import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from runtime.errors import EdgecapError
from runtime.files import marked, write_json
from runtime.folders.drafts import draft_hash
from runtime.folders.image_ids import ImageIds
from runtime.images import has_image_suffix
from train.datasets import SPLITS, Dataset, Example
from train.datasets.annotations import MAX_CAPTION
from train.datasets.names import fold
from train.datasets.path_index import PathIndex, parts_of

log = logging.getLogger("edgecap")
ImageId = int | str
SAVED = "References saved by edgecap evaluate"
SHAPE = '[{"image_id": 42, "caption": "a dog"}, ...]'


class ResultRecord(NamedTuple):
    caption: str
    unsure: bool | None  # None if the file does not say


def read_results(path: Path, dataset: Dataset, wanted: Sequence[Example]) -> dict[ImageId, ResultRecord]:
    """The file's captions by `Example.id`. It must caption each wanted image, and no image twice."""
    names, records = _Names(dataset), _records(path)
    captions, unknown = {}, []
    numbers: dict[ImageId, int] = {}
    for number, (name, caption) in enumerate(records, 1):
        found = names.find(name)
        if len(found) > 1:
            raise EdgecapError(
                f"{path}, record {number}: {name!r} could be {found[0]!r} or {found[1]!r}; write the one you mean"
            )
        if not found:
            unknown.append(name)
        elif found[0] in captions:
            raise EdgecapError(
                f"{path} captions {name!r} twice, in records {numbers[found[0]]} and {number}; "
                "keep one caption for each image"
            )
        else:
            captions[found[0]], numbers[found[0]] = caption, number
    if unknown and (unknown := _not_on_disk(unknown, dataset)):
        raise EdgecapError(
            f"{path} has {len(unknown)} image(s) that {dataset.source} lacks, such as {unknown[0]!r}; "
            "check --data, and write each image_id as the data set's id or the file name"
        )
    if missing := [example.id for example in wanted if example.id not in captions]:
        covered = [s for s in SPLITS if (held := getattr(dataset, s)) and all(e.id in captions for e in held)]
        raise EdgecapError(
            f"{path} has no caption for {len(missing)} of the {len(wanted)} images to score, such as "
            f"{missing[0]!r}; " + (f"pass --split {covered[-1]}" if covered else "add them, or check --split")
        )
    if len(records) > len(wanted):
        log.info("%s: %d captions of other images are left out", path, len(records) - len(wanted))
    return captions


def _records(path: Path) -> list[tuple[ImageId, ResultRecord]]:
    try:
        records = json.loads(path.read_bytes())
    except UnicodeDecodeError as error:
        raise EdgecapError(f"{path} is not UTF-8 text; save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise EdgecapError(f"{path} is not JSON ({error}); a results file is {SHAPE}") from error
    if not isinstance(records, list):
        raise EdgecapError(f"{path} does not hold a list; a results file is {SHAPE}")
    for number, record in enumerate(records, 1):
        for key, kinds, what in (
            ("image_id", (int, str), "a whole number or text"),
            ("caption", (str,), "text"),
        ):
            if not isinstance(record, dict) or type(record.get(key)) not in kinds:
                raise EdgecapError(f'{path}, record {number}: "{key}" must be there, as {what}: {SHAPE}')
        if len(record["caption"]) > MAX_CAPTION:
            raise EdgecapError(
                f"{path}, record {number}: a caption is over {MAX_CAPTION} characters; shorten it"
            )
    return [
        (record["image_id"], ResultRecord(record["caption"], _mark(record.get("unsure"))))
        for record in records
    ]


def _mark(value: object) -> bool | None:
    return value if isinstance(value, bool) else None


class _Names:
    """An image goes by its id, or else by its file name: in any case, with or without folders and extension."""

    def __init__(self, dataset: Dataset) -> None:
        examples, ids = dataset.split("all"), ImageIds()
        self._ids = {str(example.id): example.id for example in examples}
        self._paths: PathIndex[ImageId] = PathIndex()
        for example in examples:
            names = [example.path.name, str(ids.of(str(example.path)))]
            names += [example.id] if isinstance(example.id, str) else []
            for name in names:
                self._paths.add(parts_of(name), example.id)

    def find(self, name: ImageId) -> list[ImageId]:
        if str(name) in self._ids:
            return [self._ids[str(name)]]
        return list(dict.fromkeys(self._paths.at_end_of(_parts(name))))


def _parts(name: ImageId) -> tuple[str, ...]:
    return parts_of(str(name).strip()) or ("",)


def _not_on_disk(names: list[ImageId], dataset: Dataset) -> list[ImageId]:
    """Whoever captions a data set's folder also captions the photos in it that have no references."""
    folders, ids = {example.path.parent for example in dataset.split("all")}, ImageIds()
    photos = [path for folder in folders for path in folder.iterdir() if has_image_suffix(path.name)]
    known = {fold(str(name)) for path in photos for name in (path.name, path.stem, ids.of(str(path)))}
    return [name for name in names if fold(_parts(name)[-1]) not in known]


def write_results(
    path: Path, examples: Sequence[Example], captions: Sequence[str], unsure: Sequence[bool] | None = None
) -> None:
    records = [
        {"image_id": example.id, "caption": _line(text)} | ({"unsure": unsure[index]} if unsure else {})
        for index, (example, text) in enumerate(zip(examples, captions, strict=True))
    ]
    write_json(path, [record | {"draft": draft_hash(str(record["caption"]))} for record in records])


def write_references(path: Path, examples: Sequence[Example]) -> None:
    pairs = [(example, text) for example in examples for text in example.captions]
    annotations = [
        {"id": number, "image_id": example.id, "caption": _line(text)}
        | ({"teacher": example.teacher} if example.teacher else {})
        for number, (example, text) in enumerate(pairs, 1)
    ]
    images = [{"id": example.id, "file_name": example.path.name} for example in examples]
    info = {"description": SAVED, "sha256": _digest(annotations)}
    write_json(
        path, {"info": info, "licenses": [], "type": "captions", "images": images, "annotations": annotations}
    )


def is_saved(path: Path) -> bool:
    """Whether a file is as `write_results` or `write_references` left it, with no caption changed since."""
    if not marked(b'"image_id"', b'"draft"')(path) and not marked(SAVED.encode())(path):
        return False
    try:
        saved = json.loads(path.read_bytes())
        if isinstance(saved, list):
            return all(record["draft"] == draft_hash(record["caption"]) for record in saved)
        return bool(saved["info"]["sha256"] == _digest(saved["annotations"]))
    except (ValueError, LookupError, TypeError, AttributeError):
        return False


def _digest(annotations: object) -> str:
    return hashlib.sha256(json.dumps(annotations).encode()).hexdigest()


def _line(text: str) -> str:
    """In pycocoevalcap, a carriage return moves every later caption to the wrong image."""
    return " ".join(text.split())
