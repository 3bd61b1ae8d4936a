import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from runtime.errors import EdgecapError
from tests.pictures import picture
from tests.train.datasets.layouts import captioned, ids, photos, table, write
from train.datasets import SPLITS, identities, identity, load_dataset


def numbered(count):
    return [f"{number}.jpg" for number in range(count)]


def sides(dataset):
    return {example.id: split for split in SPLITS for example in getattr(dataset, split)}


def with_splits(folder, rows):
    write(folder / "captions.csv", table([("image", "split", "caption"), *((*row, "x") for row in rows)]))
    return photos(folder, *(name for name, _ in rows))


def test_a_seeded_split_holds_out_two_tenths_and_survives_new_photos_and_another_order(tmp_path):
    before = load_dataset(captioned(tmp_path / "set", numbered(200)))
    after = load_dataset(captioned(tmp_path / "set", numbered(300)[::-1]))
    assert len(sides(before)) == len(before.train + before.val + before.test) == 200
    assert 10 <= len(before.val) <= 30 and 10 <= len(before.test) <= 30
    assert sides(before).items() <= sides(after).items()


def test_identical_files_stay_on_one_side(tmp_path):
    captioned(tmp_path, numbered(120))
    for number in range(120):
        write(tmp_path / f"{number}.jpg", f"photo {number % 40}")
    found = sides(load_dataset(tmp_path))
    assert set(found.values()) == set(SPLITS)
    assert all(found[f"{number}.jpg"] == found[f"{number % 40}.jpg"] for number in range(120))


def test_files_that_differ_only_at_their_start_are_different_photos(tmp_path):
    captioned(tmp_path, numbered(3))
    for number in range(3):
        write(tmp_path / f"{number}.jpg", str(number) + " " * 20_000)
    assert set(sides(load_dataset(tmp_path)).values()) == set(SPLITS)


@pytest.mark.parametrize(("count", "sizes"), [(2, [1, 1, 0]), (3, [1, 1, 1]), (9, [7, 1, 1])])
def test_a_few_photos_are_enough_to_train(tmp_path, count, sizes):
    dataset = load_dataset(captioned(tmp_path, numbered(count))).for_training()
    assert [len(getattr(dataset, split)) for split in SPLITS] == sizes


def test_one_photo_or_only_test_photos_cannot_train(tmp_path):
    tests = with_splits(tmp_path / "b", [(name, "test") for name in numbered(5)])
    for folder in (captioned(tmp_path / "a", ["a.jpg"]), tests):
        with pytest.raises(EdgecapError, match="fewer than two different images"):
            load_dataset(folder).for_training()


def test_the_val_split_is_what_training_validated_on_whatever_the_limit(tmp_path):
    with_splits(tmp_path, [*((name, "train") for name in numbered(40)), ("t.jpg", "test")])
    dataset = load_dataset(tmp_path)
    training, limited = dataset.for_training(), load_dataset(tmp_path, limit=5).for_training()
    assert (len(dataset.train), dataset.val, dataset.scoring_split) == (40, (), "test")
    assert dataset.split("val") == training.val == limited.val
    assert limited.train == training.train[:5]
    assert sorted(ids(training.train + training.val)) == sorted(numbered(40))


def test_val_alone_is_scored_whole_and_carved_for_training(tmp_path, caplog):
    dataset = load_dataset(with_splits(tmp_path, [(name, "val") for name in numbered(9)]))
    training = dataset.for_training()
    assert (len(dataset.split("val")), len(training.train), len(training.val)) == (9, 8, 1)
    assert "a model trained on it has seen most" in caplog.text
    with pytest.raises(EdgecapError, match="no test split; use val or all"):
        dataset.split("test")


def test_an_image_given_in_train_and_test_is_not_trained_on(tmp_path):
    dataset = load_dataset(with_splits(tmp_path, [("a.jpg", "train"), ("b.jpg", "Train"), ("a.jpg", "test")]))
    assert (ids(dataset.train), ids(dataset.test)) == (["b.jpg"], ["a.jpg"])


def test_unmarked_images_train_when_only_held_out_ones_are_marked(tmp_path):
    dataset = load_dataset(with_splits(tmp_path, [("a.jpg", ""), ("b.jpg", "dev")]))
    assert sides(dataset) == {"a.jpg": "train", "b.jpg": "val"}


def test_folders_are_splits_only_if_every_image_is_in_one(tmp_path):
    split = load_dataset(captioned(tmp_path / "a", ["train/1.jpg", "test_images/2.jpg", "test_images/3.jpg"]))
    assert sides(split) == {"1.jpg": "train", "2.jpg": "test", "3.jpg": "test"}
    vehicles = load_dataset(captioned(tmp_path / "b", ["train/1.jpg", "bus/2.jpg", "car/3.jpg"]))
    assert sorted(sides(vehicles).values()) == sorted(SPLITS)


def tagged(path):
    """The same picture, as a program that writes tags leaves it."""
    if path.suffix == ".jpg":
        content = path.read_bytes()
        path.write_bytes(content[:2] + b"\xff\xfe\x00\x07a dog" + content[2:] + b"trailer")
    else:
        (tags := PngInfo()).add_text("Title", "a dog")
        Image.open(path).copy().save(path, pnginfo=tags)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_writing_tags_into_photos_moves_none(tmp_path, suffix):
    captioned(tmp_path, names := [f"{number}.{suffix}" for number in range(30)])
    for number, name in enumerate(names):
        Image.fromarray(picture(number)[0]).save(tmp_path / name)
    before = load_dataset(tmp_path)
    assert len(set(identities(before.split("all")))) == 30
    for name in names:
        tagged(tmp_path / name)
    assert sides(load_dataset(tmp_path)) == sides(before)


def test_a_copy_of_a_held_out_photo_is_taken_out_and_counted(tmp_path, caplog):
    rows = {"a.jpg": "train", "b.jpg": "train", "c.jpg": "val", "d.jpg": "val", "t.jpg": "test"}
    with_splits(tmp_path, list(rows.items()))
    for name in ("b.jpg", "d.jpg", "t.jpg"):
        Image.fromarray(picture(0)[0]).save(tmp_path / name)
    tagged(tmp_path / "t.jpg")
    assert sides(load_dataset(tmp_path)) == {"a.jpg": "train", "c.jpg": "val", "t.jpg": "test"}
    assert "taken out of train because a held-out split has the same photo: 1, such as 'b.jpg'" in caplog.text


def test_a_photo_is_read_once_until_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(identity, "SETTLED_NS", 0)
    path, read, original = write(tmp_path / "a.jpg", "one"), [], identity._read
    monkeypatch.setattr(identity, "_read", lambda path: read.append(path) or original(path))
    first = identity.digests([path])
    assert (identity.digests([path]), read) == (first, [path])
    assert identity.digests([write(path, "another")]) != first
