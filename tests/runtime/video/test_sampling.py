import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime.video import read_frames, sampling
from tests.runtime.video.clips import write_clip

KINDS = {
    "closed.mp4": {"g": "12"},
    "open.mp4": {"x264_params": "keyint=12:open-gop=1:bframes=3:b-adapt=0:scenecut=0"},
    "open.ts": {"x264_params": "keyint=12:open-gop=1:bframes=3:b-adapt=0:scenecut=0"},
    "one-keyframe.mkv": {"x264_params": "bframes=3:b-adapt=0:scenecut=0"},
    "camera.ts": {"x264_params": "keyint=10:bframes=0:scenecut=0"},
    "unordered.avi": {"g": "12"},
    "hevc.mp4": {"codec": "libx265", "x265_params": "keyint=12:min-keyint=12:log-level=none:pools=none"},
    "mpeg2.ts": {"codec": "mpeg2video", "g": "12", "bf": "2"},
    "vp9.webm": {"codec": "libvpx-vp9", "g": "12", "deadline": "realtime"},
    "mjpeg.avi": {"codec": "mjpeg"},
}


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    return {name: write_clip(folder / name, 60, **options) for name, options in KINDS.items()}


@pytest.mark.parametrize("name", KINDS)
@settings(max_examples=12, derandomize=True, deadline=None)
@given(hundredths=st.integers(5, 400))
def test_skipping_gives_exactly_the_frames_that_decoding_everything_does(clips, name, hundredths):
    whole = list(read_frames(clips[name]))
    wanted = sorted({math.ceil(due / 10) for due in range(0, 591, hundredths)})
    found = list(read_frames(clips[name], hundredths / 100))
    assert [(frame.index, frame.time) for frame in found] == [(index, whole[index].time) for index in wanted]
    assert all(np.array_equal(frame.picture.rgb(), whole[frame.index].picture.rgb()) for frame in found)


@pytest.fixture
def decoded(monkeypatch):
    """The frames that come out of the decoder, on one thread, where none is decoded ahead."""
    frames, start, place = [], sampling.Sampler.__init__, sampling.Sampler._place

    def single_threaded(self, codec, *rest):
        codec.thread_count = 1
        start(self, codec, *rest)

    monkeypatch.setattr(sampling.Sampler, "__init__", single_threaded)
    monkeypatch.setattr(
        sampling.Sampler, "_place", lambda self, frame: frames.append(frame) or place(self, frame)
    )
    return frames


@pytest.mark.parametrize(("name", "most"), [("mjpeg.avi", 3), ("camera.ts", 9), ("one-keyframe.mkv", 35)])
def test_frames_that_no_wanted_one_is_built_on_are_not_decoded(clips, decoded, name, most):
    assert [frame.index for frame in read_frames(clips[name], 2.2)] == [0, 22, 44]
    assert 3 <= len(decoded) <= most


def test_a_stream_without_keyframes_does_not_pile_up(clips, decoded, monkeypatch):
    monkeypatch.setattr(sampling, "LONGEST_BACKLOG", 5)
    assert len(list(read_frames(clips["one-keyframe.mkv"], 3600))) == 1
    assert decoded[-1].pts > 4 * sampling.TICKS


def test_reading_converts_nothing(clips, monkeypatch):
    monkeypatch.setattr("runtime.video.picture._graph", None)
    assert {frame.picture.size for frame in read_frames(clips["closed.mp4"])} == {(64, 48)}
