import gzip
import struct
import zipfile

import pytest

from runtime.errors import EdgecapError
from train.datasets.word_vectors import read_word_vectors

WORDS = ["at", "dog", "2", "paris", "absent"]
EXPECTED = {"at": [1, 2], "dog": [0.5, -4], "2": [5, 6], "paris": [7, 8]}
GLOVE = b"at 1 2\nDog 9 9\ndog 0.5 -4\n2 5 6\nParis 7 8\n"
BINARY = b"5 2\n" + b"".join(
    word + b" " + struct.pack("<2f", float(x), float(y)) + b"\n"
    for word, x, y in map(bytes.split, GLOVE.splitlines())
)
PUBLISHED = {
    "glove.txt": GLOVE,
    "glove.840B.txt": b"dog 0.5 -4\nat name@domain.com 9 9\n. . . 9 9\n" + GLOVE,
    "glove.twitter.txt": "\x85 9 9\nat\xa0x 9 9\n".encode() + GLOVE,
    "fasttext.vec": b"2 2\ncaf\xc3 9 9 \n" + GLOVE.replace(b"\n", b" \r\n"),
    "cc.en.vec.gz": gzip.compress(b"5 2\n" + GLOVE),
    "news.bin": BINARY,
    "news.bin.gz": gzip.compress(BINARY),
}


def read(path):
    return {word: vector.tolist() for word, vector in read_word_vectors(path, WORDS).items()}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_file_loads_as_it_was_published(tmp_path, name):
    (tmp_path / name).write_bytes(PUBLISHED[name])
    assert read(tmp_path / name) == EXPECTED


def test_a_zip_loads_if_it_holds_one_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "glove.zip", "w") as archive:
        archive.writestr("50d.txt", GLOVE)
    assert read(path) == EXPECTED
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("100d.txt", GLOVE)
    with pytest.raises(EdgecapError, match="unpack it"):
        read(path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"at 1 2\ndog 1\n", "line 2 is not a word and 2 numbers"),
        ("a.txt", b"at 1 nan\n", "no usable vectors"),
        ("a.txt", b"zebra 1 2\n", "no usable vectors"),
        ("a.bin", BINARY[:-3], "cut short"),
        ("a.bin", b"\xba\x16O/\x0c\0\0\0", r"pass the \.vec one"),
    ],
)
def test_a_damaged_file_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(EdgecapError, match=message):
        read(tmp_path / name)
