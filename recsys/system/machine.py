"""What this process may use of the machine or container."""

import math
import os
from functools import cache
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def _limit(*files: str) -> list[int]:
    """The numbers in a cgroup's limit files; none where there is no such limit."""
    paths = [CGROUP / file for file in files]
    words = [word for path in paths if path.exists() for word in path.read_text().split()]
    return [int(word) for word in words] if all(word.isdigit() for word in words) else []


@cache
def cores() -> int:
    """Cores to compute on. `OMP_NUM_THREADS` lowers it, which is how members that run side by side get their share."""
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    if quota := _limit("cpu.max") or _limit("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"):
        limits.append(math.ceil(quota[0] / quota[1]))
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        limits.append(int(asked))
    return max(1, min(limits))


def memory() -> int:
    """Bytes of memory in all."""
    return min([psutil.virtual_memory().total, *_limit("memory.max"), *_limit("memory/memory.limit_in_bytes")])
