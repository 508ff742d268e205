"""Summing the vectors of a user's recent events, at four time scales at once, and passing gradients back to them."""

from typing import NamedTuple, Self

import numpy as np

from recsys.arrays import Array, offsets
from recsys.kernels.parallel import kernel

HALF_LIVES = np.array([1 / 64, 1 / 16, 1 / 5, 1])  # as shares of a window's length
SCALES = len(HALF_LIVES)


class Windows(NamedTuple):
    """Some runs of events, newest first. Run n has the entries `indptr[n]:indptr[n + 1]`."""

    indptr: Array
    item: Array
    weight: Array  # entries by scales

    @classmethod
    def of(cls, item: Array, time: Array, start: Array, stop: Array, length: int, pause: float) -> Self:
        """From the events `start[n]:stop[n]`. A weight falls with the steps back, and slowly with time in `pause`s.

        The events of one moment share their weights. So do those of a moment that reaches back beyond `length` events,
        which gives the mean over all the ways to cut it.
        """
        indptr = offsets(stop - start)
        windows = cls(indptr, np.empty(indptr[-1], np.int32), np.empty((indptr[-1], SCALES), np.float32))
        covered = 1 - np.exp2(-np.arange(length + 1)[:, None] / (length * HALF_LIVES))
        _weigh(item, time, stop.astype(np.int64), covered, pause, *windows)
        return windows

    def pool(self, vectors: Array) -> Array:
        """For each run, its weighted sums side by side."""
        sums = np.zeros((len(self.indptr) - 1, SCALES, vectors.shape[1]), np.float32)
        _pool(*self, vectors, sums)
        return sums.reshape(len(sums), SCALES * vectors.shape[1])

    def spread(self, gradient: Array, into: Array) -> None:
        """Add to the vectors' gradient what follows from that of the sums."""
        _spread(*self, gradient.reshape(len(gradient), SCALES, -1), into)


@kernel
def _weigh(
    item: Array, time: Array, stop: Array, covered: Array, pause: float, indptr: Array, items: Array, weights: Array
) -> None:
    """Each scale's weights are scaled to a length of 1. The slowest scale takes no notice of time."""
    squares = np.empty(SCALES)
    for run in range(len(stop)):
        first, size, newest, back = indptr[run], indptr[run + 1] - indptr[run], stop[run] - 1, 0
        squares[:] = 0
        while back < size:
            end = back + 1
            while end < size and time[newest - end] == time[newest - back]:
                end += 1
            inside = min(end, len(covered) - 1)
            lapse = 1 / np.sqrt(np.sqrt(1 + (time[newest] - time[newest - back]) / pause))
            for scale in range(SCALES):
                total = (covered[inside, scale] - covered[back, scale]) * (lapse if scale < SCALES - 1 else 1)
                squares[scale] += total * total / (inside - back)
                for step in range(back, end):
                    weights[first + step, scale] = total / (end - back)
            back = end
        for scale in range(SCALES):
            squares[scale] = 1 / np.sqrt(squares[scale])
        for step in range(size):
            items[first + step] = item[newest - step]
            for scale in range(SCALES):
                weights[first + step, scale] *= squares[scale]


@kernel
def _pool(indptr: Array, item: Array, weight: Array, vectors: Array, sums: Array) -> None:
    for run in range(len(sums)):
        a, b, c, d = sums[run, 0], sums[run, 1], sums[run, 2], sums[run, 3]
        for at in range(indptr[run], indptr[run + 1]):
            vector, wa, wb, wc, wd = vectors[item[at]], weight[at, 0], weight[at, 1], weight[at, 2], weight[at, 3]
            for n in range(len(vector)):
                value = vector[n]
                a[n] += wa * value
                b[n] += wb * value
                c[n] += wc * value
                d[n] += wd * value


@kernel
def _spread(indptr: Array, item: Array, weight: Array, gradient: Array, into: Array) -> None:
    for run in range(len(gradient)):
        a, b, c, d = gradient[run, 0], gradient[run, 1], gradient[run, 2], gradient[run, 3]
        for at in range(indptr[run], indptr[run + 1]):
            vector, wa, wb, wc, wd = into[item[at]], weight[at, 0], weight[at, 1], weight[at, 2], weight[at, 3]
            for n in range(len(vector)):
                vector[n] += wa * a[n] + wb * b[n] + wc * c[n] + wd * d[n]
