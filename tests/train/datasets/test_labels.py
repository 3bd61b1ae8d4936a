import gzip
import json
import lzma

import pytest

from runtime.errors import EdgecapError
from runtime.files import sha256
from tests.train.datasets.layouts import captions_of, ids, photos, write
from train.datasets import NoCaptions, load_dataset, load_photos

EXPECTED = {"a.jpg": ["a dog", "ein großer Hund"], "b.jpg": ["a cat"]}


def label(folder, name, captions, teacher="vlm"):
    record = {"path": name, "sha256": sha256(folder / name), "captions": captions, "teacher": teacher}
    return json.dumps(record, ensure_ascii=False) + "\n"


@pytest.fixture
def labels(tmp_path):
    photos(tmp_path / "trip", "a.jpg", "b.jpg", "c.jpg")
    lines = (label(tmp_path, f"trip/{name}", texts) for name, texts in (EXPECTED | {"c.jpg": []}).items())
    return write(tmp_path / "labels.jsonl", "".join(lines))


def test_labels_load_with_their_teacher_and_without_empty_records(labels):
    for dataset in (load_dataset(labels), load_dataset(labels.parent)):
        assert (dataset.format, captions_of(dataset)) == ("labels", EXPECTED)
        assert {example.teacher for example in dataset.split("all")} == {"vlm"}


@pytest.mark.parametrize(("suffix", "compress"), [("gz", gzip.compress), ("xz", lzma.compress)])
def test_compressed_labels_load_unless_they_are_cut_short(labels, suffix, compress):
    packed = labels.with_suffix(f".jsonl.{suffix}")
    packed.write_bytes(compress(labels.read_bytes()))
    assert captions_of(load_dataset(packed)) == EXPECTED
    packed.write_bytes(packed.read_bytes()[:-20])
    with pytest.raises(EdgecapError, match="cannot be read"):
        load_dataset(packed)


def test_only_a_last_line_may_be_torn(labels, caplog):
    labels.write_bytes(labels.read_bytes() + '{"path": "trip/c.jpg", "captions": ["groß'.encode()[:-1])
    assert captions_of(load_dataset(labels)) == EXPECTED
    assert "line 4 is unfinished" in caplog.text
    labels.write_bytes(labels.read_bytes() + b"\n")
    with pytest.raises(EdgecapError, match="line 4 is not valid JSON"):
        load_dataset(labels)


def test_a_replaced_photo_loses_its_old_labels(labels, tmp_path, caplog):
    write(tmp_path / "trip/a.jpg", "another photo")
    write(labels, labels.read_text("utf-8") + label(tmp_path, "trip/a.jpg", ["a car"]))
    assert captions_of(load_dataset(labels)) == {"a.jpg": ["a car"], "b.jpg": ["a cat"]}
    assert "changed since it was labelled: 1" in caplog.text


def test_under_images_a_photo_is_found_by_its_bytes(labels, tmp_path):
    moved = (tmp_path / "trip").rename(tmp_path / "moved")
    (moved / "b.jpg").rename(moved / "z.jpg")
    assert captions_of(load_dataset(labels, moved)) == {"a.jpg": EXPECTED["a.jpg"], "z.jpg": ["a cat"]}


def test_two_teachers_are_merged_and_a_persons_caption_wins(labels, tmp_path):
    write(tmp_path / "more.jsonl", label(tmp_path, "trip/b.jpg", ["a pet"], "pool"))
    write(tmp_path / "trip/a.txt", "Rex")
    found = {e.id: (e.captions, e.teacher) for e in load_dataset(tmp_path).split("all")}
    assert found == {"a.jpg": (("Rex",), None), "b.jpg": (("a cat", "a pet"), "pool+vlm")}


def test_a_folder_of_bare_photos_is_told_from_one_with_unreadable_captions(tmp_path):
    photos(tmp_path, "a.jpg", "x/a.jpg", "x/b.png")
    with pytest.raises(NoCaptions):
        load_dataset(tmp_path)
    dataset = load_photos(tmp_path)
    assert (ids(dataset.train), dataset.train[0].captions) == (["a.jpg", "x/a.jpg", "b.png"], ())
    write(tmp_path / "mine.csv", "Bild,Nummer,Text\na.jpg,1,ein Hund\n")
    with pytest.raises(EdgecapError, match="no known header") as raised:
        load_dataset(tmp_path)
    assert not isinstance(raised.value, NoCaptions)


def test_a_detectors_boxes_beside_the_photos_are_not_captions(labels, caplog):
    trip = labels.parent / "trip"
    write(trip / "a.txt", "\ufeff0 0.5 0.5 0.25 1e-2\r12 0.1 0.2 0.1 0.1\r\n")
    write(trip / "b.txt", "3" + " 0.123456" * 90)
    write(trip / "c.txt", "")
    write(trip / "classes.txt", "dog\ncat\n")
    assert captions_of(load_dataset(labels.parent)) == EXPECTED
    assert "a.txt holds a detector's boxes" in caplog.text
    with pytest.raises(NoCaptions):
        load_dataset(trip)
    write(trip / "c.txt", "2 dogs")
    assert captions_of(load_dataset(trip)) == {"c.jpg": ["2 dogs"]}
