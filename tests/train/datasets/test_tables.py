import pytest

from runtime.errors import EdgecapError
from tests.train.datasets.layouts import captions_of, photos, write
from train.datasets import load_dataset

CLEAN = 'image,caption\n007.jpg,"A dog, running"\n007.jpg,NA\nb.jpg,Ein großer Hund\n'
EXPECTED = {"007.jpg": ["A dog, running", "NA"], "b.jpg": ["Ein großer Hund"]}
SAVED_OTHERWISE = {
    "clean": CLEAN,
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title and empty rows": "My photos, 2024\n\n" + CLEAN.replace("NA\n", "NA\n,\n\n"),
    "letter case": CLEAN.replace("image,caption", "File Name,CAPTION").replace("b.jpg", "B.JPG"),
    "semicolons": "sep=;\nimage;caption\n007.jpg;A dog, running\n007.jpg;NA\nb.jpg;Ein großer Hund\n",
    "spaces after commas": CLEAN.replace("g,", "g, ", 1).replace("image,", "image, "),
    "no extensions": CLEAN.replace(".jpg", ""),
    "no header": CLEAN.removeprefix("image,caption\n"),
    "header in another language": CLEAN.replace("image,caption", "Bild,Beschreibung"),
    "header repeated": CLEAN.replace("b.jpg", "image,caption\nb.jpg"),
    "unquoted comma": CLEAN.replace('"', ""),
    "two columns": 'id,caption 1,caption 2,image\n1,"A dog, running",NA,007.jpg\n2,Ein großer Hund,,b.jpg',
    "lists in cells": 'raw,filename\n"[""A dog, running"", ""NA""]",007.jpg\n"[""Ein großer Hund""]",b.jpg',
    "python lists": "image,caption\n007.jpg,\"['A dog, running', 'NA']\"\nb.jpg,['Ein großer Hund']",
    "numpy lists": "image,caption\n007.jpg,\"['A dog, running'\n 'NA']\"\nb.jpg,['Ein großer Hund']\nb.jpg,[]",
    "caption #": CLEAN.replace("image,", "image,Caption #,").replace("jpg,", "jpg,first,"),
    "numbered captions": CLEAN.replace("image,", "image,Caption 0,").replace("jpg,", "jpg,1,"),
    "a delimiter after every row": CLEAN.replace("\n", ",,\n").replace("caption,,", "caption,notes"),
    "windows paths": CLEAN.replace("b.jpg", "C:\\old\\b.jpg"),
}


def load(folder, text):
    return load_dataset(write(photos(folder, "007.jpg", "b.jpg") / "mine.csv", text))


@pytest.mark.parametrize("form", SAVED_OTHERWISE)
def test_a_table_saved_another_way_gives_the_same_captions(tmp_path, form):
    assert captions_of(load(tmp_path, SAVED_OTHERWISE[form])) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('image,caption\n007.jpg,"A dog\nb.jpg,A cat\n', "line 2: a quoted cell does not end"),
        ("image,caption,split\n007.jpg,A dog, running,train\n", "line 2 has 4 cells, not 3"),
        ("image,caption,split\n007.jpg,A dog,holiday\n", "line 2: the split 'holiday' is unknown"),
        ("007.jpg,0,A dog\nb.jpg,0,A cat\n", "no known header"),
        ("image,label\n007.jpg,dog\nb.jpg,3\n", "no known header"),
        ("image,caption\n007.jpg,\n", "no image in .* has a caption"),
        ("\n", "is empty"),
        ('image,caption\n007.jpg,"A dog\nb.jpg,A board of 60"\n', "line 2: a quoted cell does not end"),
        ('image,caption\n007,"A dog\nb,A board of 60"\n', "line 2: a quoted cell does not end"),
        (
            "path,caption,confidence,error\n007.jpg,a dog,running,0.4,\nb.jpg,x,0.3,\n",
            "line 2 has 5 cells, not 4",
        ),
        ("image,caption,notes\n007.jpg,A dog, running\n", "line 2: 'running' is in another column"),
        ("image,caption\n007.jpg,A dog,0.93\n", "line 2 has 3 cells, not 2"),
        ("image,caption\n007.jpg,A dog\n,Another\n", "line 3 has a caption but no image"),
        ("image,caption\n007.jpg,\"['A dog', 'A br...\"\n", "line 2 has a damaged list"),
        ("image,caption\n007.jpg," + "dog " * 20_000, "line 2 has a caption of 79999 characters"),
    ],
    ids=lambda value: value[:50],
)
def test_an_ambiguous_table_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(EdgecapError, match=message):
        load(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    (photos(tmp_path, "007.jpg", "b.jpg") / "mine.csv").write_text(CLEAN, encoding=encoding)
    with pytest.raises(EdgecapError, match="save it as UTF-8"):
        load_dataset(tmp_path)


def test_the_apostrophe_that_guards_a_formula_is_removed(tmp_path):
    write(
        photos(tmp_path, "=a.jpg", "b.jpg") / "out.csv", "path,caption\n'=a.jpg,'+1 dog\nb.jpg,'tis a cat\n"
    )
    assert captions_of(load_dataset(tmp_path)) == {"=a.jpg": ["+1 dog"], "b.jpg": ["'tis a cat"]}


def test_flickr30k_keeps_bare_quotes_and_mends_the_row_without_a_bar(tmp_path):
    rows = ["image_name| comment_number| comment", '007.jpg| 0| " Stop " sign', "007.jpg| 4   A dog runs ."]
    dataset = load(tmp_path, "\n".join([*rows, 'b.jpg| 0|" A ""big"" cat"']))
    assert dataset.format == "flickr30k"
    assert captions_of(dataset) == {"007.jpg": ['" Stop " sign', "A dog runs ."], "b.jpg": ['A "big" cat']}
