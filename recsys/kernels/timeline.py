"""Time-decayed sums over users' histories, at eight time scales at once: what a user did close to a given time."""

from typing import NamedTuple, Self

import numpy as np

from recsys.arrays import Array, Floats, Indices
from recsys.kernels.parallel import in_parallel, kernel
from recsys.kernels.simd import LANES, load, repeat, store

# In seconds, one for each SIMD lane. The last three are half a day, a week and ten weeks.
TIME_SCALES = np.array([0.5, 10, 60, 300, 1800, 43_200, 604_800, 6_048_000], np.float32)


class Positions(NamedTuple):
    """Where some given times fall in their users' histories."""

    place: Indices  # the user's first entry that is later, or one past their last
    gaps: Floats  # two rows: seconds to the entry before and to the entry after; infinite where there is none
    before: Floats  # times by time scales: the decay over the first gap
    after: Floats  # and over the second


class Timeline(NamedTuple):
    """The times of users' entries, and the decay from each entry to the next."""

    indptr: Indices
    time: Floats
    decay: Floats  # entries by time scales: the decay since the user's previous entry, and 0 for their first

    @classmethod
    def from_times(cls, indptr: Indices, time: Floats) -> Self:
        """User u has the ascending times `time[indptr[u]:indptr[u + 1]]`."""
        gaps = np.diff(time, prepend=0).astype(np.float32)
        gaps[indptr[:-1][np.diff(indptr) > 0]] = np.inf
        return cls(indptr, time, _decays(gaps))

    @property
    def n_users(self) -> int:
        return len(self.indptr) - 1

    def locate(self, user: Indices, time: Floats) -> Positions:
        """Find each of these times in the history of its user."""
        place, gaps = np.empty(len(user), np.int64), np.empty((2, len(user)), np.float32)
        in_parallel(_locate, len(user), self.indptr, self.time, user, time, place, gaps, grain=16_384)
        return Positions(place, gaps, _decays(gaps[0]), _decays(gaps[1]))

    def around(self, values: Floats, at: Positions) -> Floats:
        """For each located time and each time scale, Σ value · exp(-|Δt| / scale) over the user's entries."""
        sums = np.empty((len(at.place), LANES), np.float32)
        _around(self.decay, values, at.place, at.before, at.after, sums)
        return sums


def _decays(gaps: Floats) -> Floats:
    """exp(-gap / scale), or 0 below e⁻²⁰: products of smaller numbers become subnormal, and those are slow."""
    exponents = np.multiply.outer(gaps, -1 / TIME_SCALES)
    kept = exponents > -20
    np.exp(np.maximum(exponents, -20, out=exponents), out=exponents)
    return np.multiply(exponents, kept, out=exponents)


@kernel
def _locate(
    start: int, stop: int, indptr: Array, times: Array, user: Array, time: Array, place: Array, gaps: Array
) -> None:
    for n in range(start, stop):
        first, end = indptr[user[n]], indptr[user[n] + 1]
        low, high = first, end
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
    decayed_sum = repeat(0)
    for entry in range(len(values)):
        decayed_sum = decayed_sum * load(decay, entry, 0) + repeat(values[entry])
        store(running, entry + 1, 0, decayed_sum)
    for n in range(len(place)):
        store(sums, n, 0, load(before, n, 0) * load(running, place[n], 0))
    decayed_sum = repeat(0)
    for entry in range(len(values) - 1, -1, -1):
        decayed_sum = decayed_sum + repeat(values[entry])
        store(running, entry, 0, decayed_sum)
        decayed_sum = decayed_sum * load(decay, entry, 0)
    for n in range(len(place)):
        store(sums, n, 0, load(sums, n, 0) + load(after, n, 0) * load(running, place[n], 0))
