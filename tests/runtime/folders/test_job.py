import logging
from pathlib import Path

import pytest
from PIL import Image

from runtime.errors import EdgecapError
from runtime.folders import Summary
from tests.runtime.folders.colours import ColourCaptioner, paint, run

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
    assert Path("p/sheets/x/a.jpg.png").read_text() == "mine"
    run("p", explain=Path("p/sheets"), overwrite=True)
    assert Image.open("p/sheets/x/a.jpg.png").format == "PNG"


def test_explain_needs_attention_and_a_folder_of_its_own():
    paint("p/a.jpg")
    with pytest.raises(EdgecapError, match="no attention"):
        run("p", ColourCaptioner(has_attention=False), explain=Path("sheets"))
    with pytest.raises(EdgecapError, match="a folder of its own"):
        run("p", explain=Path("p"))
    paint("p/sub/b.jpg")
    with pytest.raises(EdgecapError, match="a folder of its own"):
        run("p", explain=Path("p/sub"))
