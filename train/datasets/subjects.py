"""Photos marked with their main subject: `subjects.csv`, and `words.json` with the words that name each."""

from dataclasses import replace
from pathlib import Path

from runtime.errors import EdgecapError
from train.datasets.annotations import Annotations, Record
from train.datasets.dataset import SPLITS, Dataset
from train.datasets.documents import parse_json
from train.datasets.example import Subject
from train.datasets.load import NoCaptions, examples_by_split, load_dataset, usable_matches
from train.datasets.matching import Matcher
from train.datasets.names import column_name
from train.datasets.tables import first_rows, read_rows
from train.datasets.text import read_text

SUBJECTS, WORDS, PERSON = "subjects.csv", "words.json", "person"
COLUMNS = ("image", "subject", "hasperson")
TRUTH = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(("0", "0.0", "false", "no"), False)


def load_for_scoring(path: Path | str, images: Path | None = None) -> Dataset:
    """As `load_dataset`, with each `Example.subject` if the folder has subjects. Those need no captions."""
    given = Path(path)
    table = given if given.name == SUBJECTS else given / SUBJECTS
    if not table.is_file():
        return load_dataset(path, images)
    marked = _read_subjects(table.parent.resolve(), images and Path(images).resolve())
    if table == given:
        return marked
    try:
        dataset = load_dataset(path, images)
    except NoCaptions:
        return marked
    subjects = {example.path: example.subject for example in marked.test}
    train, val, test = (
        tuple(replace(example, subject=subjects.get(example.path)) for example in getattr(dataset, split))
        for split in SPLITS
    )
    return replace(dataset, train=train, val=val, test=test, files=dataset.files + marked.files)


def _read_subjects(folder: Path, images: Path | None) -> Dataset:
    path, words = folder / SUBJECTS, _read_words(folder / WORDS)
    lines = read_text(path).split("\n")
    headers = (row for row in first_rows(lines) if set(COLUMNS) <= set(map(column_name, row[2])))
    if not (found := next(headers, None)):
        raise EdgecapError(f"{path} has no known header; name its columns image, subject and has_person")
    number, delimiter, header = found
    columns = [list(map(column_name, header)).index(name) for name in COLUMNS]
    subjects: dict[str, Subject] = {}
    records = []
    for row in read_rows(path, lines, number, delimiter):
        if row.cells == header:
            continue
        image, name, person = ("".join(row.cells[index : index + 1]) for index in columns)
        if name.lower() not in words:
            raise EdgecapError(f"{row.where}: {WORDS} has no words for the subject {name!r}; add them")
        if person.lower() not in TRUTH:
            raise EdgecapError(f"{row.where}: has_person is {person!r}; write 1 or 0")
        if image in subjects:
            raise EdgecapError(f"{row.where} gives {image} a second time; keep one row for each photo")
        subjects[image] = Subject(name.lower(), words[name.lower()], TRUTH[person.lower()], words[PERSON])
        records.append(Record(image, (name,), row.where))
    if not (matches := Matcher(folder, images).match(Annotations("subjects", path, tuple(records)))):
        raise EdgecapError(
            f"none of the images in {path} was found; pass the folder that holds them as --images"
        )
    usable = usable_matches(folder, matches)
    by_path = {photo.resolve(): subjects[match.record.name] for match, photo, _ in usable}
    examples = examples_by_split((match._replace(split="test"), photo, ()) for match, photo, _ in usable)[
        "test"
    ]
    test = tuple(replace(example, subject=by_path[example.path]) for example in examples)
    return Dataset("subjects", folder, test=test, files=(path, folder / WORDS))


def _read_words(path: Path) -> dict[str, tuple[str, ...]]:
    shape = f'{{"dog": ["dog", "puppy"], "{PERSON}": ["man", "woman"]}}'
    if not path.exists():
        raise EdgecapError(f"{path} is missing; write the words that name each subject in it, as {shape}")
    document = parse_json(path, read_text(path))
    lists = list(document.values()) if isinstance(document, dict) else [None]
    if not all(isinstance(one, list) and one and all(isinstance(word, str) for word in one) for one in lists):
        raise EdgecapError(f"{path} must give a list of words for each subject, as {shape}")
    words = {name.strip().lower(): tuple(names) for name, names in document.items()}
    if PERSON not in words:
        raise EdgecapError(f"{path} has no words for {PERSON!r}; add them, as {shape}")
    return words
