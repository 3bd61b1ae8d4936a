import os
import re
import sys
import threading
from contextlib import suppress

import av
import numpy as np
import pytest

from runtime.camera.recorder import Recorder
from runtime.camera.watch import Step
from runtime.video import VideoError, read_frames
from tests.runtime.camera.stage import board, live, read_video, write_video


def colours(frames):
    return "".join("bgr"[frame[:100].mean(axis=(0, 1)).argmax()] for frame in frames)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm", ".avi"])
def test_a_recording_has_every_frame_with_its_caption_time_and_colours(run, clip, suffix):
    out = clip.parent / "new" / f"out{suffix}"
    assert run(clip, "--record", out, "--every", 1).exit_code == 0
    frames = read_video(out)
    assert colours(frames) == "r" * 10 + "g" * 10 + "b" * 10
    assert [frame.time for frame in read_frames(out)] == [index / 10 for index in range(30)]
    assert np.abs(frames[15] - read_video(clip)[15].astype(int))[10:30, 10:30].mean() < 4
    white = frames[15].min(axis=2) > 130
    assert white[215:].sum() > 20 and not white[:215].any()


@pytest.mark.parametrize(("suffix", "codec"), [(".mp4", "h264"), (".webm", "vp9")])
def test_a_recording_is_in_a_form_that_browsers_play(run, clip, suffix, codec):
    run(clip, "--record", out := clip.with_suffix(suffix))
    with av.open(str(out)) as container:
        found = container.streams.video[0].codec_context
        assert (found.name, found.pix_fmt, container.duration) == (codec, "yuv420p", 3_000_000)


def test_a_live_recording_keeps_time_shortens_outages_and_survives_a_new_size(tmp_path):
    recorder, outage = Recorder(tmp_path / "out.mp4"), Step(None, False, True, 10.0, None)
    red, green, blue = board("red", (321, 241)), board("green"), board("blue", (160, 120))
    for step in (live(0, bgr=red), live(0.5, bgr=green), live(5, bgr=red), outage, live(600, bgr=blue)):
        recorder.update(step)
    recorder.close()
    assert colours(read_video(tmp_path / "out.mp4")) == "rgrb"
    assert [frame.time for frame in read_frames(tmp_path / "out.mp4")] == [0, 0.5, 5, 7]


def test_a_restart_records_beside_the_earlier_files(run, webcam, tmp_path):
    arguments = ("--frames", 3, "--record", tmp_path / "door.mp4", "--subtitles", tmp_path / "door.srt")
    for colour in ("red", "green", "blue"):
        webcam.frame = board(colour)
        assert run(*arguments).exit_code == 0
    *later, earliest = sorted(tmp_path.glob("*.mp4"))
    assert all(re.fullmatch(r"door-\d{8}-\d{6}(_2)?", path.stem) for path in later)
    for path, colour in zip((earliest, *later), ("red", "green", "blue"), strict=True):
        assert colours(read_video(path)) == colour[0] * 3
        assert colour in path.with_suffix(".srt").read_text()


def test_segments_hold_every_frame_once(run, clip, tmp_path):
    assert run(clip, "--record", tmp_path / "out" / "a.mp4", "--segment", 1).exit_code == 0
    assert [colours(read_video(path)) for path in sorted((tmp_path / "out").iterdir())] == [
        "r" * 10,
        "g" * 10,
        "b" * 10,
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="a limit on the size of files stands in for the disk")
@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_full_disk_is_named_and_what_was_recorded_plays(launch, tmp_path, suffix):
    import resource

    noise = np.random.default_rng(0).integers(0, 255, (80, 48, 64, 3), np.uint8)
    source, out = write_video(tmp_path / "noise.avi", list(noise)), tmp_path / f"out{suffix}"
    process = launch(source, "--headless", "--record", out, PYTHONDONTWRITEBYTECODE="1")
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (40_000, 40_000))
    errors = process.communicate(timeout=120)[1]
    assert (process.returncode, errors) == (1, f"Error: cannot record to {out}: File too large\n")
    frames = []
    with suppress(VideoError):
        frames.extend(read_frames(out))
    assert 10 <= len(frames) < 80


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize(("option", "suffix"), [("--record", ".mp4"), ("--subtitles", ".srt")])
def test_a_pipe_is_written_through(run, clip, option, suffix):
    pipe, copy = clip.with_name(f"pipe{suffix}"), clip.with_name(f"copy{suffix}")
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: copy.write_bytes(pipe.read_bytes()), daemon=True)
    reader.start()
    assert run(clip, option, pipe).exit_code == 0
    reader.join(60)
    assert pipe.is_fifo()
    assert len(read_video(copy)) == 30 if suffix == ".mp4" else copy.read_text().count("board") == 3
