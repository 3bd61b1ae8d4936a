import hashlib
import json
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from types import SimpleNamespace

import av
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from runtime.errors import EdgecapError
from runtime.images import prepare
from train.datasets import load_dataset
from train.label import main
from train.labelling.asking import ask
from train.labelling.records import open_labels


def captions(records):
    return {record["path"].removeprefix("photos/"): record["captions"] for record in records()}


def write_clip(path, positions):
    """A white block on a fixed ground, at eight frames a second; None is a black frame."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("mpeg4", rate=8, width=160, height=96, bit_rate=2_000_000)
        for position in positions:
            pixels = np.zeros((96, 160, 3), np.uint8)
            if position is not None:
                pixels[:48] = 160
                pixels[60:80, position : position + 20] = 255
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


def test_each_photo_gets_a_record_and_the_file_loads_as_data(run, photos, out, records):
    result = run(photos)
    assert result.exit_code == 0 and "6 labelled" in result.stderr and not result.stdout
    assert records()[2] == {
        "path": "photos/2.png",
        "sha256": hashlib.sha256((photos / "2.png").read_bytes()).hexdigest(),
        "captions": ["A wall of shade 2."],
        "teacher": "seer",
    }
    assert {example.teacher for example in load_dataset(out).split("all")} == {"seer"}


def test_a_dropped_answer_is_remembered(run, server, photos, records):
    server.reply = lambda image: "Sorry, I cannot help with that."
    assert "Most answers were dropped" in run(photos).stderr
    assert records()[0]["captions"] == [] and records()[0]["rejected"] == ["Sorry, I cannot help with that."]
    assert "6 there already" in run(photos).stderr and len(server.requests) == 6


def test_a_killed_run_loses_and_repeats_nothing(run, server, photos, out, records):
    usual, reached = server.reply, threading.Event()

    def hang(handler):
        reached.set()
        server.closing.wait(300)

    server.reply = lambda image: hang if server.shade(image) == 3 else usual(image)
    teacher = ["--teacher", server.address, "--teacher-model", "seer", "--concurrency", "1"]
    with subprocess.Popen([sys.executable, "-m", "train.label", photos, "--out", out, *teacher]) as process:
        try:
            assert reached.wait(300)
        finally:
            process.kill()
    server.reply = usual
    assert run(photos).exit_code == 0
    assert [server.shade(request.image) for request in server.requests] == [0, 1, 2, 3, 3, 4, 5]
    assert [record["captions"] for record in records()] == [[f"A wall of shade {n}."] for n in range(6)]


def test_a_file_cut_at_any_byte_keeps_its_whole_records(out):
    rows = [{"path": name, "captions": ['A "}" sign \\'], "teacher": "t"} for name in ("a}.jpg", "é.jpg")]
    with open_labels(out) as file:
        file.append(rows)
    whole = out.read_bytes()
    for length in range(len(whole) + 1):
        out.write_bytes(whole[:length])
        with open_labels(out) as file:
            kept = len(file.records)
            file.append(rows[kept:])
        assert out.read_bytes() == whole and kept == whole[: length + 1].count(b"\n")


LINE = '{"path": "b.jpg", "captions": ["A dog."], "teacher": "t"}'


@pytest.mark.parametrize("typed", ['"A 5" nail."', '"A dog.', "“A dog.”", '"A dog.”', "'A dog.'"])
@pytest.mark.parametrize("before", ["", LINE.replace("b.jpg", "a.jpg") + "\n"])
def test_a_mistyped_last_line_is_named_and_left_as_it_is(run, photos, out, typed, before):
    out.write_text(text := before + LINE.replace('"A dog."', typed), "utf-8")
    assert f"line {1 + bool(before)} is not" in run(photos).stderr
    assert out.read_text("utf-8") == text


@given(st.integers(0, len(LINE)), st.integers(0, 3), st.text('"\\}], é', max_size=2))
def test_no_edit_of_the_last_line_loses_it(tmp_path, place, deleted, typed):
    out, aside = tmp_path / "labels.jsonl", tmp_path / "labels.jsonl.replaced"
    out.write_text(line := LINE[:place] + typed + LINE[place + deleted :], "utf-8")
    aside.write_text("")
    with suppress(EdgecapError), open_labels(out):
        pass
    assert out.read_text("utf-8").removesuffix("\n") + aside.read_text("utf-8").removesuffix("\n") == line


def test_an_unfinished_line_is_moved_with_a_warning(run, photos, out):
    out.write_text(LINE[:-2])
    assert "line 1 is unfinished, so it has moved to" in run(photos).stderr


def test_a_file_saved_on_windows_is_resumed(run, server, photos, out):
    run(photos / "0.png", photos / "1.png")
    out.write_bytes(b"\xef\xbb\xbf" + out.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert "4 labelled, 2 there already" in run(photos).stderr
    assert "6 there already" in run(photos).stderr


@pytest.mark.parametrize(
    "text",
    [
        "my notes",
        '{"path": "a.jpg", "caption": "a dog"}',
        '{"path": "a.jpg", "captions": ["typed by a person"]}\n',
        '{"path": "a.jpg", "captions": [], "teacher": "t"}\n{"path": "b.jpg", "captions": [oops]}',
    ],
)
def test_any_other_file_is_left_alone(run, server, photos, out, text):
    out.write_text(text)
    result = run(photos)
    assert result.exit_code == 1 and len(result.stderr.splitlines()) == 1
    assert out.read_text() == text and not server.requests


def test_a_second_run_is_kept_out(run, photos, out):
    with open_labels(out):
        assert "another run" in run(photos).stderr


def test_renamed_and_copied_photos_are_not_asked_again_but_replaced_ones_are(run, server, photos, records):
    run(photos)
    (photos / "0.png").rename(photos / "moved.png")
    (photos / "1.png").replace(photos / "2.png")
    shutil.copy(photos / "3.png", photos / "copy.png")
    Image.new("RGB", (8, 8), (90,) * 3).save(photos / "4.png")
    run(photos)
    shades = {"moved": 0, "2": 1, "3": 3, "copy": 3, "4": 9, "5": 5}
    assert captions(records) == {f"{name}.png": [f"A wall of shade {n}."] for name, n in shades.items()}
    assert len(server.requests) == 7 and len(records()) == 6


def test_a_correction_outlives_a_change_to_its_photo(run, photos, out, records):
    run(photos)
    corrected = out.read_text().replace("A wall of shade 4.", "Our shed.")
    out.write_text(corrected + corrected.splitlines()[4].replace("Our shed.", "Our old shed.") + "\n")
    Image.new("RGB", (8, 8), (90,) * 3).save(photos / "4.png")
    assert "labels.jsonl.replaced" in run(photos).stderr
    kept = out.with_name("labels.jsonl.replaced").read_text().splitlines()
    assert [json.loads(line)["captions"] for line in kept] == [["Our shed."], ["Our old shed."]]
    assert captions(records)["4.png"] == ["A wall of shade 9."] and len(records()) == 6


@pytest.mark.parametrize("options", [[], ["--limit", 100]])
def test_unreadable_photos_are_listed_and_the_others_labelled(run, photos, records, options):
    (photos / "bad.jpg").write_text("no photo")
    (photos / "clip.mp4").write_text("no video")
    result = run(photos, photos / "gone.jpg", photos / "clip.mp4", *options)
    assert result.exit_code == 1 and len(records()) == 6
    assert all(name in result.stderr for name in ("bad.jpg", "gone.jpg", "clip.mp4", "3 failed"))


def test_a_bad_photo_costs_its_batch_one_more_call(photos):
    class Reader:
        name, batch_size, calls = "reader", 6, 0

        def captions(self, paths):
            self.calls += 1
            return [[str(prepare(path, 1).max())] for path in paths]

    (photos / "2.png").write_text("no photo")
    (answers,) = ask(teacher := Reader(), sorted(map(str, photos.iterdir())))
    assert answers[str(photos / "3.png")] == ["30"] and isinstance(answers[str(photos / "2.png")], Exception)
    assert teacher.calls == 2


def test_a_limit_takes_varied_photos_and_holds_across_runs(run, photos, out, records):
    for name in ("red", "blue"):
        Image.new("RGB", (8, 8), name).save(photos / f"{name}.png")
    run(photos, "--limit", 3)
    whole = out.read_text()
    assert len(records()) == 3 and {"red.png", "blue.png"} < set(captions(records))
    out.write_text(whole.splitlines(keepends=True)[1])
    run(photos, "--limit", 3)
    assert sorted(out.read_text().splitlines()) == sorted(whole.splitlines())
    assert "2 labelled, 3 there already" in run(photos, "--limit", 5).stderr


def test_files_of_sentences_are_pooled_and_not_screened(photos, out, records, monkeypatch):
    class Pool:
        name, batch_size = "pool", 4

        def __init__(self, files):
            self.sentences = [file.read_text() for file in files]

        def captions(self, paths):
            return [self.sentences] * len(paths)

    monkeypatch.setitem(sys.modules, "train.labelling.pool", SimpleNamespace(Pool=Pool))
    texts, options = ["Can you see my dog?", "a cat"], []
    for index, text in enumerate(texts):
        (file := out.with_name(f"{index}.txt")).write_text(text)
        options += ["--teacher", str(file)]
    assert CliRunner().invoke(main, [str(photos), "--out", str(out), *options]).exit_code == 0
    assert [record["captions"] for record in records()] == [texts] * 6


def test_a_video_gives_its_changing_frames_as_data(run, server, tmp_path, out, records):
    clip = write_clip(tmp_path / "yard.mp4", [None] * 4 + [0] * 8 + [40, 80, 120])
    assert run(clip).exit_code == 0
    assert [record["path"][-6:] for record in records()] == ["04.jpg", "12.jpg", "13.jpg", "14.jpg"]
    assert len(load_dataset(out).split("all")) == 4
    assert "0 labelled, 4 there already" in run(clip, tmp_path).stderr and len(server.requests) == 4


def test_a_view_at_rest_is_kept_three_more_times(run, tmp_path, records):
    run(write_clip(tmp_path / "yard.mp4", [0] * 80))
    assert [record["path"][-6:-4] for record in records()] == ["00", "08", "16", "32"]


def test_a_long_video_keeps_its_view_at_rest_among_the_varied_frames(run, tmp_path, records, monkeypatch):
    monkeypatch.setattr("train.labelling.frames.MOST", 6)
    run(write_clip(tmp_path / "yard.mp4", [0] * 40 + list(range(10, 140, 10))))
    kept = [record["path"][-6:-4] for record in records()]
    assert len(kept) == 6 and {"08", "16", "32"} < set(kept)


def test_frames_corrected_before_their_vote_keep_the_corrections(run, server, tmp_path, out, records):
    def reply(image):
        if len(server.requests) == 8:
            out.write_text(
                out.read_text().replace('"captions": ["A car in a yard."]', '"captions": ["Our fox."]', 1)
            )
        return "A car in a yard."

    server.reply = reply
    run(write_clip(tmp_path / "yard.mp4", range(0, 140, 10)))
    assert [row["captions"] for row in records()] == [["Our fox."], *[["A car in a yard."]] * 13]


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("20270104-15300{}.250.jpg", "An empty road."),
        ("yard-00000{}.000_2.jpg", "An empty road."),
        ("holiday-{}.jpg", "A face."),
    ],
)
def test_a_cameras_saved_frames_get_an_empty_view_and_no_other_vote(
    run, server, tmp_path, records, name, first
):
    (folder := tmp_path / "frames").mkdir()
    for index in range(7):
        pixels = np.full((96, 160, 3), 90, np.uint8)
        pixels[30:60, 22 * index : 22 * index + 20] = 255 if index else 90
        Image.fromarray(pixels).save(folder / name.format(index))
    said = ["A face.", "A fox standing on a road.", *["A car driving down a road."] * 5]
    server.reply = lambda image: said[len(server.requests) - 1]
    run(folder)
    assert [row["captions"] for row in records()] == [[text] for text in [first, *said[1:]]]
    assert not any("unchecked" in row for row in records())


def test_only_the_chosen_frames_are_saved(run, tmp_path, records):
    run(write_clip(tmp_path / "yard.mp4", range(0, 140, 10)), "--limit", 3)
    saved = {f"labels-frames/{path.name}" for path in (tmp_path / "labels-frames").iterdir()}
    assert saved == set(captions(records)) and len(saved) == 3


def test_an_outlier_among_frames_is_replaced_once_even_after_a_stop(run, server, tmp_path, out, records):
    clip = write_clip(tmp_path / "yard.mp4", range(0, 140, 10))
    special = {3: "A boat on a lake.", 6: lambda handler: handler.send(401, {})}
    server.reply = lambda image: special.get(len(server.requests), "A car in a yard.")
    assert run(clip).exit_code == 1 and run(clip).exit_code == 0
    rows = records()
    assert [row["captions"] for row in rows] == [["A car in a yard."]] * 14
    assert rows[2]["rejected"] == ["A boat on a lake."] and not any("unchecked" in row for row in rows)
    assert "boat" not in str([example.captions for example in load_dataset(out).split("all")])
    rows[8]["captions"] = ["A fox, as its owner corrected."]
    out.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    run(clip)
    assert records() == rows


@pytest.mark.parametrize(
    ("options", "code", "message"),
    [
        (["--teacher", "a/b", "--teacher", "c/d"], 2, "one --teacher"),
        (["--teacher-model", "seer"], 2, "is for an endpoint"),
        (["--teacher", "missing.txt"], 1, "missing.txt is no file"),
        (["--out", "labels.csv"], 1, "ends in .jsonl"),
    ],
)
def test_mistakes_name_their_cause(photos, out, monkeypatch, options, code, message):
    monkeypatch.chdir(out.parent)
    result = CliRunner().invoke(main, [str(photos), "--out", str(out), *options])
    assert result.exit_code == code and message in result.stderr
