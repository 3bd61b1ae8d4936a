import os

import pytest

from runtime.folders.walk import Walk
from tests.runtime.folders.colours import paint, run


def found(*paths):
    return [photo.path for photo in Walk(paths)]


def test_files_come_by_name_then_folders(here):
    for name in ("z.JPG", "b/2.heic", "b/1.webp", "a/deep/x.tif", "m.png"):
        paint(name)
    assert found(".") == ["m.png", "z.JPG", "a/deep/x.tif", "b/1.webp", "b/2.heic"]


def test_apple_doubles_thumbnails_pipes_and_link_loops_are_ignored(here):
    for name in ("p/a.jpg", "p/._a.jpg", "p/.thumbnails/a.jpg", "p/@eaDir/a.jpg"):
        paint(name)
    os.symlink(here / "p", "p/again")
    os.symlink("self.jpg", "p/self.jpg")
    os.mkfifo("p/pipe.jpg")
    assert found("p") == found("p/._a.jpg", "p/a.jpg") == ["p/a.jpg"]


def test_linked_folders_are_followed_and_broken_links_reported(here):
    paint("elsewhere/a.jpg")
    os.mkdir("p")
    os.symlink("../elsewhere", "p/album")
    os.symlink("gone.jpg", "p/lost.jpg")
    summary, text = run("p")
    assert (text, summary.failed) == ("p/album/a.jpg\ta red\n", 1)


def test_overlapping_paths_give_each_file_once(here):
    for name in ("p/a.jpg", "p/b.jpg", "p/q/c.jpg", "p/scan"):
        paint(name)
    paths = found("p/b.jpg", "p/q", "p", str(here / "p"), "./p/a.jpg", "p/scan", "p/scan")
    assert paths == ["p/b.jpg", "p/q/c.jpg", "p/a.jpg", "p/scan"]


def test_a_folder_that_cannot_be_listed_is_a_failure(here, monkeypatch):
    paint("p/a.jpg")
    paint("p/private/b.jpg")
    scandir = os.scandir

    def refusing(path):
        if str(path).endswith("private"):
            raise PermissionError
        return scandir(path)

    monkeypatch.setattr(os, "scandir", refusing)
    summary, _ = run("p")
    assert (summary.captioned, summary.failed) == (1, 1)


@pytest.mark.parametrize(
    "name",
    [
        "$RECYCLE.BIN",
        "$recycle.bin",
        "System Volume Information",
        "#recycle",
        "#snapshot",
        "@Recycle",
        ".Trash-1000",
        "@Recently-Snapshot",
        "~snapshot",
        "@GMT-2026.01.31-12.00.00",
        "lost+found",
    ],
)
def test_recycle_bins_and_snapshots_are_left_out_unless_named(here, name):
    for path in (f"p/{name}/a.jpg", "p/#holiday/b.jpg", "p/Recycler/c.jpg"):
        paint(path)
    assert found("p") == ["p/#holiday/b.jpg", "p/Recycler/c.jpg"]
    assert found(f"p/{name}") == [f"p/{name}/a.jpg"]


def test_other_kinds_of_file_can_be_asked_for(here):
    for name in ("a.jpg", "b/c.csv", "#recycle/d.csv"):
        paint(name)
    assert [file.path for file in Walk(["."], wanted=lambda name: name.endswith(".csv"))] == ["b/c.csv"]
