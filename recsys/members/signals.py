"""A ranker's scores for a batch of users, in forms that spare a blend the whole users-by-items table."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from recsys.arrays import Array
from recsys.kernels.parallel import in_parallel, kernel
from recsys.kernels.products import multiply
from recsys.kernels.selection import Best, Eligible, Offer, Selection

FIRST_TILE, LAST_TILE = 256, 2048


class Signal(Protocol):
    def top(self, k: int, eligible: Eligible) -> Best:
        """Each row's best items, among those of which the signal has something to say."""

    def at(self, indptr: Array, item: Array) -> Array:
        """The scores of given items. Row r has the entries `indptr[r]:indptr[r + 1]`."""

    def dense(self) -> Array:
        """Rows by all items."""


def _select(offer: Offer, k: int, eligible: Eligible) -> Best:
    selection = Selection.empty(eligible, k)
    in_parallel(selection.consider, len(offer.row), offer, grain=64)
    return selection.best()


@dataclass(frozen=True)
class Table:
    """A score for every row and item."""

    scores: Array

    def top(self, k: int, eligible: Eligible) -> Best:
        rows, items = map(np.arange, self.scores.shape)
        return _select(Offer.table(rows, self.scores, items.astype(np.int32)), k, eligible)

    def at(self, indptr: Array, item: Array) -> Array:
        return self.scores[np.repeat(np.arange(len(self.scores)), np.diff(indptr)), item]

    def dense(self) -> Array:
        return self.scores


@dataclass(frozen=True)
class Columns:
    """A score for every row and each of some items; the others score 0."""

    scores: Array
    items: Array  # int32: the item of each column
    column: Array  # int32: the column of each item, or -1

    def top(self, k: int, eligible: Eligible) -> Best:
        return _select(Offer.table(np.arange(len(self.scores)), self.scores, self.items), k, eligible)

    def at(self, indptr: Array, item: Array) -> Array:
        column = self.column[item]
        return np.where(column < 0, 0, Table(self.scores).at(indptr, column))

    def dense(self) -> Array:
        return np.where(self.column < 0, 0, self.scores[:, self.column])


@dataclass(frozen=True)
class Shared:
    """The same scores for every row."""

    scores: Array
    rows: int

    def top(self, k: int, eligible: Eligible) -> Best:
        items = eligible.item_of[::-1].copy()
        return _select(Offer.table(np.arange(self.rows), self.scores[items], items), k, eligible)

    def at(self, indptr: Array, item: Array) -> Array:
        return self.scores[item]

    def dense(self) -> Array:
        return np.tile(self.scores, (self.rows, 1))


@dataclass(frozen=True)
class Sparse:
    """Scores for some of each row's items; the others score 0."""

    scores: sparse.csr_array

    def top(self, k: int, eligible: Eligible) -> Best:
        return _select(Offer.entries(self.scores), k, eligible)

    def at(self, indptr: Array, item: Array) -> Array:
        scores, found = self.scores, np.empty(len(item), np.float32)
        entries = scores.indptr.astype(np.int64), scores.indices.astype(np.int32, copy=False), scores.data
        in_parallel(_look_up, len(indptr) - 1, *entries, scores.shape[1], indptr, item, found)
        return found

    def dense(self) -> Array:
        return self.scores.toarray()


@dataclass(frozen=True)
class Factored:
    """Inner products of a vector for each row and one for each item.

    Items are visited from the longest vector down, and a row is finished once no shorter vector could reach its
    list, by the Cauchy–Schwarz inequality. The result is exact, and most of a long tail is never multiplied.
    """

    users: Array
    items: Array
    by_length: Array  # int32: the items that may be listed, as `longest_first` orders them

    def top(self, k: int, eligible: Eligible) -> Best:
        selection = Selection.empty(eligible, k)
        self.offer(selection)
        return selection.best()

    def offer(self, selection: Selection) -> None:
        items = self.by_length[selection.eligible.allowed[self.by_length]]
        in_parallel(self._search, len(self.users), items, selection)

    def _search(self, start: int, stop: int, items: Array, selection: Selection) -> None:
        rows, reach = np.arange(start, stop), np.linalg.norm(self.users[start:stop], axis=1) * 1.0001
        first, width = 0, FIRST_TILE
        while len(tile := items[first : first + width]):
            vectors = self.items[tile]
            still = reach * np.linalg.norm(vectors[0]) >= selection.floor(rows)
            if not len(rows := rows[still]):
                return
            selection.consider(0, len(rows), Offer.table(rows, multiply(self.users[rows], vectors.T), tile))
            reach, first, width = reach[still], first + width, min(2 * width, LAST_TILE)

    def at(self, indptr: Array, item: Array) -> Array:
        found = np.empty(len(item), np.float32)
        in_parallel(_dot, len(self.users), self.users, self.items, indptr, item, found)
        return found

    def dense(self) -> Array:
        return self.users @ self.items.T


def longest_first(vectors: Array) -> Array:
    return np.argsort(-np.linalg.norm(vectors, axis=1), kind="stable").astype(np.int32)


@kernel
def _look_up(
    start: int, stop: int, starts: Array, held: Array, values: Array, n: int, indptr: Array, item: Array, found: Array
) -> None:
    spread = np.zeros(n, np.float32)
    for row in range(start, stop):
        for entry in range(starts[row], starts[row + 1]):
            spread[held[entry]] = values[entry]
        for asked in range(indptr[row], indptr[row + 1]):
            found[asked] = spread[item[asked]]
        for entry in range(starts[row], starts[row + 1]):
            spread[held[entry]] = 0


@kernel
def _dot(start: int, stop: int, users: Array, items: Array, indptr: Array, item: Array, found: Array) -> None:
    for row in range(start, stop):
        for asked in range(indptr[row], indptr[row + 1]):
            total, user, vector = np.float32(0), users[row], items[item[asked]]
            for factor in range(len(user)):
                total += user[factor] * vector[factor]
            found[asked] = total
