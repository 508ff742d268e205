"""Top-k selection: each row's best eligible items, without sorting all of them.

A score and an item's precedence are packed into one integer, so that a single comparison orders two items, ties
included, and the scan for scores above a row's threshold runs on SIMD instructions.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys.arrays import Array, Floats, Indices, Mask
from recsys.kernels.parallel import kernel

EMPTY = np.iinfo(np.int64).min  # the key of a slot that holds no item
SCAN = 32  # scores that are compared with the threshold at once


class Eligible(NamedTuple):
    """What each row may list, and how ties are broken."""

    allowed: Mask  # over the items
    barred: sparse.csr_array  # rows by items: an entry bars the item for that row
    precedence: Indices  # int32, a different number for each item: of equal scores, the higher wins
    item_of: Indices  # int32: the item that has each precedence

    @classmethod
    def anything(cls, n_rows: int, n_items: int) -> "Eligible":
        """Every item for every row. Of equal scores, the higher code wins."""
        items = np.arange(n_items, dtype=np.int32)
        return cls(np.ones(n_items, bool), sparse.csr_array((n_rows, n_items), dtype=bool), items, items)


class TopItems(NamedTuple):
    """Rows by k, best first. Slots for which no item was left come last, and are not `filled`."""

    item: Indices
    score: Floats
    filled: Mask


class ScoredItems(NamedTuple):
    """Scored items for some rows. The n-th row has `size[n]` scores from `score_at[n]`, for items from `item_at[n]`."""

    row: Indices
    score: Floats
    item: Indices
    score_at: Indices
    item_at: Indices
    size: Indices

    @classmethod
    def from_dense(cls, rows: Indices, scores: Floats, items: Indices) -> "ScoredItems":
        """The same items for every row. `scores` is rows by items, or one vector that all rows share."""
        zeros = np.zeros(len(rows), np.int64)
        starts = np.arange(len(rows)) * len(items) if scores.ndim == 2 else zeros
        return cls(rows, scores.ravel(), items, starts, zeros, zeros + len(items))

    @classmethod
    def from_sparse(cls, scores: sparse.csr_array, first_row: int = 0) -> "ScoredItems":
        """The entries of a matrix, whose rows are numbered from `first_row`."""
        starts, rows = scores.indptr.astype(np.int64), first_row + np.arange(scores.shape[0])
        return cls(rows, scores.data, scores.indices, starts, starts, np.diff(starts))


@dataclass(frozen=True)
class Selection:
    """The best k so far: a min-heap of keys for each row."""

    eligible: Eligible
    heaps: Array

    @classmethod
    def empty(cls, eligible: Eligible, k: int) -> "Selection":
        return cls(eligible, np.full((eligible.barred.shape[0], k), EMPTY))

    def push(self, start: int, stop: int, scored: ScoredItems) -> None:
        """Take in the rows `start:stop` of `scored`. Threads may do so at once, for different rows."""
        allowed, barred, precedence, _ = self.eligible
        bits = scored.score.astype(np.float32, copy=False).view(np.int32)
        given = (scored.row, bits, scored.item.astype(np.int32, copy=False), *scored[3:])
        bars = (barred.indptr.astype(np.int64, copy=False), barred.indices.astype(np.int32, copy=False))
        _push(start, stop, given, (allowed, *bars, precedence), self.heaps)

    def threshold(self, rows: Indices) -> Floats:
        """The score that an item must reach to enter each of these rows."""
        return _scores(self.heaps[rows, 0])

    def result(self) -> TopItems:
        keys = np.sort(self.heaps, axis=1)[:, ::-1]
        return TopItems(self.eligible.item_of[keys & 0xFFFFFFFF], _scores(keys), keys != EMPTY)


def _scores(keys: Array) -> Floats:
    """The scores that these keys hold: the inverse of `_ordered`."""
    bits = (keys >> 32).astype(np.int32)
    return np.where(keys == EMPTY, -np.inf, (bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32))


@kernel
def _push(start: int, stop: int, scored: tuple[Array, ...], eligible: tuple[Array, ...], heaps: Array) -> None:
    rows, bits, items, score_at, item_at, size = scored
    allowed, indptr, barred, precedence = eligible
    is_barred = np.zeros(len(allowed), np.bool_)
    for n in range(start, stop):
        heap, bars = heaps[rows[n]], barred[indptr[rows[n]] : indptr[rows[n] + 1]]
        scores, columns = bits[score_at[n] : score_at[n] + size[n]], items[item_at[n] : item_at[n] + size[n]]
        for bar in bars:
            is_barred[bar] = True
        for first in range(0, len(scores), SCAN):
            threshold = np.int32(heap[0] >> 32)
            if first + SCAN <= len(scores):
                reached = False
                for step in range(SCAN):
                    reached |= _ordered(scores[np.uint64(first + step)]) >= threshold
                if not reached:
                    continue
            for place in range(np.uint64(first), np.uint64(min(first + SCAN, len(scores)))):
                score = _ordered(scores[place])
                if score >= threshold:
                    item = columns[place]
                    key = np.int64(score) << 32 | precedence[item]
                    if key > heap[0] and allowed[item] and not is_barred[item]:
                        _replace_least(heap, key)
        for bar in bars:
            is_barred[bar] = False


@kernel
def _ordered(bits: int) -> np.int32:
    """An integer that sorts as the float32 with these bits does."""
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@kernel
def _replace_least(heap: Array, key: int) -> None:
    at, child = 0, 1
    while child < len(heap):
        child += heap[min(child + 1, len(heap) - 1)] < heap[child]  # the lesser child, chosen without a branch
        if heap[child] >= key:
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = key
