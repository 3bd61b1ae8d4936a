"""A bundle's `manifest.json`, as checked values. See `docs/formats.md`."""

import hashlib
import json
import math
from dataclasses import MISSING, asdict, dataclass, fields, is_dataclass
from pathlib import PurePosixPath
from types import NoneType, UnionType
from typing import Any, get_args, get_origin

from runtime.options import PRECISIONS

FORMAT = 1
ENCODER, PROBES, SATURATION = "encoder", "probes.npz", "int8/saturation.onnx"


def graph_file(precision: str, graph: str) -> str:
    return f"{precision}/{graph}.onnx"


def manifest_digest(content: dict[str, Any]) -> str:
    """Over the content, not the bytes, so that changed line endings do no harm."""
    content = {key: value for key, value in content.items() if key != "digest"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class SourceCheckpoint:
    sha256: str
    path: str | None  # relative to the bundle


@dataclass(frozen=True)
class ImageInput:
    size: int
    colour: str = "rgb"
    resize: str = "squash"
    filter: str = "bicubic"


@dataclass(frozen=True)
class SearchSettings:
    beam: int
    max_steps: int
    length_penalty: float


@dataclass(frozen=True)
class Attention:
    grid: int
    sentinel: bool


@dataclass(frozen=True)
class DecoderGraph:
    graph: str
    reversed: bool
    state: dict[str, int]  # each tensor's size, after `[batch, beam]`
    memory: dict[str, list[int]]  # each tensor's shape, after `[batch]`
    attention: int | None  # weights per word


@dataclass(frozen=True)
class Precision:
    tolerance: float  # on the probes, in log-probability per word
    default: bool  # whether `auto` may take it
    validation_loss: float | None  # in CIDEr
    float: str  # the type of state, memory and attention
    openvino: bool = False  # whether OpenVINO runs its encoder, and faster than ONNX Runtime


@dataclass(frozen=True)
class File:
    bytes: int
    sha256: str


@dataclass(frozen=True)
class Manifest:
    """A field with a default may be absent from the file, and keys that are no field are ignored."""

    name: str
    checkpoint: SourceCheckpoint
    image: ImageInput
    search: SearchSettings
    encoder_gflops: float
    evidence_weights: list[float]
    attention: Attention | None
    decoders: list[DecoderGraph]
    precisions: dict[str, Precision]
    calibrated: bool
    files: dict[str, File]
    vocabulary: list[str]
    unsure_below: float | None = None  # the confidence under which a caption is unsure
    digest: str = ""

    @classmethod
    def parse(cls, content: dict[str, Any]) -> "Manifest":
        """Raises `ValueError`, naming the key at fault."""
        manifest: Manifest = _parsed(cls, content, "")
        listed = manifest.files.keys()
        sound = {
            "image.size": manifest.image.size > 0,
            "search.max_steps": manifest.search.max_steps > 0,
            "evidence_weights": len(manifest.evidence_weights) == 2,
            "decoders": bool(manifest.decoders),
            "precisions": manifest.precisions.keys() <= set(PRECISIONS)
            and all(one.float in ("float16", "float32") for one in manifest.precisions.values()),
            "files": listed >= manifest.needed_files() and all(map(_is_inside, listed)),
            "vocabulary": bool(manifest.vocabulary),
            "unsure_below": 0 <= (manifest.unsure_below or 0) <= 1,
        }
        if key := next((key for key, holds in sound.items() if not holds), None):
            raise ValueError(f"{key} is not valid")
        return manifest

    @property
    def graphs(self) -> list[str]:
        return [ENCODER, *(decoder.graph for decoder in self.decoders)]

    def needed_files(self) -> set[str]:
        graphs = {graph_file(precision, graph) for precision in self.precisions for graph in self.graphs}
        return {PROBES, *graphs, *[SATURATION] * ("int8" in self.precisions)}

    def text(self) -> str:
        """The file's content, with a new digest."""
        content = {"format": FORMAT, **asdict(self)}
        return json.dumps(content | {"digest": manifest_digest(content)}, indent=1)


def _is_inside(name: str) -> bool:
    path = PurePosixPath(name.replace("\\", "/"))
    return not (path.is_absolute() or ".." in path.parts or ":" in name)


def _parsed(kind: Any, value: Any, key: str) -> Any:
    """A JSON value as the annotated type `kind`."""
    if type(value) is kind and kind is not float:
        return value
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is float and type(value) in (int, float) and math.isfinite(value):
        return float(value)
    if origin is UnionType and arguments[1] is NoneType:
        return None if value is None else _parsed(arguments[0], value, key)
    if origin is list and isinstance(value, list):
        return [_parsed(arguments[0], item, key) for item in value]
    if origin is dict and isinstance(value, dict):
        return {name: _parsed(arguments[1], item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(kind, type) and is_dataclass(kind) and isinstance(value, dict):
        given = [field for field in fields(kind) if field.name in value or field.default is MISSING]
        return kind(
            **{
                f.name: _parsed(f.type, value.get(f.name, MISSING), f"{key}.{f.name}".lstrip("."))
                for f in given
            }
        )
    raise ValueError(f"{key} is {'missing' if value is MISSING else 'not valid'}")
