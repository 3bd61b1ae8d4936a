"""An annotation file's bytes as text."""

import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from runtime.errors import EdgecapError

MAX_CHARACTERS = 10**9  # seven times Karpathy's COCO file
COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open}


def kind_of(name: str) -> str:
    """The suffix in lower case: ".jsonl" for `labels.jsonl` and for `labels.JSONL.xz`."""
    return Path(re.sub(r"\.(gz|xz)$", "", name.lower())).suffix


def read_text(path: Path) -> str:
    """Bytes that are not UTF-8 are kept, since a file name may hold them. A caption may not."""
    if path.exists() and not path.is_file():
        raise EdgecapError(f"{path} is a pipe or a device; save the captions in a file")
    opener = COMPRESSED.get(path.suffix.lower(), open)
    try:
        if path.stat().st_size > MAX_CHARACTERS:
            raise _too_large(path)
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            text: str = file.read(MAX_CHARACTERS + 1)
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise EdgecapError(f"{path} cannot be read ({cause}); mend it, or move it away") from error
    if len(text) > MAX_CHARACTERS:
        raise _too_large(path)
    if "\0" in text[:100]:  # UTF-16, or not text at all
        raise EdgecapError(f"{path} is not UTF-8 text; save it as UTF-8")
    return text


def _too_large(path: Path) -> EdgecapError:
    return EdgecapError(
        f"{path} holds over {MAX_CHARACTERS // 10**9} GB of text; split it into several files"
    )


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank."""
    return [line for _, line in numbered_lines(read_text(path))]


def numbered_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped. Unlike `splitlines`, only line ends end a line."""
    return ((number, line) for number, line in enumerate(map(str.strip, text.split("\n")), 1) if line)
