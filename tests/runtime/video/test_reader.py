import gc
import os
import sys
from contextlib import suppress

import av
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime.video import VideoError, read_frames
from tests.runtime.video.clips import number_of, write_clip


def contents(path):
    return [(frame.index, round(frame.time, 3), number_of(frame.picture)) for frame in read_frames(path)]


def steady(count):
    return [(number, number / 10, number) for number in range(count)]


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        *((f"a.{suffix}", "libx264") for suffix in ("mp4", "mkv", "ts", "avi", "flv", "h264")),
        ("a.avi", "mjpeg"),
        ("a.mov", "png"),
        ("a.webm", "libvpx-vp9"),
        # AV1 is read from a real clip below: as root, its encoder gives the whole process real-time priority.
    ],
)
def test_every_frame_comes_with_its_time_from_the_start_of_the_clip(tmp_path, name, codec):
    assert contents(write_clip(tmp_path / name, 20, codec)) == steady(20)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".flv"])
def test_sound_that_outlasts_the_picture_is_no_damage(tmp_path, suffix):
    frames = list(read_frames(write_clip(tmp_path / f"a{suffix}", 10, sound=5)))
    assert [number_of(frame.picture) for frame in frames] == list(range(10))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_slide_show_keeps_its_uneven_times(tmp_path, suffix):
    times = [0, 0.1, 30, 95.5]
    path = write_clip(tmp_path / f"a{suffix}", 4, times=times, bf="0")
    assert [frame.time for frame in read_frames(path)] == times


def test_a_picture_that_starts_after_its_sound_is_timed_as_a_player_does(tmp_path):
    path = write_clip(tmp_path / "a.mkv", 3, times=[2, 2.1, 2.2], sound=3)
    assert next(read_frames(path)).time == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("every", [0, 0.5])
def test_a_clip_trimmed_without_encoding_starts_at_the_trim(tmp_path, every):
    path = write_clip(tmp_path / "a.mp4", 40, times=[number / 10 - 2.5 for number in range(40)])
    wanted = range(0, 15, 5 if every else 1)
    found = [(frame.index, frame.time, number_of(frame.picture)) for frame in read_frames(path, every)]
    assert found == [(index, index / 10, 25 + index) for index in wanted]


def test_time_runs_on_where_a_broadcasts_clock_is_reset(tmp_path):
    path = write_clip(tmp_path / "a.ts", 10)
    path.write_bytes(path.read_bytes() * 2)
    assert contents(path) == [(index, index / 10, index % 10) for index in range(20)]


@pytest.mark.parametrize("every", [0, 1])
@pytest.mark.parametrize(("suffix", "share"), [(".mp4", 0.7), (".mp4", 0.99), (".mkv", 0.6), (".avi", 0.7)])
def test_a_file_that_is_cut_gives_its_frames_and_then_says_so(tmp_path, suffix, share, every):
    path = write_clip(
        tmp_path / f"a{suffix}", 100, muxer={"movflags": "faststart"} if suffix == ".mp4" else None
    )
    path.write_bytes(path.read_bytes()[: round(path.stat().st_size * share)])
    numbers = []
    with pytest.raises(VideoError, match=r"ends at 00:00:\S+ of 00:00:10\.\d+; it is cut short"):
        numbers.extend(number_of(frame.picture) for frame in read_frames(path, every))
    assert numbers[:2] == [0, 10 if every else 1]


def test_damage_in_the_middle_costs_only_its_own_frames_and_is_reported(tmp_path):
    path = write_clip(tmp_path / "a.mov", 10, "mjpeg")
    with av.open(str(path)) as container:
        spoilt = [bytes(packet) for packet in container.demux()][4]
    path.write_bytes(path.read_bytes().replace(spoilt, bytes(len(spoilt))))
    numbers = []
    with pytest.raises(VideoError, match=r"damaged after 00:00:00\.300"):
        numbers.extend(number_of(frame.picture) for frame in read_frames(path))
    assert numbers == [0, 1, 2, 3, 5, 6, 7, 8, 9]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.mp4", b"", "not a video"),
        ("a.txt", b"some notes\n" * 200, "no video"),
        ("a.mp4", None, "No such file"),
    ],
)
def test_what_is_no_video_is_refused_in_one_line(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(VideoError, match=f"^cannot read .*{name}: .*{cause}"):
        next(read_frames(tmp_path / name))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_a_name_and_a_title_need_not_be_utf8(tmp_path, monkeypatch):
    path = write_clip(tmp_path / "a.mkv", 3, adjust=lambda stream: stream.metadata.update(title="cafX"))
    monkeypatch.chdir(tmp_path)
    with open(name := os.fsdecode(b"concat:caf\xe9 %d.mkv"), "wb") as file:
        file.write(path.read_bytes().replace(b"cafX", b"caf\xe9"))
    assert contents(name) == steady(3)


def test_frames_are_freed_without_a_garbage_collection(tmp_path):
    def alive():
        return sum(type(one) is av.VideoFrame for one in gc.get_objects())

    path = write_clip(tmp_path / "a.mp4", 30)
    gc.disable()
    try:
        before = alive()
        contents(path)
        assert alive() - before < 5
    finally:
        gc.enable()


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    return [write_clip(folder / f"a.{suffix}", 12) for suffix in ("mp4", "mkv", "ts", "avi")]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(0, 3), st.floats(0, 1), st.binary(min_size=1, max_size=16), st.sampled_from([0, 0.3]))
def test_any_damage_gives_frames_in_order_or_a_video_error(samples, which, place, noise, every):
    content = bytearray(samples[which].read_bytes())
    start = round(place * len(content))
    content[start : start + len(noise)] = noise
    (path := samples[which].with_stem("spoilt")).write_bytes(content)
    times = []
    with suppress(VideoError):
        for frame in read_frames(path, every):
            assert frame.picture.rgb((8, 8)).shape == (8, 8, 3)
            times.append(frame.time)
    assert times == sorted(times)


@pytest.mark.parametrize(
    ("name", "count", "last"),
    [
        ("trimmed.mp4", 32, 3.4),
        ("long-audio.mkv", 30, 2.9),
        ("slides-with-sound.mp4", 8, 210),
        ("av1.mp4", 52, 2.08),
        ("interlaced.mts", 52, 2.08),
        ("rotated.mp4", 52, 2.08),
        ("fragmented.mp4", 150, 5.96),
    ],
)
def test_real_awkward_clips_are_read_to_their_ends(data, name, count, last):
    times = [frame.time for frame in read_frames(data / "awkward" / "videos" / name)]
    assert (len(times), times[0], times[-1]) == (count, 0, last)
