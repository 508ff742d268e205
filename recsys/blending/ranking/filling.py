"""Filling lists from one source after another, so that each is as long as the eligible items allow."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recsys.arrays import Array, offsets
from recsys.core.results import Lists
from recsys.kernels.selection import Eligible
from recsys.members.signals import Signal

STEP_DOWN = 1  # from the last score of one source to the first of the next


@dataclass(frozen=True)
class Filling:
    """Lists under way. A source only appends, so the start of a list does not depend on its length."""

    eligible: Eligible
    item: Array  # rows by places
    score: Array
    size: Array

    @classmethod
    def empty(cls, eligible: Eligible, k: int) -> "Filling":
        shape = eligible.barred.shape[0], min(k, int(np.count_nonzero(eligible.allowed)))
        return cls(eligible, np.zeros(shape, np.int32), np.zeros(shape, np.float32), np.zeros(shape[0], np.int64))

    @property
    def k(self) -> int:
        return self.item.shape[1]

    @property
    def complete(self) -> bool:
        return bool((self.size == self.k).all())

    def wants(self, rows: Array | bool) -> bool:
        """Whether any row of this mask is still short."""
        return bool((rows & (self.size < self.k)).any())

    def add(self, signal: Signal, rows: Array | bool = True, items: Array | bool = True) -> None:
        """Append the signal's best to these rows, from among these items. Both are masks."""
        if not self.wants(rows):
            return
        barred = self.eligible.barred
        if self.size.any():
            listed = self.lists()
            barred = barred + sparse.csr_array(
                (np.ones(len(listed.item), bool), listed.item, listed.indptr), barred.shape
            )
        best = signal.top(self.k, self.eligible._replace(allowed=self.eligible.allowed & items, barred=barred))
        row, place = np.nonzero(best.filled & (np.arange(self.k) < ((self.k - self.size) * rows)[:, None]))
        score, at = best.score[row, place], self.size[row] + place
        if self.size.any():
            last = self.score[row, self.size[row] - 1]
            score = np.where(at == place, score, (score - best.score[row, 0]) + (last - STEP_DOWN))
        self.item[row, at], self.score[row, at] = best.item[row, place], score
        self.size[:] += np.bincount(row, minlength=len(self.size))

    def lists(self) -> Lists:
        filled = np.arange(self.k) < self.size[:, None]
        return Lists(offsets(self.size), self.item[filled], self.score[filled])


def joined(parts: Sequence[Lists]) -> Lists:
    """One batch of rows after another."""
    indptr = offsets(np.concatenate([np.diff(part.indptr) for part in parts]))
    return Lists(indptr, np.concatenate([part.item for part in parts]), np.concatenate([part.score for part in parts]))
