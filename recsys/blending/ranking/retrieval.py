"""Stage 1, retrieve: for a batch of users, each member proposes its best eligible items as candidates."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self, TypeVar

import numpy as np
from scipy import sparse

from recsys.arrays import Array, Floats, Indices, Mask, nonempty_rows, offsets
from recsys.blending.fitted import FittedMembers
from recsys.blending.ranking.items import ItemStatus
from recsys.core.results import NO_FILTER, TRENDING, ItemFilter
from recsys.kernels.selection import Eligible
from recsys.members.contract import CompactRanker, Ranker
from recsys.members.inputs import Query
from recsys.members.parts.recency import steps_back
from recsys.members.signals import Shared, Signal, Sparse
from recsys.system.machine import cores

CANDIDATES_PER_SOURCE = 30  # candidates from each source
NEW_ITEM_CANDIDATES = 10  # further candidates among the items with no events, from each member that reads features
MAX_ROWS = 1024  # in a batch
MAX_CELLS = 2**24  # in a batch's table of scores or of lists
MAX_THREADS = 4

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    """The input of every stage: some users, the items that each may be shown, and the members' scores for them."""

    fitted: FittedMembers
    query: Query
    item_filter: ItemFilter = NO_FILTER
    first_row: int = 0  # its place in the query that it was cut from
    _signals: dict[str, dict[str, Signal]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.query)

    @cached_property
    def items(self) -> ItemStatus:
        return ItemStatus.of(self.fitted)

    @cached_property
    def warm(self) -> Mask:
        """The rows with an event for a known item."""
        history = self.query.history
        return history.where(self.items.known[history.item]).sizes > 0

    @cached_property
    def cold_start(self) -> Mask:
        """The rows that have features only. Those that are neither warm nor cold-start get what is trending."""
        return ~self.warm & nonempty_rows(self.query.features)

    @cached_property
    def eligible(self) -> Eligible:
        """The allowed items, less those that a row is denied, disliked, returned or, unless lists may repeat, saw."""
        allowed = self.items.known if self.item_filter.allowed is None else self.item_filter.allowed
        if self.fitted.training.repeats:
            barred = sparse.csr_array((len(self), len(allowed)), dtype=bool)
        else:
            barred = self.query.history.matrix()
        for pairs in (self.item_filter.denied, self.query.rejected):
            if pairs is not None:
                barred = barred + pairs.astype(bool)
        return Eligible(allowed, barred, self.items.precedence, self.items.item_of)

    def signals(self, name: str) -> dict[str, Signal]:
        """All the signals of a member, or of trending. A member is asked once."""
        if name == TRENDING:
            return {"score": Shared(self.items.trending, len(self))}
        if name not in self._signals:
            method, state = self.fitted.members[name]
            assert isinstance(method, Ranker)
            self._signals[name] = method.signals(state, self.query)
        return self._signals[name]

    def score(self, name: str) -> Signal:
        """The member's main signal."""
        return next(iter(self.signals(name).values()))

    def reads_features(self, name: str) -> bool:
        return name != TRENDING and self.fitted.members[name].method.reads_features

    def scope(self, name: str) -> Mask:
        """The items that a member can score, less the retired ones."""
        scorable = self.items.known if self.reads_features(name) else self.items.used
        return scorable & ~self.items.retired


def map_batches(
    work: Callable[[Batch], T], fitted: FittedMembers, query: Query, k: int, item_filter: ItemFilter = NO_FILTER
) -> list[T]:
    """Cut a query into batches, at least one, that are small enough for lists of k items, and apply `work` to each.

    Several are under way at once, so that the steps between kernels do not leave cores idle.
    """
    width = fitted.training.n_items
    if all(isinstance(method, CompactRanker) for method, _ in fitted.members.values() if isinstance(method, Ranker)):
        width = min(k, width)
    size = int(np.clip(MAX_CELLS // max(width, 1), 1, MAX_ROWS))

    def work_from(start: int) -> T:
        stop = min(start + size, len(query))
        denied = None if item_filter.denied is None else item_filter.denied[start:stop]
        return work(Batch(fitted, query.take(np.arange(start, stop)), ItemFilter(item_filter.allowed, denied), start))

    if len(query) <= size:
        return [work_from(0)]
    with ThreadPoolExecutor(min(cores(), MAX_THREADS)) as pool:
        return list(pool.map(work_from, range(0, len(query), size)))


@dataclass(frozen=True)
class Candidates:
    """The items to be reranked for each row. Row r has the entries `indptr[r]:indptr[r + 1]`."""

    indptr: Indices
    item: Indices

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        sizes = np.concatenate([part.sizes for part in parts])
        return cls(offsets(sizes), np.concatenate([part.item for part in parts]))

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def sizes(self) -> Indices:
        return np.diff(self.indptr)

    @cached_property
    def row(self) -> Indices:
        return np.repeat(np.arange(len(self)), self.sizes)

    def row_sums(self, values: Array) -> Array:
        return np.bincount(self.row, values, len(self))

    def centred(self, values: Floats) -> Floats:
        """Each entry's value less the mean of its row."""
        return values - np.repeat((self.row_sums(values) / self.sizes.clip(min=1)).astype(np.float32), self.sizes)

    def best(self, scores: Floats, k: int) -> tuple[Indices, Indices]:
        """An `indptr`, and the entries with the k highest scores of each row, best first."""
        table = np.full((len(self), self.sizes.max(initial=0)), np.inf, np.float32)
        table[np.arange(table.shape[1]) < self.sizes[:, None]] = -scores
        order = np.argsort(table, axis=1, kind="stable")[:, :k]
        return offsets(self.sizes.clip(max=k)), (self.indptr[:-1, None] + order)[order < self.sizes[:, None]]

    def as_signal(self, scores: Floats, n_items: int) -> Signal:
        return Sparse(sparse.csr_array((scores, self.item, self.indptr), (len(self), n_items)))


def retrieve(batch: Batch, members: Sequence[str]) -> Candidates:
    """The union of the best eligible items of each member, of trending and, if lists may repeat, of the user's own."""
    sources = [(batch.score(name), CANDIDATES_PER_SOURCE, batch.scope(name)) for name in (*members, TRENDING)]
    sources += [
        (batch.score(name), NEW_ITEM_CANDIDATES, batch.items.new) for name in members if batch.reads_features(name)
    ]
    if batch.fitted.training.repeats:
        history = batch.query.history
        most_taken = history.count + 1 / (2 + steps_back(history))  # of equal counts, the later item is the higher
        sources.append((Sparse(history.matrix(most_taken)), CANDIDATES_PER_SOURCE, ~batch.items.retired))
    eligible = batch.eligible
    tops = [signal.top(k, eligible._replace(allowed=eligible.allowed & scope)) for signal, k, scope in sources]
    proposed = np.sort(np.hstack([np.where(top.filled, top.item, -1) for top in tops]), axis=1)
    distinct = np.diff(proposed, axis=1, prepend=-1) > 0
    return Candidates(offsets(distinct.sum(axis=1)), proposed[distinct])
