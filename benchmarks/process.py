"""What a command costs."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence

from runtime.errors import EdgecapError


def measure(arguments: Sequence[str]) -> tuple[float, float]:
    """Seconds and peak megabytes of one run, start-up included."""
    start = time.perf_counter()
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        messages = process.stderr.read() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise EdgecapError(f"the command failed: {messages.strip()}")
    return time.perf_counter() - start, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
