"""What the names of files, folders, columns and splits mean."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from runtime.errors import EdgecapError
from runtime.images import has_image_suffix

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# Without case, spaces, punctuation and numbering; the most telling name comes first.
IMAGE_COLUMNS = (
    *("path", "imagepath", "imgpath", "filename", "filepath", "imagefile", "imagefilename", "imagename"),
    *("image", "img", "file", "photo", "picture", "name", "imageid", "id"),
)
CAPTION_COLUMNS = (
    *("caption", "captions", "imagecaption", "text", "description", "descriptions"),
    *("comment", "sentence", "sentences", "raw", "alt", "alttext"),
)


@dataclass(frozen=True)
class Columns:
    """Positions in a header, or among a JSON object's keys."""

    image: int
    captions: tuple[int, ...]
    split: int | None = None
    draft: int | None = None
    teacher: int | None = None
    drafted: bool = False  # they are those of `edgecap caption`, which alone gives a confidence


def find_columns(header: Iterable[str]) -> Columns | None:
    names = [column_name(cell) for cell in header]
    image = next((name for name in IMAGE_COLUMNS if name in names), None)
    caption = next((name for name in CAPTION_COLUMNS if name in names), None)
    if image is None or caption is None:
        return None
    captions = tuple(index for index, name in enumerate(names) if name == caption)
    split, draft, teacher = (names.index(n) if n in names else None for n in ("split", "draft", "teacher"))
    teacher = teacher if "sha" in names else None  # without a label's sha256, a teacher is a person
    return Columns(names.index(image), captions, split, draft, teacher, "confidence" in names)


def column_name(cell: str) -> str:
    """`Caption 2` and `Caption #2` are captions; `Caption #` counts them."""
    return "".join(words(cell)) + ("#" if re.search(r"[#№](?!\s*\d)", cell.lstrip("# ")) else "")


def is_caption_column(cell: str) -> bool:
    return column_name(cell) in CAPTION_COLUMNS


@lru_cache(maxsize=1024)
def words(name: str) -> tuple[str, ...]:
    """`Flickr_8k.devImages` has the words flickr, k, dev and images."""
    return tuple(word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name))


def fold(name: str) -> str:
    """A file name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def without_image_suffix(name: str) -> str:
    return os.path.splitext(name)[0] if has_image_suffix(name) else name


def split_of_value(value: str, where: str) -> str | None:
    word = "".join(words(value))
    if value.strip() and word not in SPLIT_WORDS:
        raise EdgecapError(f"{where}: the split {value!r} is unknown; write train, val or test")
    return SPLIT_WORDS.get(word)


def split_of_file(name: str) -> str | None:
    splits = {SPLIT_WORDS[word] for word in words(name) if word in SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def split_of_folders(folders: Iterable[str]) -> str | None:
    """`val2014` and `test_images` name splits; `train stations` does not."""
    for folder in folders:
        word = "".join(word for word in words(folder) if word not in ("images", "set", "data"))
        if word in SPLIT_WORDS:
            return SPLIT_WORDS[word]
    return None
