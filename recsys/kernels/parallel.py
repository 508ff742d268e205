"""Compiling kernels with Numba, and running them on every core.

Kernels release the GIL and share a thread pool. Numba's own `parallel=True` compiles several times slower, and
without OpenMP it aborts when two threads call it at once, as those of a web server do.

Numba's cache misses changes to a callee in another file, so a kernel lives in one file with its callees. simd.py is
the exception: after changing it, delete the cached kernels.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

from numba import njit

from recsys.system.machine import cores

MAX_CHUNKS = 64


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A decorator: compile on the first call, with SIMD instructions. NaN and infinity keep their meaning."""
    compiled = partial(njit, nogil=True, fastmath={"reassoc", "contract", "nsz", "arcp", "afn"}, error_model="numpy")
    try:
        return compiled(cache=True)(function)
    except RuntimeError:  # Numba found no folder to write its cache to, as in a read-only container
        return compiled(cache=False)(function)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A thread pool for each process id, since threads do not survive a fork."""
    return ThreadPoolExecutor(cores(), thread_name_prefix="kernel")


def in_parallel(work: Callable[..., Any], n: int, *arguments: Any, grain: int = 256) -> list[Any]:
    """Call `work(start, stop, *arguments)` over `range(n)` in chunks of at least `grain`, and list the results.

    The chunks do not depend on the number of cores, so a sum of their results is repeatable.
    `work` must not call `in_parallel` itself.
    """
    size = max(grain, (n + MAX_CHUNKS - 1) // MAX_CHUNKS)
    starts = range(0, n, size)

    def chunk(start: int) -> Any:
        return work(start, min(start + size, n), *arguments)

    if len(starts) < 2 or cores() == 1:
        return [chunk(start) for start in starts]
    return list(_pool(os.getpid()).map(chunk, starts))


def concurrently(*calls: Callable[[], Any]) -> list[Any]:
    """Make some calls at the same time, and list their results."""
    return in_parallel(lambda start, _stop: calls[start](), len(calls), grain=1)
