"""Published word vectors: GloVe's and fastText's text files, and word2vec's text and binary ones."""

import lzma
import zipfile
import zlib
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np

from runtime.errors import EdgecapError
from train.datasets.text import COMPRESSED, kind_of

MAX_LINE = 1 << 20  # bytes


def read_word_vectors(path: Path, words: Collection[str]) -> dict[str, np.ndarray]:
    """The vectors that the file has for these lower-case words. One that it has only with capitals counts too."""
    wanted = {word.encode(): word for word in words}
    for word in words:
        wanted.setdefault(word.capitalize().encode(), word)
    vectors: dict[bytes, np.ndarray] = {}
    try:
        with _opened(path) as file:
            read = _binary if kind_of(path.name) == ".bin" else _text
            for spelling, vector in read(path, file, wanted):
                vectors.setdefault(spelling, vector)
    except (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile) as error:
        raise EdgecapError(f"{path} cannot be read ({error}); fetch it again") from error
    found: dict[str, np.ndarray] = {}
    for spelling, word in wanted.items():
        if spelling in vectors:
            found.setdefault(word, vectors[spelling])
    if not found or not all(np.isfinite(vector).all() for vector in found.values()):
        raise EdgecapError(f"{path} has no usable vectors for the captions' words; is it a word-vector file?")
    return found


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() != ".zip":
        with COMPRESSED.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        if len(names := archive.namelist()) != 1:
            raise EdgecapError(f"{path} holds {len(names)} files; unpack it, and pass the one you want")
        with archive.open(names[0]) as file:
            yield file


def _size_in_header(line: bytes) -> int | None:
    """word2vec's and fastText's files begin with the number of words and the size of a vector."""
    fields = line.split()
    is_header = len(fields) == 2 and all(field.isdigit() and len(field) < 10 for field in fields)
    return int(fields[1]) if is_header else None


def _text(path: Path, file: IO[bytes], wanted: Collection[bytes]) -> Iterator[tuple[bytes, np.ndarray]]:
    """As bytes, since published files hold broken UTF-8, and words that Unicode counts as spaces."""
    first = file.readline(MAX_LINE).removeprefix(BOM_UTF8)
    size = _size_in_header(first)
    lines = chain([b"" if size else first], iter(lambda: file.readline(MAX_LINE), b""))
    for number, line in enumerate(lines, 1):
        word, *rest = line.split(maxsplit=1) or [b""]
        if word not in wanted:
            continue
        fields = b"".join(rest).split()
        if size and len(fields) > size and not _is_number(fields[0]):
            continue  # a word with a space in it, such as glove.840B's "at name@domain.com"
        size = size or len(fields)
        if not fields or len(fields) != size or not all(map(_is_number, fields)):
            raise EdgecapError(
                f"{path} line {number} is not a word and {size or 'its'} numbers; "
                "pass GloVe's, fastText's or word2vec's file as it was published"
            )
        yield word, np.array(list(map(float, fields)), np.float32)


def _is_number(field: bytes) -> bool:
    try:
        float(field)
    except ValueError:
        return False
    return True


def _binary(path: Path, file: IO[bytes], wanted: Collection[bytes]) -> Iterator[tuple[bytes, np.ndarray]]:
    """After the header, each entry is a word, a space and the vector in float32."""
    if not (size := _size_in_header(file.readline(100))) or size > MAX_LINE:
        raise EdgecapError(
            f"{path} is not in word2vec's binary format; of fastText's files, pass the .vec one"
        )
    pending = b""
    while len(pending) < 8 * MAX_LINE and (block := file.read(MAX_LINE)):
        pending, start = pending + block, 0
        while (space := pending.find(b" ", start)) >= 0 and space + 1 + 4 * size <= len(pending):
            if (word := pending[start:space].strip()) in wanted:
                yield word, np.frombuffer(pending, "<f4", size, space + 1).copy()
            start = space + 1 + 4 * size
        pending = pending[start:]
    if pending.strip():
        raise EdgecapError(f"{path} is cut short or damaged; fetch it again")
