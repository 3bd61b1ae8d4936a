import logging
import os
from pathlib import Path

import pytest

from runtime.errors import EdgecapError
from runtime.folders import Summary
from tests.runtime.folders.colours import ColourCaptioner, paint, repaint, run

pytestmark = pytest.mark.usefixtures("here")


def sidecars():
    return {str(path): path.read_text().strip() for path in Path().rglob("*.txt")}


def test_images_that_share_a_stem_keep_their_suffixes():
    for name, colour in {"a.jpg": "red", "A.png": "blue", "a.jpg.png": "green", "b.jpg": "red"}.items():
        paint(name, colour)
    run("a.jpg", sidecar=True)
    assert sidecars() == {"a.jpg.txt": "a red"}
    run(sidecar=True)
    assert sidecars() == {
        "a.jpg.txt": "a red",
        "A.png.txt": "a blue",
        "a.jpg.png.txt": "a green",
        "b.txt": "a red",
    }


def test_a_sidecar_is_not_orphaned_when_a_second_image_takes_its_stem(caplog):
    paint("a.jpg")
    Path("a.txt").write_text("corrected")
    paint("a.png", "blue")
    assert run(sidecar=True)[0] == Summary(failed=2)
    assert "rename it to a.jpg.txt" in caplog.text
    Path("a.txt").rename("a.jpg.txt")
    run(sidecar=True)
    assert sidecars() == {"a.jpg.txt": "corrected", "a.png.txt": "a blue"}


def test_a_persons_sidecars_are_never_replaced():
    for name in ("a.jpg", "b.jpg", "c.jpg"):
        paint(name)
    Path("a.txt").write_text("mine")
    Path("b.txt").touch()
    assert run(sidecar=True)[0] == Summary(captioned=1, skipped=2)
    assert run(sidecar=True, out=Path("out.csv"))[0] == Summary(captioned=3)
    assert sidecars() == {"a.txt": "mine", "b.txt": "", "c.txt": "a red"}
    run(captioner=ColourCaptioner(prefix="the"), sidecar=True, overwrite=True)
    assert sidecars() == {"a.txt": "mine", "b.txt": "", "c.txt": "the red"}


def test_corrections_survive_the_overwrite_that_a_new_model_asks_for(caplog):
    for name in "abc":
        paint(f"{name}.jpg")
    run(sidecar=True)
    Path("a.txt").write_text("a red wall")
    Path("b.txt").write_bytes(b"\xef\xbb\xbfa red\r\n")  # only saved again, by Notepad
    second = ColourCaptioner("second", "the")
    with pytest.raises(EdgecapError, match="--overwrite"):
        run(captioner=second, sidecar=True)
    with caplog.at_level(logging.INFO, "edgecap"):
        assert run(captioner=second, sidecar=True, overwrite=True)[0] == Summary(captioned=2, skipped=1)
    assert sidecars() == {"a.txt": "a red wall", "b.txt": "the red", "c.txt": "the red"}
    assert "Kept 1 sidecar(s)" in caplog.text


def test_a_correction_made_during_a_run_survives():
    class Correcting(ColourCaptioner):
        def caption(self, source, attention=False):
            Path("a.txt").write_text("just corrected")
            return super().caption(source)

    paint("a.jpg")
    run(sidecar=True)
    run(captioner=Correcting(), sidecar=True, overwrite=True)
    assert sidecars() == {"a.txt": "just corrected"}


def test_a_replaced_photo_gets_a_new_draft_but_keeps_a_correction():
    paint("a.jpg")
    paint("b.jpg")
    run(sidecar=True)
    Path("b.txt").write_text("mine")
    repaint("a.jpg", "blue")
    repaint("b.jpg", "blue")
    assert run(sidecar=True)[0] == Summary(captioned=1, skipped=1)
    assert run(sidecar=True)[0] == Summary(skipped=2)
    assert sidecars() == {"a.txt": "a blue", "b.txt": "mine"}


def test_a_sidecar_that_a_kill_left_empty_is_finished():
    paint("a.jpg")
    run(sidecar=True)
    Path("a.txt").write_text("")
    run(sidecar=True)
    assert sidecars() == {"a.txt": "a red"}


def test_two_models_are_not_mixed_even_by_an_interrupted_overwrite():
    paint("a.jpg")
    paint("b.jpg")
    run(sidecar=True)
    paint("0.jpg")
    with pytest.raises(EdgecapError, match=r"a\.txt was written with another model"):
        run(captioner=ColourCaptioner("second", "the"), sidecar=True)
    assert "0.txt" not in sidecars()
    with pytest.raises(KeyboardInterrupt):
        run(captioner=ColourCaptioner("second", "the", interrupt_after=2), sidecar=True, overwrite=True)
    with pytest.raises(EdgecapError, match=r"b\.txt was written with another model"):
        run(captioner=ColourCaptioner("second", "the"), sidecar=True)
    Path("b.txt").write_text("edited, so mine")
    assert run(captioner=ColourCaptioner("second", "the"), sidecar=True)[0] == Summary(skipped=3)


def test_nothing_is_written_through_a_link():
    paint("p/a.jpg")
    Path("diary").write_text("mine")
    os.symlink("../diary", "p/a.txt")
    run("p", sidecar=True, overwrite=True)
    assert (Path("diary").read_text(), Path("p/a.txt").is_symlink()) == ("mine", True)


def test_a_sidecar_that_cannot_be_written_fails_alone():
    paint("p/a.jpg")
    paint("q/b.jpg")
    os.mkdir("p/.edgecap-sidecars")
    assert run(sidecar=True)[0] == Summary(captioned=1, failed=1)
    assert sidecars() == {"q/b.txt": "a red"}
