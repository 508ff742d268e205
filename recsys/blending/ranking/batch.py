"""Some users whose lists are made together, and what each member says of them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np

from recsys.arrays import Array
from recsys.blending.fitted import FittedMembers
from recsys.blending.ranking.catalogue import catalogue, described, eligibility, on_offer
from recsys.blending.ranking.filling import Filling
from recsys.core.results import TRENDING, Limits, Lists
from recsys.kernels.selection import Eligible
from recsys.members.contract import CompactRanker, Ranker
from recsys.members.inputs import Query
from recsys.members.signals import Shared, Signal
from recsys.system.machine import cores

MAX_ROWS = 1024
MAX_AT_ONCE = 4
MAX_CELLS = 2**24  # in one table of scores or of lists

T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    fitted: FittedMembers
    query: Query
    limits: Limits = field(default_factory=Limits)
    rows: slice = field(default_factory=lambda: slice(None))  # its place in the batch that it was cut from
    _signals: dict[str, dict[str, Signal]] = field(default_factory=dict)

    def map(self, work: Callable[["Batch"], T], k: int) -> list[T]:
        """Work through batches that are small enough for lists of k items. There is at least one.

        Several are under way at once, so that the steps between kernels do not leave cores idle.
        """
        compact = all(isinstance(m, CompactRanker) for m, _ in self.fitted.members.values() if isinstance(m, Ranker))
        width = min(k if compact else np.inf, self.fitted.training.n_items)
        size, denied = int(np.clip(MAX_CELLS // max(width, 1), 1, MAX_ROWS)), self.limits.denied

        def part(start: int) -> T:
            rows = slice(start, min(start + size, len(self.query)))
            limits = self.limits._replace(denied=None if denied is None else denied[rows])
            return work(Batch(self.fitted, self.query.take(np.arange(rows.start, rows.stop)), limits, rows))

        if len(self.query) <= size:
            return [part(0)]
        with ThreadPoolExecutor(min(cores(), MAX_AT_ONCE)) as pool:
            return list(pool.map(part, range(0, len(self.query), size)))

    @cached_property
    def eligible(self) -> Eligible:
        return eligibility(self.fitted, self.query, self.limits)

    @cached_property
    def known(self) -> Array:
        """A mask of the rows with an event for an item that has events or features."""
        items, history = catalogue(self.fitted), self.query.history
        return history.where((items["used"] | items["new"])[history.item]).sizes > 0

    @cached_property
    def newcomers(self) -> Array:
        """A mask of the rows that have features only."""
        return ~self.known & described(self.query.features)

    def signals(self, name: str) -> dict[str, Signal]:
        if name == TRENDING:
            return {"score": Shared(catalogue(self.fitted)["trending"], len(self.query))}
        if name not in self._signals:
            method, state = self.fitted.members[name]
            assert isinstance(method, Ranker)
            self._signals[name] = method.signals(state, self.query)
        return self._signals[name]

    def score(self, name: str) -> Signal:
        return next(iter(self.signals(name).values()))

    def reads_features(self, name: str) -> bool:
        return name != TRENDING and self.fitted.members[name].method.reads_features

    def scope(self, name: str) -> Array:
        """A mask of the items that are on offer, and that a member can judge."""
        items = catalogue(self.fitted)
        return (items["used"] | items["new"] if self.reads_features(name) else items["used"]) & on_offer(self.fitted)

    def follow(self, name: str, filling: Filling, rows: Array) -> None:
        """Append a member's best to these rows."""
        if filling.wants(rows):
            filling.add(self.score(name), rows, self.scope(name))

    def finish(self, filling: Filling, names: Sequence[str]) -> Lists:
        """Make up the lists with what is trending, then items that have only features, retired ones, and the rest."""
        personal = self.known | self.newcomers
        self.follow(TRENDING, filling, np.ones(len(self.query), bool))
        for name in filter(self.reads_features, names):
            self.follow(name, filling, personal)
        items = catalogue(self.fitted)
        for remaining in (items["new"], items["used"], True):
            filling.add(self.score(TRENDING), items=remaining)
        return filling.lists()

    def alone(self, name: str, k: int) -> Lists:
        """The lists that one member would give."""
        filling = Filling.empty(self.eligible, k)
        self.follow(name, filling, self.known | self.newcomers & self.reads_features(name))
        return self.finish(filling, [])
