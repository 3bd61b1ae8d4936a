import json
import ntpath
import os
import signal
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest
from click.testing import CliRunner

from runtime.camera.command import main
from runtime.camera.subtitles import Subtitles
from runtime.camera.watch import Step
from runtime.result import Caption
from tests.pictures import picture
from tests.runtime.camera.stage import ColourCaptioner, board, live, read_video, write_video


def test_text_has_a_line_for_each_change(run, clip):
    result = run(clip)
    assert result.exit_code == 0
    assert (
        result.stdout
        == "00:00:00.000  a red board\n00:00:01.000  a green board\n00:00:02.000  a blue board\n"
    )


def test_jsonl_has_a_record_for_each_of_n_frames(run, clip):
    lines = run(clip, "--format", "jsonl", "--frames", 3, "--every", 0.5).stdout.splitlines()
    records = [json.loads(line) for line in lines]
    assert all(record.pop("latency_ms") > 0 for record in records)
    same = {"confidence": 0.7, "state": "ok", "unsure": False}
    assert records == [
        {"frame": 0, "time": 0.0, "caption": "a red board", "changed": True, **same},
        {"frame": 5, "time": 0.5, "caption": "a red board", "changed": False, **same},
        {"frame": 10, "time": 1.0, "caption": "a green board", "changed": True, **same},
    ]


def test_a_real_model_sees_a_videos_colours_as_they_are(bundle, tmp_path):
    pictures = [picture(index) for index in (1, 4)]  # red on white, then blue on black
    frames = [np.ascontiguousarray(rgb[..., ::-1]) for rgb, _ in pictures for _ in range(3)]
    video = write_video(tmp_path / "balls.avi", frames)
    result = CliRunner().invoke(main, [str(video), "--headless", "--format", "jsonl", "--model", str(bundle)])
    captions = [json.loads(line)["caption"] for line in result.stdout.splitlines()]
    assert captions == [caption for _, caption in pictures for _ in range(3)]


def test_the_default_source_is_camera_0(run, webcam):
    webcam.gives_frames = False
    assert "cannot read camera 0" in run().stderr


def test_a_file_with_an_awkward_name_is_read(run, clip):
    assert run(clip.rename(clip.with_name("Straße: 100%d ! x.avi")), "--frames", 1).stdout.endswith("board\n")


@pytest.mark.parametrize("content", [b"", b"not a video"])
def test_a_file_that_is_no_video_is_one_line_and_replaces_nothing(launch, clip, content):
    bad, before = clip.with_name("bad.mp4"), clip.read_bytes()
    bad.write_bytes(content)
    process = launch(bad, "--headless", "--record", clip, "--overwrite", "--wait")
    message = f"Error: cannot read {bad}: the file is damaged, or is not a video\n"
    assert process.communicate(timeout=60) == ("", message)
    assert process.returncode == 1
    assert clip.read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "code"), [(["rtsp:/admin:hunter2@cam"], 1), (["rtspsrc", "user-pw=hunter2", "!", "x"], 2)]
)
def test_a_mistyped_source_does_not_repeat_its_password(run, arguments, code):
    result = run(*arguments)
    assert result.exit_code == code
    assert "hunter2" not in result.output


def test_listing_the_command_does_not_import_opencv():
    code = "import sys, runtime.camera.command; sys.exit('cv2' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[3], check=True)


def test_subtitles_cover_the_video(run, clip):
    run(clip, "--subtitles", clip.with_suffix(".srt"), "--every", 2)
    assert clip.with_suffix(".srt").read_text() == (
        "1\n00:00:00,000 --> 00:00:02,000\na red board\n\n2\n00:00:02,000 --> 00:00:03,000\na blue board\n\n"
    )


def test_webvtt_escapes_markup_and_leaves_an_outage_empty(tmp_path):
    subtitles = Subtitles(tmp_path / "a.vtt")
    for step in (
        live(0, "<b> &\n--> é"),
        Step(None, False, True, 10.0, None, live(7).observation),
        live(3725.5),
    ):
        subtitles.update(step)
    subtitles.close()
    assert (tmp_path / "a.vtt").read_text(encoding="utf-8") == (
        "WEBVTT\n\n1\n00:00:00.000 --> 00:00:00.100\n&lt;b&gt; &amp; --&gt; é\n\n"
        "2\n01:02:05.500 --> 01:02:05.600\na board\n\n"
    )


def test_nothing_is_overwritten_unasked_and_the_source_never(run, clip):
    before, taken = clip.read_bytes(), clip.with_suffix(".srt")
    taken.write_text("mine")
    assert "--overwrite" in run(clip, "--subtitles", taken).stderr
    assert "is an input" in run(clip, "--record", clip, "--overwrite").stderr
    assert (clip.read_bytes(), taken.read_text()) == (before, "mine")
    run(clip, "--subtitles", taken, "--overwrite")
    assert taken.read_text().startswith("1\n")


@pytest.mark.parametrize("option", ["--record", "--subtitles"])
def test_an_unknown_file_type_is_refused_before_any_frame(run, clip, option):
    result = run(clip, option, clip.with_suffix(".txt"))
    assert (result.exit_code, result.stdout) == (1, "")
    assert "end its name with" in result.stderr


def test_sigterm_leaves_a_playable_recording_and_whole_subtitles(camera, launch, tmp_path):
    video, cues = tmp_path / "out.mp4", tmp_path / "out.srt"
    process = launch(camera.url, "--headless", "--format", "jsonl", "--record", video, "--subtitles", cues)
    for _ in range(12):
        process.stdout.readline()
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=120)
    assert process.returncode == 0
    assert len(read_video(video)) >= 12
    assert cues.read_text().endswith("a red board\n\n")


def test_a_slow_motion_video_is_not_taken_for_one_that_is_cut_short(run, tmp_path):
    result = run(write_video(tmp_path / "fast.avi", [board("red")] * 120, fps=480))
    assert result.exit_code == 0 and "red" in result.stdout


@pytest.mark.parametrize(("arguments", "unsure"), [([], True), (["--unsure-below", 0.3], False)])
def test_a_record_is_unsure_by_the_models_threshold_unless_another_is_given(
    run, clip, monkeypatch, arguments, unsure
):
    monkeypatch.setattr(ColourCaptioner, "caption", lambda *_, **__: Caption("a dog", 0.6, unsure_below=0.65))
    record = json.loads(run(clip, "--format", "jsonl", "--frames", 1, *arguments).stdout)
    assert (record["unsure"], record["state"]) == (unsure, "unsure" if unsure else "ok")


def test_terminal_escapes_in_a_caption_or_a_name_stay_text(run, clip, monkeypatch):
    text, cues = "a \x1b]0;title\x07 \x9b2J dog", clip.with_suffix(".srt")
    monkeypatch.setattr(ColourCaptioner, "caption", lambda *_, **__: Caption(text, 0.9))
    lines, record = (
        run(clip, "--subtitles", cues).stdout,
        run(clip, "--format", "jsonl", "--frames", 1).stdout,
    )
    assert json.loads(record)["caption"] == text
    for output in (lines, record, cues.read_text(encoding="utf-8"), run(f"{text}.mp4").stderr):
        assert "title" in output and not {"\x1b", "\x07", "\x9b"} & set(output)


def test_a_password_keeps_its_dollars_where_click_expands_them(run, camera, monkeypatch):
    camera.login = b"admin:pa$$word"
    typed = camera.url.replace("//", "//admin:pa$$word@")
    monkeypatch.setattr(os.path, "expandvars", ntpath.expandvars)
    monkeypatch.setattr(sys, "argv", ["edgecap", "camera", typed])
    (expanded,) = click.utils._expand_args([typed])  # what click does to `sys.argv` on Windows
    assert "pa$word" in expanded
    assert run(expanded, "--frames", 1).stdout.endswith("a red board\n")
