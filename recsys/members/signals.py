"""Signals: a ranker's scores for a batch of users, in forms that spare a blend the whole users-by-items table."""

import weakref
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from recsys.arrays import Array, Arrays, CsrParts, Floats, Indices, offsets
from recsys.kernels.parallel import in_parallel, kernel
from recsys.kernels.products import multiply
from recsys.kernels.selection import Eligible, ScoredItems, Selection, TopItems

FIRST_TILE, LAST_TILE = 256, 2048  # items that `Factored` scores at a time: the number doubles from one to the other
EXACT_SHARE = 0.01  # of the items: the longest, which `Indexed` leaves out of its index
INDEX_DEPTH = 200  # the items that the index is asked for
RECALL, RECALL_AT, RECALL_USERS = 0.985, 30, 256  # the recall to reach, in lists of this length, over so many users
# In units of one item's exact score: a vector of the index, and the fixed cost of a search.
VECTOR_COST, SEARCH_COST = 4, 20_000

_loaded_indexes: dict[int, Any] = {}  # by the `id` of their bytes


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
        items = eligible.item_of[::-1].copy()  # highest precedence first, so that a tie displaces nothing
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


@dataclass(frozen=True)
class Indexed(Factored):
    """Inner products whose top k are found approximately, by Faiss's inverted file with 8-bit vectors.

    The longest vectors, which win most often and cluster worst, are searched exactly; the index holds the others. What
    it finds is scored exactly, and a row for which it may not have looked deep enough is searched exactly instead.
    """

    index: Arrays  # from `build_index`

    def top(self, k: int, eligible: Eligible) -> TopItems:
        exact = Factored(self.users, self.items, self.by_length)
        if k > INDEX_DEPTH / 2 or eligible.allowed[self.by_length].mean() < 0.5:
            return exact.top(k, eligible)
        longest, others = _split_by_length(self.by_length)
        selection = Selection.empty(eligible, k)
        replace(exact, by_length=longest).search(selection)
        found = self._search_index(others)
        in_parallel(selection.push, len(self.users), ScoredItems.from_sparse(found))
        best = selection.result()
        shallow = np.flatnonzero(best.score[:, -1] <= found.min(axis=1, explicit=True).toarray())
        shallow = np.union1d(shallow, np.flatnonzero(~best.filled[:, -1]))
        again = replace(exact, users=self.users[shallow]).top(k, eligible._replace(barred=eligible.barred[shallow]))
        for column, better in zip(best, again, strict=True):
            column[shallow] = better
        return best

    def _search_index(self, items: Indices) -> sparse.csr_array:
        import faiss

        settings = faiss.SearchParametersIVF()
        settings.nprobe = int(self.index["probes"])
        places = _load_index(self.index["bytes"]).search(self.users, INDEX_DEPTH, params=settings)[1]
        indptr, item = offsets((places >= 0).sum(axis=1)), items[places[places >= 0]]
        return sparse.csr_array((self.at(indptr, item), item, indptr), (len(self.users), len(self.items)))


def longest_first(vectors: Floats) -> Indices:
    """The rows of a matrix in descending order of their norms."""
    return np.argsort(-np.linalg.norm(vectors, axis=1), kind="stable").astype(np.int32)


def build_index(exact: Factored, always: bool, seed: int) -> Arrays:
    """An index that reaches `RECALL` on some of these users. Unless `always`, none if exact search is as quick."""
    rng, n_items = np.random.default_rng(seed), len(exact.items)
    users = exact.users[rng.permutation(np.flatnonzero(exact.users.any(axis=1)))[:RECALL_USERS]]
    if not len(users) or (n_items < 2 * SEARCH_COST and not always):
        return {}
    k, anything = min(RECALL_AT, n_items), Eligible.anything(len(users), n_items)
    truth = replace(exact, users=users).top(k, anything)
    lengths = np.linalg.norm(exact.items, axis=1)[exact.by_length]
    visited = np.searchsorted(-lengths, -truth.score[:, -1] / np.linalg.norm(users, axis=1)).mean()
    affordable = np.inf if always else (visited / 2 - SEARCH_COST) / (VECTOR_COST * n_items)  # as a share of the cells
    if affordable <= 0:
        return {}
    stored, cells = _train_index(exact.items[_split_by_length(exact.by_length)[1]], seed)
    probes = 1
    while probes / cells <= affordable:
        index = {"bytes": stored, "probes": np.array(probes)}
        found = Indexed(users, exact.items, exact.by_length, index).top(k, anything)
        recall = (found.score >= truth.score[:, -1:] - 1e-6 * abs(truth.score[:, -1:])).mean()
        if probes >= cells or recall >= RECALL:
            return index
        probes *= 2
    return {}


def _split_by_length(by_length: Indices) -> list[Indices]:
    """The items to search exactly, and those of the index."""
    return np.split(by_length, [int(EXACT_SHARE * len(by_length))])


def _train_index(vectors: Floats, seed: int) -> tuple[Array, int]:
    """A serialised index, and its number of cells."""
    import faiss

    cells = max(1, min(int(2 * len(vectors) ** 0.5), len(vectors) // 50))
    index: Any = faiss.index_factory(vectors.shape[1], f"IVF{cells},SQ8", faiss.METRIC_INNER_PRODUCT)
    index.cp.seed, index.cp.min_points_per_centroid, index.cp.max_points_per_centroid = seed % 2**31, 1, 64
    index.train(vectors)
    index.add(vectors)
    return faiss.serialize_index(index), cells


def _load_index(stored: Array) -> Any:
    """Reading an index takes far longer than a search, so it is kept for as long as its bytes are."""
    import faiss

    if id(stored) not in _loaded_indexes:
        _loaded_indexes[id(stored)] = faiss.deserialize_index(stored)
        weakref.finalize(stored, _loaded_indexes.pop, id(stored), None)
    return _loaded_indexes[id(stored)]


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
