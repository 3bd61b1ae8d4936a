import os
import shutil
import sys
import wave
from contextlib import closing
from unittest import mock

import numpy as np
import pytest

from runtime.camera import speech, voice
from runtime.camera.speech import Speaker
from runtime.camera.watch import Step
from tests.runtime.camera.stage import wait_until

# Notes each sentence, and goes on speaking it for as long as the file `slow` exists.
VOICE = """
import pathlib, sys, time
folder = pathlib.Path(sys.argv[1])
print(flush=True)
for line in sys.stdin:
    with (folder / "heard").open("a") as heard:
        heard.write(line)
    while (folder / "slow").exists():
        time.sleep(0.01)
    print(flush=True)
"""


@pytest.fixture
def heard(tmp_path, monkeypatch):
    monkeypatch.setattr(speech, "VOICE", [sys.executable, "-c", VOICE, str(tmp_path)])
    (tmp_path / "heard").touch()
    return lambda: (tmp_path / "heard").read_text().splitlines()


def test_slow_speech_blocks_nothing_and_skips_to_the_newest_caption(heard, tmp_path):
    (tmp_path / "slow").touch()
    with closing(Speaker()) as speaker:
        speaker.say("first")
        wait_until(heard)
        for number in range(100):
            speaker.say(f"caption {number}")
        (tmp_path / "slow").unlink()
        speaker.finish()
    assert heard() == ["first", "caption 99"]


def test_closing_does_not_wait_for_the_sentence_to_end(heard, tmp_path):
    (tmp_path / "slow").touch()
    with closing(Speaker()) as speaker:
        speaker.say("first")
        wait_until(heard)
        speaker.say("second")
    assert heard() == ["first"]


def test_a_still_scene_is_spoken_once(heard, run, webcam):
    assert run("--speak", "--frames", 30).exit_code == 0
    assert heard() == ["a red board"]


def test_an_outage_is_spoken(heard):
    with closing(Speaker()) as speaker:
        speaker.update(Step(None, sampled=False, lost=True, fps=30, duration=None))
        speaker.finish()
    assert heard() == ["no signal"]


def test_the_loop_outlives_the_voice(run, clip, monkeypatch):
    monkeypatch.setattr(speech, "VOICE", [sys.executable, "-c", "print(flush=True)"])
    result = run(clip, "--speak")
    assert (result.exit_code, len(result.stdout.splitlines())) == (0, 3)
    assert "the speech engine stopped" in result.stderr


def test_a_missing_speech_library_is_named_before_the_loop_starts(run, clip, tmp_path, monkeypatch):
    (tmp_path / "pyttsx3.py").write_text("raise ImportError('No module named pyttsx3')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = run(clip, "--speak")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "pip install 'edgecap[speech]'" in result.stderr


def test_espeak_speaks_each_sentence_whole(tmp_path, monkeypatch):
    pytest.importorskip("pyttsx3")
    if sys.platform != "linux" or not shutil.which("espeak-ng"):
        pytest.skip("needs espeak-ng on Linux")
    player = tmp_path / "aplay"  # the loudspeaker: keeps what it is given
    player.write_text(f'#!/bin/sh\ncp "$1" "{tmp_path}/$(ls "{tmp_path}" | wc -l).wav"\n')
    player.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    with closing(Speaker()) as speaker:
        for sentence in ("a dog", "two children in red coats play in the deep snow", "a dog"):
            speaker.say(sentence)
            speaker.finish()
    seconds = []
    for path in sorted(tmp_path.glob("*.wav")):
        with wave.open(str(path)) as sound:
            assert np.frombuffer(sound.readframes(-1), np.int16).max() > 5000
            seconds.append(sound.getnframes() / sound.getframerate())
    assert len(seconds) == 3
    assert seconds[1] > 2 * seconds[0]
    assert seconds[2] == pytest.approx(seconds[0], abs=0.2)


class WindowsVoice:
    """SAPI's voice, as pyttsx3's own driver uses it: a sentence takes a turn of the loop, unless it is purged."""

    def __init__(self):
        self.heard, self.speaking, self.events = [], None, None

    def Speak(self, text, flags):
        self.speaking = "" if flags & 2 else text

    def pump(self):
        if (sentence := self.speaking) is not None:
            self.heard.append(sentence)
            self.speaking = None
            self.events._ISpeechVoiceEvents_EndStream(0, 0)


def test_windows_speaks_every_sentence_and_not_only_the_first(monkeypatch, capsys):
    pyttsx3, sapi, com = pytest.importorskip("pyttsx3"), WindowsVoice(), mock.MagicMock()
    com.client.CreateObject.return_value.Speak = sapi.Speak
    com.client.CreateObject.return_value.GetVoices = lambda: [com.client.CreateObject.return_value.Voice]
    com.client.GetEvents = lambda _, events: setattr(sapi, "events", events)
    com.PumpWaitingMessages = sapi.pump
    for name in ("comtypes", "comtypes.client", "comtypes.gen", "pythoncom"):
        monkeypatch.setitem(sys.modules, name, com)
    monkeypatch.setattr(pyttsx3, "init", lambda: pyttsx3.Engine("sapi5"))
    monkeypatch.setattr(voice, "LONGEST_SENTENCE", 0)
    given = mock.Mock(
        platform="win32", stdout=sys.stdout, stdin=mock.Mock(buffer=[b"one\n", b"two\n", b"three\n"])
    )
    monkeypatch.setattr(voice, "sys", given)
    voice.main()
    assert (sapi.heard, capsys.readouterr().out) == (["one", "two", "three"], "\n" * 4)
