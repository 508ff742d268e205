"""Approximate search for the largest inner products, by Faiss's inverted file with 8-bit vectors.

The longest vectors, which win most often and cluster worst, are searched exactly; the index holds the others. What
it finds is scored exactly, and a row for which it may not have looked deep enough is searched exactly instead.
"""

import weakref
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from recsys.arrays import Array, Arrays, Floats, Indices, offsets
from recsys.kernels.parallel import in_parallel
from recsys.kernels.selection import Eligible, ScoredItems, Selection, TopItems
from recsys.members.signals import Factored

FAISS = "faiss-cpu"
EXACT_SHARE = 0.01  # of the items: the longest, which are left out of the index
INDEX_DEPTH = 200  # the items that the index is asked for
RECALL, RECALL_AT, RECALL_USERS = 0.985, 30, 256  # the recall to reach, in lists of this length, over so many users
# In units of one item's exact score: a vector of the index, and the fixed cost of a search.
VECTOR_COST, SEARCH_COST = 4, 20_000

_loaded_indexes: dict[int, Any] = {}  # by the `id` of their bytes


@dataclass(frozen=True)
class Indexed(Factored):
    """Inner products whose top k are found with an approximate index."""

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
