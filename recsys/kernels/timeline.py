"""Users' histories along time, seen through eight spans at once: sums of what lies near a moment."""

from typing import NamedTuple, Self

import numpy as np

from recsys.arrays import Array
from recsys.core.events import DAY, History
from recsys.kernels.parallel import in_parallel, kernel
from recsys.kernels.simd import LANES, load, repeat, store

SPANS = np.array([0.5, 10, 60, 300, 1800, DAY / 2, 7 * DAY, 70 * DAY], np.float32)  # seconds; one for each lane


class Stops(NamedTuple):
    """Where some moments fall in their users' histories."""

    place: Array  # the user's first entry that is later, or one past their last
    gaps: Array  # seconds to the entry before and to the entry after; infinite where there is none
    before: Array  # what each span leaves of the entry before
    after: Array


class Timeline(NamedTuple):
    indptr: Array
    time: Array
    decay: Array  # entries by spans: what is left since the user's previous entry, and 0 for their first

    @classmethod
    def of(cls, history: History) -> Self:
        gaps = np.diff(history.time, prepend=0).astype(np.float32)
        gaps[history.indptr[:-1][history.sizes > 0]] = np.inf
        return cls(history.indptr, history.time, _decays(gaps))

    @property
    def n_users(self) -> int:
        return len(self.indptr) - 1

    def locate(self, user: Array, time: Array) -> Stops:
        place, gaps = np.empty(len(user), np.int64), np.empty((2, len(user)), np.float32)
        in_parallel(_locate, len(user), self.indptr, self.time, user, time, place, gaps, grain=16_384)
        return Stops(place, gaps, _decays(gaps[0]), _decays(gaps[1]))

    def around(self, values: Array, stops: Stops) -> Array:
        """Stops by spans: Σ value · exp(-|Δt| / span) over the user's entries."""
        sums = np.empty((len(stops.place), LANES), np.float32)
        _around(self.decay, values, stops.place, stops.before, stops.after, sums)
        return sums


def _decays(gaps: Array) -> Array:
    """Below e⁻²⁰ they are 0, since products of smaller numbers become denormal, and those are slow."""
    exponents = np.multiply.outer(gaps, -1 / SPANS)
    felt = exponents > -20
    np.exp(np.maximum(exponents, -20, out=exponents), out=exponents)
    return np.multiply(exponents, felt, out=exponents)


@kernel
def _locate(
    start: int, stop: int, indptr: Array, times: Array, user: Array, time: Array, place: Array, gaps: Array
) -> None:
    for n in range(start, stop):
        first, end = low, high = indptr[user[n]], indptr[user[n] + 1]
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if times[middle] <= time[n] else (low, middle)
        place[n] = low
        gaps[0, n] = time[n] - times[low - 1] if low > first else np.inf
        gaps[1, n] = times[low] - time[n] if low < end else np.inf


@kernel
def _around(decay: Array, values: Array, place: Array, before: Array, after: Array, sums: Array) -> None:
    """Row p of `running` sums the entries before p, and then those from p on. A decay of 0 keeps users apart."""
    running = np.zeros((len(values) + 1, LANES), np.float32)
    level = repeat(0)
    for entry in range(len(values)):
        level = level * load(decay, entry, 0) + repeat(values[entry])
        store(running, entry + 1, 0, level)
    for n in range(len(place)):
        store(sums, n, 0, load(before, n, 0) * load(running, place[n], 0))
    level = repeat(0)
    for entry in range(len(values) - 1, -1, -1):
        level = level + repeat(values[entry])
        store(running, entry, 0, level)
        level = level * load(decay, entry, 0)
    for n in range(len(place)):
        store(sums, n, 0, load(sums, n, 0) + load(after, n, 0) * load(running, place[n], 0))
