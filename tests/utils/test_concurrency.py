"""The number of usable CPUs."""

import os

import pytest

from textsr.utils import concurrency

AFFINITY_COUNT = 64


@pytest.mark.parametrize(
    ("membership", "cgroup_files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, AFFINITY_COUNT),
        ("0::/", {"cpu.max": "9900000 100000"}, AFFINITY_COUNT),
        ("0::/a/b", {"a/cpu.max": "300000 100000", "a/b/cpu.max": "800000 100000"}, 3),
        ("1:cpu,cpuacct:/docker/a", {"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, AFFINITY_COUNT),
        (None, {}, AFFINITY_COUNT),
    ],
    ids=["v2", "fraction", "v2 unlimited", "above affinity", "parent's quota", "v1", "v1 unlimited", "no cgroups"],
)
def test_cpu_count_respects_affinity_and_quota(tmp_path, monkeypatch, membership, cgroup_files, expected):
    for name, text in cgroup_files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    if membership:
        (tmp_path / "cgroup").write_text(f"{membership}\n")
    monkeypatch.setattr(concurrency, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(concurrency, "_CGROUP_MEMBERSHIP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(AFFINITY_COUNT)), raising=False)
    assert concurrency.get_cpu_count() == expected
