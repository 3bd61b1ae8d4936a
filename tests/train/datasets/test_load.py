import json
import os
from pathlib import Path

import pytest

from runtime.errors import EdgecapError
from tests.train.datasets.layouts import captioned, captions_of, ids, photos, write
from train.datasets import load_dataset


def test_flickr8k_follows_the_order_of_its_split_lists(tmp_path, monkeypatch):
    photos(tmp_path / "Flicker8k_Dataset", *(f"{name}.jpg" for name in "abcde"))
    text = tmp_path / "Flickr8k_text"
    write(text / "Flickr8k.token.txt", "".join(f"{name}.jpg#0\tDogs run .\n" for name in "abcde"))
    write(text / "Flickr8k.lemma.token.txt", "a.jpg#0\tDog run .\n")
    write(text / "ExpertAnnotations.txt", "a.jpg\tb.jpg#2\t1\t1\t1\n")
    for split, names in [("train", "c.jpg\na.jpg"), ("dev", "d.jpg"), ("test", "b.jpg")]:
        write(text / f"Flickr_8k.{split}Images.txt", names)
    monkeypatch.chdir(tmp_path)
    for path in (".", "Flickr8k_text", "Flickr8k_text/Flickr8k.token.txt"):
        dataset = load_dataset(path)
        assert (ids(dataset.train), ids(dataset.val), ids(dataset.test)) == (
            ["c.jpg", "a.jpg"],
            ["d.jpg"],
            ["b.jpg"],
        )
        assert dataset.train[1].path == tmp_path.resolve() / "Flicker8k_Dataset/a.jpg"
        assert dataset.train[1].captions == ("Dogs run .",)
    assert ids(load_dataset(".", limit=1).train) == ["c.jpg"]


def test_descriptions_lose_their_start_and_end_markers(tmp_path):
    write(photos(tmp_path, "007.jpg") / "descriptions.txt", "007 startseq player in #9 shirt endseq\n")
    assert captions_of(load_dataset(tmp_path)) == {"007.jpg": ["player in #9 shirt"]}


def test_missing_images_are_counted_and_most_missing_is_an_error(tmp_path, caplog):
    captioned(tmp_path, ["a.jpg", "b.jpg", "c.jpg"])
    (tmp_path / "a.jpg").unlink()
    assert set(captions_of(load_dataset(tmp_path))) == {"b.jpg", "c.jpg"}
    assert f"file is missing: 1, such as 'a.jpg' ({tmp_path / 'captions.csv'} line 2)" in caplog.text
    (tmp_path / "b.jpg").unlink()
    with pytest.raises(EdgecapError, match=r"2 of the 3 images .* --images"):
        load_dataset(tmp_path)


def test_the_images_option_wins_over_photos_beside_the_annotations(tmp_path):
    elsewhere = photos(tmp_path / "large", "deep/a.jpg")
    [example] = load_dataset(captioned(tmp_path / "small", ["a.jpg"]), images=elsewhere).train
    assert example.path == elsewhere.resolve() / "deep/a.jpg"


def test_one_name_in_two_folders_stays_two_images(tmp_path):
    for split in ("train", "validation"):
        write(
            photos(tmp_path / split, "1.png") / "metadata.jsonl",
            json.dumps({"file_name": "1.png", "text": split}),
        )
    dataset = load_dataset(tmp_path)
    assert (dataset.format, ids(dataset.val)) == ("huggingface", ["validation/1.png"])
    assert captions_of(dataset) == {"train/1.png": ["train"], "validation/1.png": ["validation"]}


def test_a_missing_image_is_not_replaced_by_its_namesake(tmp_path):
    captioned(tmp_path, ["cats/1.jpg", "cats/2.jpg", "dogs/1.jpg", "1.jpg"])
    (tmp_path / "cats/1.jpg").unlink()
    captions = sorted(text for texts in captions_of(load_dataset(tmp_path)).values() for text in texts)
    assert captions == ["about 1.jpg", "about cats/2.jpg", "about dogs/1.jpg"]


def test_a_name_that_fits_two_different_photos_is_refused(tmp_path):
    write(photos(tmp_path, "cats/1.jpg", "dogs/old/1.jpg") / "captions.csv", "image,caption\n1.jpg,a pet\n")
    with pytest.raises(EdgecapError, match="could be"):
        load_dataset(tmp_path)


def test_a_nested_copy_of_the_whole_data_set_counts_once(tmp_path):
    for folder in (tmp_path / "set", tmp_path / "set/set"):
        captioned(folder, ["a.jpg"])
    (tmp_path / "set/loop").symlink_to(tmp_path)
    assert captions_of(load_dataset(tmp_path)) == {"a.jpg": ["about a.jpg"]}


def test_two_files_that_caption_the_same_image_are_not_mixed(tmp_path):
    write(captioned(tmp_path, ["a.jpg"]) / "out.csv", "path,caption\na.jpg,a guess\n")
    with pytest.raises(EdgecapError, match=r"both caption a\.jpg"):
        load_dataset(tmp_path)


def test_a_damaged_split_file_is_not_passed_over(tmp_path):
    write(captioned(tmp_path, ["a.jpg"]) / "val.json", '{"images": [')
    with pytest.raises(EdgecapError, match=r"val\.json line 1"):
        load_dataset(tmp_path)


def test_sidecars_hold_a_caption_a_line_under_either_name(tmp_path, caplog):
    photos(tmp_path, "a.jpg", "b.jpg", "b.png", "._a.jpg")
    files = {
        "a": "\ufeffone\r\n\r\ntwo",
        "b.jpg": "jpeg",
        "b.png": "png",
        "gone": "a dog",
        "README": "a note",
    }
    for name, text in files.items():
        write(tmp_path / f"{name}.txt", text)
    assert captions_of(load_dataset(tmp_path)) == {
        "a.jpg": ["one", "two"],
        "b.jpg": ["jpeg"],
        "b.png": ["png"],
    }
    assert "file is missing: 1, such as 'gone'" in caplog.text


def test_sidecars_may_be_apart_from_their_photos(tmp_path):
    write(tmp_path / "texts/a.txt", "a dog")
    dataset = load_dataset(tmp_path / "texts", images=photos(tmp_path / "photos", "a.jpg"))
    assert captions_of(dataset) == {"a.jpg": ["a dog"]}


def test_an_annotation_file_wins_over_sidecars_and_says_so(tmp_path, caplog):
    write(captioned(tmp_path, ["a.jpg"]) / "a.txt", "a guess")
    assert captions_of(load_dataset(tmp_path)) == {"a.jpg": ["about a.jpg"]}
    assert "Sidecars ignored" in caplog.text


def test_a_folder_without_captions_says_what_to_add(tmp_path):
    with pytest.raises(EdgecapError, match=r"no captions in .* add a CSV"):
        load_dataset(photos(tmp_path, "a.jpg"))


def test_every_example_photo_has_five_model_labelled_references():
    dataset = load_dataset(Path(__file__).parents[3] / "examples")
    assert all(example.teacher for example in dataset.split("all"))
    captions = captions_of(dataset)
    names = ["astronaut.jpg", "cat.jpg", "coffee.jpg", "photographer.jpg", "rocket.jpg"]
    assert {name: len(texts) for name, texts in captions.items()} == dict.fromkeys(names, 5)


def test_notes_in_another_encoding_beside_the_captions_are_no_obstacle(tmp_path):
    (tmp_path / "a.jpg").write_bytes(b"one")
    (tmp_path / "captions.csv").write_text("image,caption\na.jpg,a dog\n")
    (tmp_path / "training notes.txt").write_bytes("caf\xe9 photos first".encode("cp1252"))
    assert [example.id for example in load_dataset(tmp_path / "captions.csv").split("all")] == ["a.jpg"]


@pytest.mark.parametrize(
    "line", ['a.jpg#0\t"A ""big"" dog"', '"a.jpg#0"\t"A ""big"" dog"', 'a.jpg#0,A "big" dog']
)
def test_a_token_file_saved_by_a_spreadsheet_loses_its_quotes(tmp_path, line):
    write(photos(tmp_path, "a.jpg") / "captions.token", line)
    assert captions_of(load_dataset(tmp_path)) == {"a.jpg": ['A "big" dog']}


@pytest.mark.parametrize("line", ["a.jpg#1\tA dog\ten", "a.jpg#1,A dog,en"])
def test_a_token_file_with_another_column_names_its_line(tmp_path, line):
    write(photos(tmp_path, "a.jpg") / "captions.token", f"a.jpg#0\tA dog\n\n{line}")
    with pytest.raises(EdgecapError, match="line 3 has more than a name and a caption"):
        load_dataset(tmp_path)


@pytest.mark.parametrize("name", ["more.csv", "train.txt", "b.txt"])
@pytest.mark.parametrize("make", [os.mkfifo, lambda path: os.symlink("gone", path)], ids=["pipe", "link"])
def test_a_pipe_or_a_broken_link_is_named_and_the_rest_loads(tmp_path, caplog, make, name):
    make(photos(captioned(tmp_path, ["a.jpg"]), "b.jpg") / name)
    assert captions_of(load_dataset(tmp_path)) == {"a.jpg": ["about a.jpg"]}
    assert f"{name} is a pipe, a broken link" in caplog.text


def test_a_closed_photo_or_folder_is_named_and_the_rest_loads(tmp_path, caplog, monkeypatch):
    captioned(captioned(tmp_path, ["a.jpg", "closed.jpg"]) / "closed", ["b.jpg"])
    access, scandir = os.access, os.scandir

    def listing(path):
        if os.path.basename(path) == "closed":
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    monkeypatch.setattr(
        os, "access", lambda path, mode: "closed" not in Path(path).name and access(path, mode)
    )
    monkeypatch.setattr(os, "scandir", listing)
    assert captions_of(load_dataset(tmp_path)) == {"a.jpg": ["about a.jpg"]}
    assert "cannot be read: 1, such as 'closed.jpg'" in caplog.text
    assert f"{tmp_path / 'closed'} is a pipe, a broken link or closed to you" in caplog.text


def test_folders_that_each_hold_the_same_name_are_kept_apart(tmp_path):
    names = [f"{number}/front.jpg" for number in range(4)]
    photos(tmp_path / "houses", *names)
    write(tmp_path / "captions.csv", "image,caption\n" + "".join(f"{name},about {name}\n" for name in names))
    write(tmp_path / "test.txt", "houses/2/front.jpg\ngone/front.jpg")
    dataset = load_dataset(tmp_path)
    assert captions_of(dataset) == {name: [f"about {name}"] for name in names}
    assert ids(dataset.test) == ["2/front.jpg"]
