import os

import psutil
import pytest

from recsys.system import machine

ALL_MEMORY = psutil.virtual_memory().total
QUOTA, PERIOD, BYTES = "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us", "memory/memory.limit_in_bytes"
CONTAINERS = {
    "no cgroup": ({}, 8, ALL_MEMORY),
    "v2": ({"cpu.max": "250000 100000", "memory.max": "4096"}, 3, 4096),
    "v2 unlimited": ({"cpu.max": "max 100000", "memory.max": "max"}, 8, ALL_MEMORY),
    "v1": ({QUOTA: "50000", PERIOD: "100000", BYTES: "4096"}, 1, 4096),
    "v1 unlimited": ({QUOTA: "-1", PERIOD: "100000", BYTES: "9223372036854771712"}, 8, ALL_MEMORY),
}


@pytest.mark.parametrize(("files", "cores", "memory"), CONTAINERS.values(), ids=CONTAINERS)
def test_a_containers_limits_lower_those_of_the_machine(files, cores, memory, tmp_path, monkeypatch):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(machine, "CGROUP", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(8), raising=False)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert (machine.cores.__wrapped__(), machine.memory()) == (cores, memory)
