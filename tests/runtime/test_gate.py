import os
import subprocess
import sys

import pytest

START = """
import itertools, os, signal, sys, threading
import runtime.backends.cpu
from runtime import Captioner
from tests.pictures import picture
runtime.backends.cpu.HEAVY_GFLOPS = 0  # so that the encoder has threads of its own
captioner, (frame, truth) = Captioner(sys.argv[1], "cpu", threads=2), picture(0, 512)
busy = threading.Barrier(4)

def one_by_one():
    while True:
        yield captioner.caption(frame)

def work(captions):
    for index, _ in enumerate(captions):
        if index == 1:
            busy.wait()

for captions in one_by_one(), one_by_one(), captioner.caption_many(itertools.repeat(frame), 2):
    threading.Thread(target=work, args=[captions], daemon=True).start()
busy.wait()
"""
FORK = """
for _ in range(6):
    if not (child := os.fork()):
        signal.alarm(120)
        sys.exit({one.text for one in (captioner.caption(frame), *captioner.caption_many([frame] * 3, 2))} != {truth})
    assert os.waitpid(child, 0)[1] == 0
"""


def finish(script, bundle):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", script, bundle]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    return done.returncode, done.stderr


def test_a_program_exits_cleanly_while_daemon_threads_caption(bundle):
    assert [finish(START, bundle) for _ in range(3)] == [(0, "")] * 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system does not fork")
def test_a_child_forked_while_other_threads_caption_can_caption_and_exit(bundle):
    assert finish(START + FORK, bundle) == (0, "")
