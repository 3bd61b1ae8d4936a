import csv
import io
from pathlib import Path

import pytest

from runtime.errors import EdgecapError
from runtime.folders.drafts import LEDGER, Drafts
from runtime.folders.formats import FORMATS
from tests.runtime.folders.colours import ColourCaptioner, paint, run


@pytest.fixture(autouse=True)
def photos(here):
    paint("a.jpg")
    paint("b.jpg", "blue")


def test_a_sidecar_is_a_draft_until_its_words_change():
    run(sidecar=True)
    drafts = Drafts()
    assert drafts.in_sidecar(Path("a.txt"), "a red") and drafts.in_sidecar(Path("a.jpg.txt"), " a  red\r\n")
    assert not drafts.in_sidecar(Path("a.txt"), "a red wall")
    assert not drafts.in_sidecar(Path("a.txt"), "a blue")  # drafted, but for another photo
    Path(LEDGER).unlink()
    assert not Drafts().in_sidecar(Path("a.txt"), "a red")


@pytest.mark.parametrize("prefix", ["a", "=a"])
def test_a_record_tells_by_itself_wherever_it_is_copied(prefix):
    row = next(csv.DictReader(io.StringIO(run(captioner=ColourCaptioner(prefix=prefix), format="csv")[1])))
    place = Path("copy.csv"), Path(row["path"])
    assert Drafts().in_record(*place, row["caption"], row["draft"])
    assert not Drafts().in_record(*place, "a red wall", row["draft"])
    assert not Drafts().in_record(*place, row["caption"], "")


@pytest.mark.parametrize("name", FORMATS)
def test_a_record_without_the_field_is_looked_up_in_the_journal(name):
    Path("broken.jpg").touch()
    run(out=(out := Path("out")), format=name)
    drafts = Drafts()
    assert drafts.in_record(out, Path("moved/a.jpg"), "a red")
    assert drafts.in_record(out, Path("a.jpg"), "unsure: a red")
    assert not drafts.in_record(out, Path("a.jpg"), "a")
    assert not drafts.in_record(out, Path("b.jpg"), "a red")
    assert not drafts.in_record(Path("mine.csv"), Path("a.jpg"), "a red")


def test_a_damaged_journal_does_not_turn_drafts_into_references():
    Path(".out.journal").write_text("not a database " * 100)
    with pytest.raises(EdgecapError, match="cannot tell drafts"):
        Drafts().in_record(Path("out"), Path("a.jpg"), "a red")
