"""How many cores this process can keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """Those that it may run on, or fewer under a CPU quota, as in a container. `root` holds `proc` and `sys`."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *map(math.ceil, _quotas(root))])


def _quotas(root: Path) -> Iterator[float]:
    """The quota, in cores, of each control group that the process is in. A parent's binds its children too."""
    try:
        groups = [
            line.split(":", 2) for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
        ]
    except OSError:  # not Linux
        return
    for _, controllers, name in groups:
        if not controllers:  # version 2
            mount, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = PurePosixPath(name.lstrip("/"))
        for group in (own, *own.parents):
            # A container sees only its own part of the tree, and a group with no quota has "max" or -1.
            with suppress(OSError, ValueError):
                text = " ".join((root / mount / group / file).read_text() for file in files)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period
