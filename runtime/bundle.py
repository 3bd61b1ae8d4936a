"""A bundle: a folder with a manifest, ONNX graphs for each precision, and probes. See `docs/formats.md`."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from runtime.beams import Postprocessor
from runtime.errors import BundleError
from runtime.files import sha256
from runtime.locate import (
    MANIFEST,
)
from runtime.manifest import FORMAT, Attention, DecoderGraph, Manifest, Precision, manifest_digest
from runtime.options import DEFAULT_BEAM, Search
from runtime.vocabulary import Vocabulary

_REMEDY = "copy the bundle again, or export it again"


def read_manifest(folder: Path) -> Manifest:
    file = folder / MANIFEST
    try:
        content = json.loads(file.read_bytes())
        if content["format"] > FORMAT:
            raise BundleError(
                f"{file} has format {content['format']}, newer than this edgecap reads; upgrade edgecap"
            )
        if content["digest"] != manifest_digest(content):
            raise BundleError(f"{file} has been altered; {_REMEDY}")
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise BundleError(f"{file} is damaged, or is not an edgecap manifest; {_REMEDY}") from error
    try:
        return Manifest.parse(content)
    except ValueError as error:
        raise BundleError(f"{file} is damaged: {error}; {_REMEDY}") from error


@dataclass(frozen=True)
class Bundle:
    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, path: Path) -> "Bundle":
        manifest = read_manifest(path)
        for name, file in manifest.files.items():
            if not (path / name).is_file():
                raise BundleError(f"{path / name} is missing; {_REMEDY}")
            if (path / name).stat().st_size != file.bytes:
                raise BundleError(f"{path / name} has been altered or cut short; {_REMEDY}")
        return cls(path, manifest)

    def read(self, name: str) -> bytes:
        """A file's content, checked against its hash."""
        content = (self.path / name).read_bytes()
        if hashlib.sha256(content).hexdigest() != self.manifest.files[name].sha256:
            raise BundleError(f"{self.path / name} has been altered; {_REMEDY}")
        return content

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def size(self) -> int:
        return self.manifest.image.size

    @property
    def decoders(self) -> list[DecoderGraph]:
        return self.manifest.decoders

    @property
    def precisions(self) -> dict[str, Precision]:
        return self.manifest.precisions

    @property
    def graphs(self) -> list[str]:
        return self.manifest.graphs

    @property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(tuple(self.manifest.vocabulary))

    def search(self, beam: int = DEFAULT_BEAM, direction: str = "combined") -> Search:
        return Search(beam, self.manifest.search.max_steps, self.manifest.search.length_penalty, direction)

    def postprocessor(self) -> Postprocessor:
        manifest, attention = self.manifest, self.manifest.attention or Attention(0, False)
        return Postprocessor(
            self.vocabulary,
            manifest.search.length_penalty,
            manifest.evidence_weights,
            attention.grid,
            attention.sentinel,
            manifest.unsure_below,
        )

    @property
    def source(self) -> Path | None:
        """The checkpoint that this was exported from, if it is still in its place."""
        relative = self.manifest.checkpoint.path
        file = Path(os.path.normpath(self.path.resolve() / relative)) if relative else None
        return file if file and file.is_file() else None

    def made_from(self, checkpoint: Path) -> bool:
        return sha256(checkpoint) == self.manifest.checkpoint.sha256
