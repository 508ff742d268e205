"""Keeping each row's best eligible items, without sorting all of them.

A score and an item's precedence are packed into one integer, so that a single comparison orders two items, ties
included, and the scan for scores worth a look runs on vector instructions.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys.arrays import Array
from recsys.kernels.parallel import kernel

EMPTY = np.iinfo(np.int64).min
STRETCH = 32


class Eligible(NamedTuple):
    """What each row may list, and how ties are broken."""

    allowed: Array  # a mask over the items
    barred: sparse.csr_array  # rows by items: an entry bars the item for that row
    precedence: Array  # int32, a different number for each item: of equal scores, the higher wins
    item_of: Array  # int32: the item that has each precedence

    @classmethod
    def anything(cls, n_rows: int, n_items: int) -> "Eligible":
        items = np.arange(n_items, dtype=np.int32)
        return cls(np.ones(n_items, bool), sparse.csr_array((n_rows, n_items), dtype=bool), items, items)


class Best(NamedTuple):
    """Rows by places, best first. Places for which no item was left come last."""

    item: Array
    score: Array
    filled: Array


class Offer(NamedTuple):
    """Scored items for some rows. The n-th row has `size[n]` scores from `score_at[n]`, for items from `item_at[n]`."""

    row: Array
    score: Array
    item: Array
    score_at: Array
    item_at: Array
    size: Array

    @classmethod
    def table(cls, rows: Array, scores: Array, items: Array) -> "Offer":
        """From a row of scores for each row, or from one for them all."""
        zeros = np.zeros(len(rows), np.int64)
        starts = np.arange(len(rows)) * len(items) if scores.ndim == 2 else zeros
        return cls(rows, scores.ravel(), items, starts, zeros, zeros + len(items))

    @classmethod
    def entries(cls, scores: sparse.csr_array) -> "Offer":
        starts = scores.indptr.astype(np.int64)
        return cls(np.arange(scores.shape[0]), scores.data, scores.indices, starts, starts, np.diff(starts))


@dataclass(frozen=True)
class Selection:
    """The best k so far: a min-heap for each row."""

    eligible: Eligible
    heaps: Array

    @classmethod
    def empty(cls, eligible: Eligible, k: int) -> "Selection":
        return cls(eligible, np.full((eligible.barred.shape[0], k), EMPTY))

    def consider(self, start: int, stop: int, offer: Offer) -> None:
        """Take in a stretch of the offer's rows. Threads may do so at once, for different rows."""
        allowed, barred, precedence, _ = self.eligible
        bits = offer.score.astype(np.float32, copy=False).view(np.int32)
        offered = (offer.row, bits, offer.item.astype(np.int32, copy=False), *offer[3:])
        bars = (barred.indptr.astype(np.int64, copy=False), barred.indices.astype(np.int32, copy=False))
        _consider(start, stop, *offered, allowed, *bars, precedence, self.heaps)

    def floor(self, rows: Array) -> Array:
        """The score that an item must reach to enter each of these rows."""
        return _scores(self.heaps[rows, 0])

    def best(self) -> Best:
        keys = np.sort(self.heaps, axis=1)[:, ::-1]
        return Best(self.eligible.item_of[keys & 0xFFFFFFFF], _scores(keys), keys != EMPTY)


def _scores(keys: Array) -> Array:
    bits = (keys >> 32).astype(np.int32)
    return np.where(keys == EMPTY, -np.inf, (bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32))


@kernel
def _consider(
    start: int,
    stop: int,
    rows: Array,
    bits: Array,
    items: Array,
    score_at: Array,
    item_at: Array,
    size: Array,
    allowed: Array,
    indptr: Array,
    barred: Array,
    precedence: Array,
    heaps: Array,
) -> None:
    is_barred = np.zeros(len(allowed), np.bool_)
    for n in range(start, stop):
        heap, bars = heaps[rows[n]], barred[indptr[rows[n]] : indptr[rows[n] + 1]]
        scores, columns = bits[score_at[n] : score_at[n] + size[n]], items[item_at[n] : item_at[n] + size[n]]
        for bar in bars:
            is_barred[bar] = True
        for first in range(0, len(scores), STRETCH):
            floor = np.int32(heap[0] >> 32)
            if first + STRETCH <= len(scores):
                reaching = False
                for step in range(STRETCH):
                    reaching |= _ordered(scores[np.uint64(first + step)]) >= floor
                if not reaching:
                    continue
            for place in range(np.uint64(first), np.uint64(min(first + STRETCH, len(scores)))):
                score = _ordered(scores[place])
                if score >= floor:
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
        child += heap[min(child + 1, len(heap) - 1)] < heap[child]
        if heap[child] >= key:
            break
        heap[at] = heap[child]
        at, child = child, 2 * child + 1
    heap[at] = key
