"""Built engines on disk. A file's name says what it was built from and for, and its head is its own hash."""

import hashlib
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from runtime.backends.tensorrt_builder import Target, build, library
from runtime.bundle import Bundle
from runtime.files import cache_folder, replacing
from runtime.manifest import graph_file

log = logging.getLogger("edgecap")
RECIPE = 1  # raise it when the builder's settings change
_HEAD = hashlib.sha256().digest_size


class EngineCache:
    def __init__(self, bundle: Bundle, precision: str, target: Target) -> None:
        self.bundle, self.precision, self.target = bundle, precision, target
        self.folder = cache_folder("tensorrt")

    def path(self, graph: str) -> Path:
        digest = self.bundle.manifest.files[graph_file(self.precision, graph)].sha256
        key = self._key(RECIPE, digest, self.target.beam, self.target.profiles)
        return self.folder / f"{graph}-{self.precision}-{key}.engine"

    def _key(self, *parts: object) -> str:
        return hashlib.sha256(repr((library().version, self.target.gpu, parts)).encode()).hexdigest()[:24]

    def engine(self, graph: str, load: Callable[[bytes], Any]) -> Any:
        """What `load` makes of the stored engine or, if there is none or it gives None, of a new one."""
        lib, path = library(), self.path(graph)
        if plan := _read(path):
            if (engine := load(plan)) is not None:
                return engine
            log.warning("%s refuses %s; it will be made again", lib.version, path)
        log.info(
            "Building the %s engine of %s for the %s with %s. This may take minutes, once for each model and beam",
            *(graph, self.bundle.name, self.target.gpu.name, lib.version),
        )
        timings = self.folder / f"{self._key()}.timings"
        content = self.bundle.read(graph_file(self.precision, graph))
        plan, measured = build(content, self.target, _read(timings))
        try:
            _write(path, plan)
            if measured:
                _write(timings, measured)
        except OSError as error:
            log.warning(
                "The engine cannot be kept in %s (%s), so the next run builds it again; "
                "set EDGECAP_CACHE to a folder that you can write to",
                *(self.folder, error.strerror),
            )
        return lib.checked(load(plan), "load the engine")


def _read(path: Path) -> bytes:
    """Empty unless the file is whole: TensorRT trusts what it is given, and may crash on a damaged engine."""
    try:
        content = path.read_bytes()
    except OSError:
        return b""
    if hashlib.sha256(body := content[_HEAD:]).digest() == content[:_HEAD]:
        return body
    log.warning("%s is damaged; it will be made again", path)
    return b""


def _write(path: Path, content: bytes) -> None:
    """Processes that build at once need no lock: each renames a whole file into place."""
    with replacing(path) as temporary:
        temporary.write_bytes(hashlib.sha256(content).digest() + content)
