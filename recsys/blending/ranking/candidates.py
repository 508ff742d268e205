"""The items that members put forward for each user, and the features by which a blend orders them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from recsys.arrays import Array, Arrays, offsets
from recsys.blending.ranking.batch import Batch
from recsys.blending.ranking.catalogue import catalogue, on_offer
from recsys.blending.ranking.context import affinities, habits, item_context, user_context
from recsys.core.results import TRENDING, Lists
from recsys.kernels.parallel import in_parallel, kernel
from recsys.members.signals import Shared, Signal, Sparse

DEPTH = 30  # candidates from each member
NEW_DEPTH = 10  # and among the items that have no events


def nominate(batch: Batch, names: Sequence[str]) -> tuple[Array, Array]:
    """`indptr` and `item`: for each row, the union of the best eligible items of each member and of trending."""
    eligible, items = batch.eligible, catalogue(batch.fitted)
    sources = [(batch.score(name), DEPTH, batch.scope(name)) for name in (*names, TRENDING)]
    sources += [(batch.score(name), NEW_DEPTH, items["new"]) for name in names if batch.reads_features(name)]
    if batch.fitted.training.repeats:
        sources.append((habits(batch.query.history), DEPTH, on_offer(batch.fitted)))
    offers = [signal.top(k, eligible._replace(allowed=eligible.allowed & scope)) for signal, k, scope in sources]
    offered = np.sort(np.hstack([np.where(best.filled, best.item, -1) for best in offers]), axis=1)
    first = np.diff(offered, axis=1, prepend=-1) > 0
    return offsets(first.sum(axis=1)), offered[first]


@dataclass(frozen=True)
class Candidates:
    """Row r has the entries `indptr[r]:indptr[r + 1]`. A feature is called `source/name`, after a member or context."""

    indptr: Array
    item: Array
    features: Arrays  # a float32 for each entry, comparable within a row: what a linear ranker can weigh
    extras: Arrays  # more of them, which only trees can use

    @classmethod
    def of(cls, batch: Batch, names: Sequence[str], indptr: Array, item: Array, users: Arrays) -> Self:
        """Given the `user_context`."""
        items = item_context(batch.fitted, batch.query, users, indptr, item)
        items |= affinities(batch.fitted, users, items, indptr)
        features = {f"/{name}": values.astype(np.float32, copy=False) for name, values in items.items()}
        extras = {f"/{name}": np.repeat(values.astype(np.float32), np.diff(indptr)) for name, values in users.items()}
        for name in names:
            logarithmic = getattr(batch.fitted.members[name].method, "logarithmic", False)
            for view, signal in batch.signals(name).items():
                scores = signal.at(indptr, item).astype(np.float32, copy=False)
                (features if logarithmic else extras)[f"{name}/{view}"] = scores
                if logarithmic and isinstance(signal, Shared):
                    continue  # more forms of one list would only let a ranker trace the hits of its hold-outs
                standard, rank = np.empty((2, len(item)), np.float32)
                in_parallel(_compare, len(indptr) - 1, indptr, scores, standard, rank)
                features |= {f"{name}/{view} standard": standard, f"{name}/{view} rank": -np.log(rank)}
        return cls(indptr, item, features, extras)

    @classmethod
    def nominated(cls, batch: Batch, names: Sequence[str]) -> Self:
        return cls.of(batch, names, *nominate(batch, names), user_context(batch.fitted, batch.query))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        def stacked(tables: list[Arrays]) -> Arrays:
            return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

        indptr = offsets(np.concatenate([part.sizes for part in parts]))
        features, extras = stacked([part.features for part in parts]), stacked([part.extras for part in parts])
        return cls(indptr, np.concatenate([part.item for part in parts]), features, extras)

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def sizes(self) -> Array:
        return np.diff(self.indptr)

    @cached_property
    def row(self) -> Array:
        return np.repeat(np.arange(len(self)), self.sizes)

    def total(self, values: Array) -> Array:
        """The sum over each row's entries."""
        return np.bincount(self.row, values, len(self))

    def centred(self, values: Array) -> Array:
        return values - np.repeat((self.total(values) / self.sizes.clip(min=1)).astype(np.float32), self.sizes)

    def best(self, scores: Array, k: int) -> tuple[Array, Array]:
        """`indptr`, and the entries with the k highest scores of each row, best first."""
        table = np.full((len(self), self.sizes.max(initial=0)), np.inf, np.float32)
        table[np.arange(table.shape[1]) < self.sizes[:, None]] = -scores
        order = np.argsort(table, axis=1, kind="stable")[:, :k]
        return offsets(self.sizes.clip(max=k)), (self.indptr[:-1, None] + order)[order < self.sizes[:, None]]

    def lists(self, scores: Array, k: int) -> Lists:
        indptr, entries = self.best(scores, k)
        return Lists(indptr, self.item[entries], scores[entries])

    def signal(self, scores: Array, n_items: int) -> Signal:
        return Sparse(sparse.csr_array((scores, self.item, self.indptr), (len(self), n_items)))


def source(feature: str) -> str:
    """The member that a feature comes from; empty for context."""
    return feature.rpartition("/")[0]


@kernel
def _compare(start: int, stop: int, indptr: Array, scores: Array, standard: Array, rank: Array) -> None:
    """Within each row: the distance from the mean in standard deviations, and the rank from 1, which equals share."""
    for row in range(start, stop):
        own, mean, square = scores[indptr[row] : indptr[row + 1]], 0.0, 0.0
        for n in range(len(own)):
            mean += own[n]
        mean /= len(own)
        for n in range(len(own)):
            square += (own[n] - mean) ** 2
        spread = np.sqrt(square / len(own))
        scale = 1 / spread if spread > 1e-6 * abs(mean) else 0.0
        standards, ranks = standard[indptr[row] : indptr[row + 1]], rank[indptr[row] : indptr[row + 1]]
        for n in range(len(own)):
            standards[n] = (own[n] - mean) * scale
            ranks[n] = 0.5
        for other in range(len(own)):
            rival = own[other]
            for n in range(len(own)):
                ranks[n] += np.float32(1) if rival > own[n] else np.float32(0.5 if rival == own[n] else 0)
