import csv
import io
import json
import os
import sys

import pytest

from runtime.folders import FolderOptions, caption_folders
from runtime.folders.formats import FORMATS, JsonLines
from runtime.folders.walk import Photo
from runtime.result import Caption
from tests.runtime.folders.colours import ColourCaptioner, paint, run


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("text", "a.jpg\ta red\nc.jpg\ta blue\n"),
        (
            "jsonl",
            '{"path": "a.jpg", "caption": "a red", "confidence": 0.5, "unsure": false, "draft": "da3001a59"}\n'
            '{"path": "b.jpg", "error": "the file is empty"}\n'
            '{"path": "c.jpg", "caption": "a blue", "confidence": 0.5, "unsure": false, "draft": "dd768a4f5"}\n',
        ),
        (
            "csv",
            "path,caption,confidence,error,unsure,draft\r\na.jpg,a red,0.5000,,false,da3001a59\r\n"
            "b.jpg,,,the file is empty,,\r\nc.jpg,a blue,0.5000,,false,dd768a4f5\r\n",
        ),
        (
            "coco",
            '[\n{"image_id": "a.jpg", "caption": "a red", "unsure": false, "draft": "da3001a59"},\n'
            '{"image_id": "c.jpg", "caption": "a blue", "unsure": false, "draft": "dd768a4f5"}\n]\n',
        ),
    ],
)
def test_stream_and_file_hold_the_same_records(here, name, expected):
    paint("a.jpg")
    (here / "b.jpg").touch()
    paint("c.jpg", "blue")
    out = here / f"out{FORMATS[name].suffix}"
    run(out=out)
    assert run(format=name)[1] == out.read_bytes().decode() == expected


@pytest.mark.parametrize("name", FORMATS)
def test_one_name_in_two_folders_is_kept_apart(here, name):
    paint("x/a.jpg")
    paint("y/a.jpg", "blue")
    lines = run(format=name)[1].splitlines()
    assert [("red" in line, "blue" in line) for line in lines if "x/a.jpg" in line] == [(True, False)]
    assert [("red" in line, "blue" in line) for line in lines if "y/a.jpg" in line] == [(False, True)]


def test_coco_ids_stay_apart_when_a_namesake_comes_in_a_later_run(here):
    paint("x/a.jpg")
    paint("a.jpg")
    run("x", out=here / "out.json")
    run("a.jpg", out=here / "out.json")
    assert [record["image_id"] for record in json.loads((here / "out.json").read_text())] == [
        "a.jpg",
        "./a.jpg",
    ]


def test_coco_ids_are_the_data_sets_own(here):
    ids = {
        "000000391895.jpg": 391895,
        "COCO_val2014_000000000042.jpg": 42,
        "VizWiz_train_00000007.jpg": 7,
        "VizWiz_val_00000002.jpg": 23433,
        "007.jpg": "007.jpg",
        "202401311200.jpg": "202401311200.jpg",
    }
    _, text = run([paint(name) for name in ids], format="coco")
    assert [record["image_id"] for record in json.loads(text)] == list(ids.values())


@pytest.mark.parametrize(
    "annotations", ["coco/annotations/captions_train2017.json", "vizwiz/annotations/val.json"]
)
def test_coco_ids_match_the_real_annotations(data, annotations):
    file = data / annotations
    written = json.loads(run(file.parents[1], format="coco")[1])
    expected = {image["id"] for image in json.loads(file.read_bytes())["images"]}
    assert {record["image_id"] for record in written} == expected


@pytest.mark.parametrize("sign", "=+-@")
def test_formulas_stay_text_in_csv(here, sign):
    paint(f'{sign}SUM(1,"2").jpg')
    _, text = run(captioner=ColourCaptioner(prefix=f"{sign}<script>"), format="csv")
    assert list(csv.reader(io.StringIO(text)))[1][:2] == [f'\'{sign}SUM(1,"2").jpg', f"'{sign}<script> red"]


def test_a_name_cannot_forge_a_line_or_drive_the_terminal(here):
    paint("a\tb\n\x1b[2J.jpg")
    assert run()[1] == "a\\tb\\n\\x1b[2J.jpg\ta red\n"


@pytest.mark.parametrize("name", FORMATS)
def test_non_ascii_paths_come_out_unchanged(here, name):
    paint("Größe/собака 犬.jpg")
    assert "собака 犬.jpg" in run(format=name)[1]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_that_is_not_utf8_gives_valid_json_and_resumes(here):
    paint(os.fsdecode(b"caf\xe9.jpg"))
    run(out=here / "out.jsonl", sidecar=True)
    assert run(out=here / "out.jsonl", sidecar=True)[0].skipped == 1
    assert os.fsencode(json.loads((here / "out.jsonl").read_bytes().decode())["path"]) == b"caf\xe9.jpg"


def test_a_cut_off_caption_is_marked():
    record = JsonLines().record(Photo("a.jpg", "/", "a.jpg"), Caption("a dog on a", 0.1, cut_off=True))
    assert json.loads(record)["cut_off"] is True


def test_coco_ids_come_from_the_annotation_file_beside_the_folder(here):
    paint("test/a.jpg")
    paint("test/b.jpg")
    os.mkdir("annotations")
    (here / "annotations/test.json").write_text(json.dumps({"images": [{"file_name": "a.jpg", "id": 12}]}))
    assert [record["image_id"] for record in json.loads(run("test", format="coco")[1])] == [12, "b.jpg"]


@pytest.mark.parametrize("name", FORMATS)
def test_no_format_lets_a_name_or_a_caption_drive_the_terminal(here, name):
    class Terminal(io.BytesIO):
        def isatty(self):
            return True

    paint("a\x1b[2J\x9b2J\x7f.jpg")
    screen, captioner = Terminal(), ColourCaptioner(prefix="\x1b]0;title\x07")
    caption_folders(captioner, ".", FolderOptions(name, sidecar=True), screen)
    shown = screen.getvalue().decode() + next(here.glob("*.txt")).read_text()
    assert shown.count("title") == 2 and not set(shown) & set("\x1b\x9b\x7f\x07")
