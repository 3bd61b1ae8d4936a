import logging
from pathlib import Path, PurePosixPath, PureWindowsPath

import pytest
from PIL import Image

from runtime.errors import EdgecapError, ModelError
from runtime.folders import Summary
from runtime.folders.sheets import mirrored, shared_depth
from tests.runtime.folders.colours import ColourCaptioner, paint, repaint, run

pytestmark = pytest.mark.usefixtures("here")


def test_files_that_are_not_images_are_counted_by_kind(caplog):
    paint("a.jpg")
    for name in ("1.CR2", "2.cr2", "clip.mov", "a.txt"):
        Path(name).touch()
    with caplog.at_level(logging.INFO, "edgecap"):
        run()
    assert "1 captioned, 0 failed, 0 already done (passed over other files: 2 .cr2, 1 .mov)" in caplog.text


@pytest.mark.parametrize(("path", "cause"), [("typo", "typo does not exist"), (".", "found no images")])
def test_nothing_to_caption_costs_no_earlier_output(path, cause):
    Path("out.txt").write_text("earlier")
    with pytest.raises(EdgecapError, match=cause):
        run(path, out=Path("out.txt"), overwrite=True)
    assert Path("out.txt").read_text() == "earlier"


def test_a_photo_is_never_taken_for_the_output():
    with pytest.raises(EdgecapError, match="an image's name"):
        run(out=paint("a.jpg"), overwrite=True)


def test_sheets_mirror_the_folders_and_are_not_captioned_in_turn():
    paint("p/x/a.jpg")
    paint("p/y/a.jpg", "blue")
    run("p", explain=Path("p/sheets"))
    assert Image.open("p/sheets/x/a.jpg.png").getpixel((20, 20)) == (255, 0, 0)
    assert Image.open("p/sheets/y/a.jpg.png").getpixel((20, 20)) == (0, 0, 255)
    Path("p/sheets/x/a.jpg.png").write_text("mine")
    assert run("p", explain=Path("p/sheets"))[0] == Summary(captioned=2)
    run("p", ColourCaptioner(prefix="the"), explain=Path("p/sheets"), overwrite=True)
    assert Path("p/sheets/x/a.jpg.png").read_text() == "mine"


def test_a_sheet_is_drawn_again_when_asked_or_when_its_photo_is_replaced():
    paint("p/a.jpg")
    run("p", explain=Path("sheets"))
    first = (sheet := Path("sheets/a.jpg.png")).read_bytes()
    run("p", ColourCaptioner(prefix="the"), explain=Path("sheets"))
    assert sheet.read_bytes() == first
    run("p", ColourCaptioner(prefix="the"), explain=Path("sheets"), overwrite=True)
    assert sheet.read_bytes() != first
    repaint("p/a.jpg", "blue")
    run("p", explain=Path("sheets"))
    assert Image.open(sheet).getpixel((20, 20)) == (0, 0, 255)


@pytest.mark.parametrize(
    ("kind", "roots", "expected"),
    [
        (PureWindowsPath, ["C:/p", "D:/p", "//nas/share/p"], ["C/p/a.jpg", "D/p/a.jpg", "nas/share/p/a.jpg"]),
        (PureWindowsPath, ["C:/p/x", "c:/P/y"], ["x/a.jpg", "y/a.jpg"]),
        (PurePosixPath, ["/p", "/q/r"], ["p/a.jpg", "q/r/a.jpg"]),
    ],
)
def test_sheets_of_photos_on_several_drives_stay_apart(kind, roots, expected):
    depth = shared_depth([kind(root) for root in roots])
    assert ["/".join(mirrored(kind(root, "a.jpg"), depth)) for root in roots] == expected


def test_explain_needs_attention_and_a_folder_of_its_own():
    paint("p/a.jpg")
    with pytest.raises(EdgecapError, match="no attention"):
        run("p", ColourCaptioner(has_attention=False), explain=Path("sheets"))
    with pytest.raises(EdgecapError, match="a folder of its own"):
        run("p", explain=Path("p"))
    paint("p/sub/b.jpg")
    with pytest.raises(EdgecapError, match="a folder of its own"):
        run("p", explain=Path("p/sub"))


def test_an_unsure_caption_is_marked_and_counted(caplog):
    paint("a.jpg")
    paint("b.jpg", "blue")
    captioner = ColourCaptioner(unsure_of="blue")
    with caplog.at_level(logging.INFO, "edgecap"):
        summary, text = run(captioner=captioner, sidecar=True)
    assert (summary, text) == (Summary(captioned=2, unsure=1), "a.jpg\ta red\nb.jpg\tunsure: a blue\n")
    assert "2 captioned (1 unsure), 0 failed" in caplog.text
    assert Path("b.txt").read_text() == "a blue\n"
    for name in ("jsonl", "csv", "coco"):
        assert [
            "true" in line for line in run(".", captioner, format=name)[1].splitlines() if ".jpg" in line
        ] == [False, True]


def test_an_xmp_name_for_the_output_points_to_the_option():
    with pytest.raises(EdgecapError, match="use --xmp"):
        run(paint("a.jpg"), out=Path("a.jpg.XMP"))


def test_a_models_failure_is_listed_and_tried_again():
    class Failing(ColourCaptioner):
        def caption_many(self, sources, batch=None, errors="raise"):
            return (ModelError("not numbers") for _ in sources)

    paint("a.jpg")
    assert run(captioner=Failing(), out=Path("out.jsonl"), sidecar=True)[0] == Summary(failed=1)
    assert Path("out.jsonl").read_text() == '{"path": "a.jpg", "error": "not numbers"}\n'
    assert run(out=Path("out.jsonl"), sidecar=True)[0] == Summary(captioned=1)
