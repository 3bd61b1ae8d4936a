from itertools import cycle, islice, pairwise
from types import SimpleNamespace

import av
import pytest

from runtime.camera import live_sampler
from runtime.camera.device import SourceDown
from runtime.camera.live_sampler import LiveSampler
from runtime.camera.options import WatchOptions
from runtime.camera.watch import Watch
from runtime.video.sampling import TICKS
from tests.runtime.camera.stage import ColourCaptioner, board
from tests.runtime.video.clips import write_clip

FPS = 10


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Sample a camera's H.264 on a simulated clock. Gives the looks' times, and the frames decoded."""
    clock = SimpleNamespace(now=1.0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(live_sampler, "time", clock)

    def run(gop, every, seconds, joined=0, spoil=lambda packet: False):
        clip = write_clip(tmp_path / "a.ts", gop, x264_params=f"keyint={gop}:bframes=0:scenecut=0")
        with av.open(str(clip)) as container:
            stored = [(bytes(one), one.is_keyframe) for one in container.demux() if one.size]

        def packets():
            for index, (content, keyframe) in enumerate(
                islice(cycle(stored), joined, joined + seconds * FPS)
            ):
                packet = av.Packet(content[:12] if spoil(index / FPS) else content)
                packet.pts = packet.dts = index * TICKS // FPS
                packet.is_keyframe, clock.now = keyframe, 1 + index / FPS
                yield packet

        sampler, decoded = LiveSampler(av.CodecContext.create("h264", "r"), every, True, timeout=5), []
        sampler._place = lambda frame, place=sampler._place: decoded.append(frame.pts / TICKS) or place(frame)
        return [time for _, time, _ in sampler.frames(packets())], decoded

    run.clock = clock
    return run


@pytest.mark.parametrize("joined", [1, 5, 9])
@pytest.mark.parametrize(("gop", "every", "most"), [(10, 1, 20), (20, 1, 120), (10, 5, 4)])
def test_looks_move_onto_keyframes_and_keep_their_rate(play, gop, every, most, joined):
    looks, decoded = play(gop, every, 30, joined)
    assert sum(time >= 10 for time in looks) == 20 / every
    assert sum(time >= 10 for time in decoded) <= most
    assert max(later - earlier for earlier, later in pairwise(looks)) < 1.11 * every


def test_keyframes_out_of_step_with_the_looks_move_none(play):
    assert play(14, 1, 10)[0] == list(range(10))


@pytest.mark.parametrize("every", [0, 1])
def test_a_stream_that_turns_undecodable_is_given_up_after_its_timeout(play, every):
    with pytest.raises(SourceDown, match="cannot be decoded"):
        play(10, every, 30, spoil=lambda time: time >= 3)
    assert 8 <= play.clock.now - 1 <= 9.2


def test_a_short_fault_or_a_far_keyframe_is_waited_for_but_not_for_ever(play, monkeypatch):
    assert play(10, 1, 20, spoil=lambda time: 3 <= time % 10 < 7)[0][-1] >= 19
    assert play(200, 1, 21, joined=1)[0][0] == 19.9
    monkeypatch.setattr(live_sampler, "KEYFRAME_SECONDS", 10)
    with pytest.raises(SourceDown):
        play(200, 1, 21, joined=1)


def test_a_camera_that_sends_only_garbage_is_lost_until_it_recovers(camera):
    captions = []
    for seen in Watch(camera.url, ColourCaptioner(), WatchOptions(timeout=1, wait=True)):
        captions.append(seen.caption)
        if "cannot be decoded" in (seen.cause or ""):
            camera.play([board("blue")])
        elif seen.caption == "a red board":
            camera.jpegs = [bytes(2000)]
        elif seen.caption == "a blue board":
            break
        else:  # a busy machine has missed the timeout
            camera.play([board("red")])
    assert captions[-3:] == ["a red board", "no signal", "a blue board"]
