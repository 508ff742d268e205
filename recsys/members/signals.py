"""Signals: a ranker's scores for a batch of users, in forms that spare a blend the whole users-by-items table."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import sparse

from recsys.arrays import Array, CsrParts, Floats, Indices
from recsys.kernels.parallel import in_parallel, kernel
from recsys.kernels.products import multiply
from recsys.kernels.selection import Eligible, ScoredItems, Selection, TopItems

FIRST_TILE, LAST_TILE = 256, 2048  # items that `Factored` scores at a time: the number doubles from one to the other


class Signal(Protocol):
    """Scores for the rows of a query, as float32. Higher is better."""

    def top(self, k: int, eligible: Eligible) -> TopItems:
        """Each row's k best eligible items, among those that the signal scores."""

    def at(self, indptr: Indices, item: Indices) -> Floats:
        """The scores of given items. Row r has the entries `indptr[r]:indptr[r + 1]`."""

    def dense(self) -> Floats:
        """All the scores, as rows by items."""


def _select(scored: ScoredItems, k: int, eligible: Eligible) -> TopItems:
    selection = Selection.empty(eligible, k)
    in_parallel(selection.push, len(scored.row), scored, grain=64)
    return selection.result()


@dataclass(frozen=True)
class Table:
    """A score for every row and item."""

    scores: Floats

    def top(self, k: int, eligible: Eligible) -> TopItems:
        rows, items = map(np.arange, self.scores.shape)
        return _select(ScoredItems.from_dense(rows, self.scores, items.astype(np.int32)), k, eligible)

    def at(self, indptr: Indices, item: Indices) -> Floats:
        return self.scores[np.repeat(np.arange(len(self.scores)), np.diff(indptr)), item]

    def dense(self) -> Floats:
        return self.scores


@dataclass(frozen=True)
class Columns:
    """A score for every row and each of some items; the others score 0."""

    scores: Floats
    items: Indices  # int32: the item of each column
    column: Indices  # int32: the column of each item, or -1

    def top(self, k: int, eligible: Eligible) -> TopItems:
        return _select(ScoredItems.from_dense(np.arange(len(self.scores)), self.scores, self.items), k, eligible)

    def at(self, indptr: Indices, item: Indices) -> Floats:
        column = self.column[item]
        return np.where(column < 0, 0, Table(self.scores).at(indptr, column))

    def dense(self) -> Floats:
        return np.where(self.column < 0, 0, self.scores[:, self.column])


@dataclass(frozen=True)
class Shared:
    """The same scores for every row."""

    scores: Floats
    rows: int

    def top(self, k: int, eligible: Eligible) -> TopItems:
        items = eligible.item_of[::-1].copy()
        return _select(ScoredItems.from_dense(np.arange(self.rows), self.scores[items], items), k, eligible)

    def at(self, indptr: Indices, item: Indices) -> Floats:
        return self.scores[item]

    def dense(self) -> Floats:
        return np.tile(self.scores, (self.rows, 1))


@dataclass(frozen=True)
class Sparse:
    """Scores for some of each row's items; the others score 0."""

    scores: sparse.csr_array

    def top(self, k: int, eligible: Eligible) -> TopItems:
        return _select(ScoredItems.from_sparse(self.scores), k, eligible)

    def at(self, indptr: Indices, item: Indices) -> Floats:
        scores, found = self.scores, np.empty(len(item), np.float32)
        entries = scores.indptr.astype(np.int64), scores.indices.astype(np.int32, copy=False), scores.data
        in_parallel(_look_up, len(indptr) - 1, entries, scores.shape[1], indptr, item, found)
        return found

    def dense(self) -> Floats:
        return self.scores.toarray()


@dataclass(frozen=True)
class Factored:
    """Inner products of an embedding for each row and one for each item.

    Items are visited from the longest vector down, and a row is finished once no shorter vector could reach its
    list, by the Cauchy–Schwarz inequality. The result is exact, and most of a long tail is never multiplied.
    """

    users: Floats
    items: Floats
    by_length: Indices  # int32: the items that may be listed, as `longest_first` orders them

    def top(self, k: int, eligible: Eligible) -> TopItems:
        selection = Selection.empty(eligible, k)
        self.search(selection)
        return selection.result()

    def search(self, selection: Selection) -> None:
        """Push into a selection every item that could enter it."""
        items = self.by_length[selection.eligible.allowed[self.by_length]]
        in_parallel(self._search_rows, len(self.users), items, selection)

    def _search_rows(self, start: int, stop: int, items: Indices, selection: Selection) -> None:
        rows = np.arange(start, stop)
        norms = np.linalg.norm(self.users[start:stop], axis=1) * 1.0001  # with a margin for rounding
        first, width = 0, FIRST_TILE
        while first < len(items):
            tile = items[first : first + width]
            vectors = self.items[tile]
            unfinished = norms * np.linalg.norm(vectors[0]) >= selection.threshold(rows)
            rows, norms = rows[unfinished], norms[unfinished]
            if not len(rows):
                return
            selection.push(0, len(rows), ScoredItems.from_dense(rows, multiply(self.users[rows], vectors.T), tile))
            first += width
            width = min(2 * width, LAST_TILE)

    def at(self, indptr: Indices, item: Indices) -> Floats:
        found = np.empty(len(item), np.float32)
        in_parallel(_dot, len(self.users), self.users, self.items, indptr, item, found)
        return found

    def dense(self) -> Floats:
        return self.users @ self.items.T


def longest_first(vectors: Floats) -> Indices:
    """The rows of a matrix in descending order of their norms."""
    return np.argsort(-np.linalg.norm(vectors, axis=1), kind="stable").astype(np.int32)


@kernel
def _look_up(start: int, stop: int, scores: CsrParts, n_items: int, indptr: Array, item: Array, found: Array) -> None:
    starts, columns, values = scores
    dense_row = np.zeros(n_items, np.float32)
    for row in range(start, stop):
        for entry in range(starts[row], starts[row + 1]):
            dense_row[columns[entry]] = values[entry]
        for pair in range(indptr[row], indptr[row + 1]):
            found[pair] = dense_row[item[pair]]
        for entry in range(starts[row], starts[row + 1]):
            dense_row[columns[entry]] = 0


@kernel
def _dot(start: int, stop: int, users: Array, items: Array, indptr: Array, item: Array, found: Array) -> None:
    for row in range(start, stop):
        for pair in range(indptr[row], indptr[row + 1]):
            total, user, vector = np.float32(0), users[row], items[item[pair]]
            for factor in range(len(user)):
                total += user[factor] * vector[factor]
            found[pair] = total
