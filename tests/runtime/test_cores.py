import os

import pytest

from runtime import cores


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, [1.5]),
        ("0::/a.slice/b", {"a.slice/b/cpu.max": "max 100000", "a.slice/cpu.max": "200000 100000"}, [2]),
        (
            "4:cpuset:/x\n3:cpu,cpuacct:/docker/abc\n0::/",
            {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [0.5],
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
        (None, {}, []),
    ],
)
def test_quotas_are_read_from_either_layout_and_from_enclosing_groups(tmp_path, groups, files, expected):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (named | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert list(cores.cpu_quotas(tmp_path)) == expected


@pytest.mark.parametrize(("quotas", "expected"), [([], 8), ([0.2], 1), ([2.5, 4], 3), ([64], 8)])
def test_threads_follow_the_tightest_limit(monkeypatch, quotas, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(cores, "cpu_quotas", lambda: quotas)
    assert cores.usable_cores() == expected
