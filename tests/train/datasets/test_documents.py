import json

import pytest

from runtime.errors import EdgecapError
from tests.train.datasets.layouts import captions_of, coco, ids, photos, write
from train.datasets import load_dataset


def test_coco_takes_splits_from_file_names_and_keeps_its_ids(tmp_path):
    for split, name, id in [("train", "a.jpg", 7), ("val", "b.jpg", 9)]:
        photos(tmp_path / f"{split}2017", name)
        write(tmp_path / f"annotations/captions_{split}2017.json", coco({name: ["a dog"]}, id))
    write(tmp_path / "annotations/instances_train2017.json", "{ never parsed")
    dataset = load_dataset(tmp_path)
    assert (dataset.format, ids(dataset.train), ids(dataset.val), dataset.test) == ("coco", [7], [9], ())
    one_file = load_dataset(tmp_path / "annotations/captions_val2017.json")
    assert (one_file.train, one_file.val) == ((), dataset.val)


def test_a_split_whose_images_were_not_downloaded_is_skipped(tmp_path, caplog):
    write(tmp_path / "annotations/captions_train2017.json", coco({"a.jpg": ["x"], "c.jpg": ["y"]}))
    write(tmp_path / "annotations/captions_val2017.json", coco({"b.jpg": ["a dog"]}, 9))
    photos(tmp_path / "val2017", "b.jpg")
    assert captions_of(load_dataset(tmp_path)) == {9: ["a dog"]}
    assert "captions_train2017.json" in caplog.text


def test_vizwiz_joins_on_id_and_drops_rejected_and_precanned_captions(tmp_path):
    images = [{"id": 11, "file_name": "b.jpg"}, {"id": 10.0, "file_name": "a.jpg"}]
    rows = [(10, "a can", False, False), (10, "spam", True, False), (11, "too blurred", False, True)]
    annotations = [
        dict(zip(("image_id", "caption", "is_rejected", "is_precanned"), r, strict=True)) for r in rows
    ]
    write(tmp_path / "annotations/val.json", json.dumps({"images": images, "annotations": annotations}))
    write(tmp_path / "annotations/test.json", json.dumps({"images": images}))
    photos(tmp_path / "val", "a.jpg", "b.jpg")
    dataset = load_dataset(tmp_path)
    assert (dataset.format, dataset.scoring_split, captions_of(dataset)) == ("vizwiz", "val", {10: ["a can"]})
    assert type(dataset.val[0].id) is int


def test_karpathy_restval_is_train_whatever_folder_the_image_is_in(tmp_path):
    images = [
        {
            "filepath": "val2014",
            "filename": f"{id}.jpg",
            "cocoid": id,
            "split": split,
            "sentences": [{"raw": "x"}],
        }
        for id, split in enumerate(["restval", "test", "val", "train"])
    ]
    write(tmp_path / "dataset_coco.json", json.dumps({"images": images}))
    photos(tmp_path / "val2014", *(image["filename"] for image in images))
    dataset = load_dataset(tmp_path)
    assert (ids(dataset.train), ids(dataset.val), ids(dataset.test)) == ([0, 3], [2], [1])


def test_a_captioning_run_is_read_back_without_its_failures(tmp_path, monkeypatch):
    monkeypatch.chdir(photos(tmp_path, "trip/a.jpg", "trip/b.jpg"))
    rows = [
        {"path": "trip/a.jpg", "caption": "a dog", "confidence": 0.5},
        {"path": "trip/b.jpg", "error": "cut"},
    ]
    output = write(tmp_path / "out/run.jsonl", "\n".join(map(json.dumps, rows)))
    assert captions_of(load_dataset(output)) == {"a.jpg": ["a dog"]}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"images": [', "line 1 is not valid JSON"),
        ("a.jsonl", '{"path": "a.jpg", "caption": "x"}\n{"path', "line 2 is not valid JSON"),
        (
            "a.jsonl",
            '{"path": "a.jpg", "caption": "x"}\n{"path": "b.jpg"}',
            "line 2 lacks an image or a caption",
        ),
        ("a.jsonl", '{"path": "a.jpg", "caption": 3}', "3 is not text"),
        ("a.json", '[{"image_id": "a.jpg", "caption": "a model wrote this"}]', "lacks an image"),
        ("a.json", '{"images": [{"id": 1}], "annotations": [{"caption": "x"}]}', "without 'file_name'"),
        ("a.json", coco({"a.jpg": ["x"], "b.jpg": ["y"]}).replace("2", "1"), "id 1 to two images"),
        ("a.json", '[{"image": "a.jpg", "image": "b.jpg", "caption": "x"}]', "the key 'image' twice"),
        ("a.json", '[{"image": null, "caption": "x"}]', "record 1 lacks an image"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.jsonl", '{"path": "a.jpg", "caption": %s}' % ("1" * 5000), "line 1.* (digits|not text)"),
    ],
    ids=lambda value: value[:50],
)
def test_damaged_json_is_refused_with_its_cause(tmp_path, name, text, message):
    with pytest.raises(EdgecapError, match=message):
        load_dataset(write(photos(tmp_path, "a.jpg", "b.jpg") / name, text))


def test_a_repeated_key_keeps_every_caption(tmp_path):
    text = '{"a.jpg": "one", "b.jpg": "kids", "a.jpg": ["two", "three"]}'
    dataset = load_dataset(write(photos(tmp_path, "a.jpg", "b.jpg") / "mine.json", text))
    assert captions_of(dataset) == {"a.jpg": ["one", "two", "three"], "b.jpg": ["kids"]}


def test_half_an_emoji_is_dropped_and_named(tmp_path, caplog):
    text = json.dumps([{"image": "a.jpg", "caption": "a 🐕 runs \ud83d"}])
    assert captions_of(load_dataset(write(photos(tmp_path, "a.jpg") / "a.json", text))) == {
        "a.jpg": ["a 🐕 runs"]
    }
    assert "record 1: half of a character" in caplog.text
