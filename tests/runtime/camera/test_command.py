import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from runtime.camera.command import main
from runtime.camera.observation import Observation
from runtime.camera.recorder import Recorder
from runtime.camera.subtitles import Subtitles
from runtime.camera.watch import Step
from tests.pictures import picture
from tests.runtime.camera.stage import board, read_video, write_video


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
    same = {"confidence": 0.7, "state": "ok"}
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


def live(time, caption="a board", bgr=None):
    seen = Observation(0, time, caption, 0.5, 1.0, "ok", True, None, bgr)
    return Step(seen, sampled=True, lost=False, fps=10.0, duration=None)


def test_webvtt_escapes_markup_and_leaves_an_outage_empty(tmp_path):
    subtitles = Subtitles(tmp_path / "a.vtt")
    for step in (live(0, "<b> &\n--> é"), Step(None, False, True, 10.0, None), live(3725.5)):
        subtitles.update(step)
    subtitles.close()
    assert (tmp_path / "a.vtt").read_text(encoding="utf-8") == (
        "WEBVTT\n\n1\n00:00:00.000 --> 00:00:00.100\n&lt;b&gt; &amp; --&gt; é\n\n"
        "2\n01:02:05.500 --> 01:02:05.600\na board\n\n"
    )


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi"])
def test_a_recording_has_every_frame_with_its_caption(run, clip, suffix):
    out = clip.parent / "new" / f"out{suffix}"
    assert run(clip, "--record", out, "--every", 1).exit_code == 0
    frames = read_video(out)
    assert [frame[:200].mean(axis=(0, 1)).argmax() for frame in frames] == [2] * 10 + [1] * 10 + [0] * 10
    white = frames[15].min(axis=2) > 130
    assert white[215:].sum() > 20 and not white[:215].any()


def test_a_live_recording_keeps_time_shortens_outages_and_survives_a_new_size(tmp_path):
    recorder = Recorder(tmp_path / "out.mp4")
    red, green, blue = board("red", (321, 241)), board("green"), board("blue", (160, 120))
    for time, bgr in ((0, red), (0.5, green), (0.51, green), (600, blue)):
        recorder.update(live(time, bgr=bgr))
    recorder.close()
    colours = [np.argmax(frame.mean(axis=(0, 1))) for frame in read_video(tmp_path / "out.mp4")]
    assert colours == [2] * 5 + [1] * 21 + [0]


def test_nothing_is_overwritten_unasked_and_the_source_never(run, clip):
    before, taken = clip.read_bytes(), clip.with_suffix(".srt")
    taken.write_text("mine")
    assert "--overwrite" in run(clip, "--subtitles", taken).stderr
    assert "is the video being read" in run(clip, "--record", clip, "--overwrite").stderr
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
    while json.loads(process.stdout.readline())["time"] < 0.5:
        pass
    process.send_signal(signal.SIGTERM)
    process.communicate(timeout=30)
    assert process.returncode == 0
    assert len(read_video(video)) >= 12
    assert cues.read_text().endswith("a red board\n\n")


def test_a_slow_motion_video_is_not_taken_for_one_that_is_cut_short(run, tmp_path):
    result = run(write_video(tmp_path / "fast.avi", [board("red")] * 120, fps=480))
    assert result.exit_code == 0 and "red" in result.stdout
