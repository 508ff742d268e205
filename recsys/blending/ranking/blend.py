"""The blend that makes lists.

A list is filled in turn with the members' candidates, in the order of a ranker that was fitted on hold-outs; with the
best member's further items; and with what is trending. Newcomers, who have features and no events, get a ranker of
their own, so that however many there are in the hold-outs, they do not bend the one for users with a history.
"""

import json
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from recsys.arrays import Array, Arrays, nest, unnest
from recsys.blending.fitted import FittedMembers, Holdout
from recsys.blending.ranking.balance import likely_visitors, shifts
from recsys.blending.ranking.batch import Batch
from recsys.blending.ranking.candidates import DEPTH, Candidates, nominate
from recsys.blending.ranking.context import user_context
from recsys.blending.ranking.filling import Filling, joined
from recsys.blending.ranking.ordering import order
from recsys.core.results import TRENDING, Limits, Lists
from recsys.members import METHODS, method_class, method_name
from recsys.members.inputs import Query, Training

NO_LIMITS = Limits()
NEWCOMERS = "newcomers"


@dataclass(frozen=True)
class RankingBlend:
    summary: dict[str, Any]
    arrays: Arrays

    @classmethod
    def fit(cls, holdouts: Sequence[Holdout], names: Sequence[str], seed: int) -> Self:
        from recsys.blending.ranking.choice import choose
        from recsys.blending.ranking.lessons import Sample, balances

        methods = {name: method_name(holdouts[0].fitted.members[name].method) if holdouts else name for name in names}
        content = [name for name in names if methods[name] in METHODS and method_class(methods[name]).reads_features]
        samples = Sample.draw(holdouts, False, seed)
        summary, trees = choose(samples, names, content, balances(samples), seed)
        summary[NEWCOMERS], their_trees = choose(Sample.draw(holdouts, True, seed), content, content, [0.0], seed)
        return cls(summary, nest("trees", trees) | nest(f"{NEWCOMERS}.trees", their_trees))

    @property
    def members(self) -> list[str]:
        return list(self.summary["members"])

    def top(self, fitted: FittedMembers, query: Query, k: int, limits: Limits = NO_LIMITS) -> Lists:
        work = partial(self._top, k=k, shift=self._shift(fitted))
        return joined(Batch(self._needed(fitted), query, limits).map(work, k))

    def each(self, fitted: FittedMembers, query: Query, k: int) -> dict[str, Lists]:
        """The lists of every member that was tried, alone, and of trending."""
        names = [*self.summary["weights"], TRENDING]
        batches = Batch(fitted, query).map(lambda batch: [batch.alone(name, k) for name in names], k)
        return dict(zip(names, map(joined, zip(*batches, strict=True)), strict=True))

    def item_scores(self, fitted: FittedMembers, query: Query, item: int) -> Array:
        """One item's score for each row, among row 0's candidates. The other rows are that user with events removed.

        They keep row 0's traits, such as activity, since those say nothing of what an event has to do with the item.
        """
        user = Batch(fitted, query.take(np.arange(1)))
        blend = self if user.known[0] else self._newcomers
        form = blend.summary["form"] if user.known[0] or user.newcomers[0] else TRENDING
        items, shift = np.array([item], np.int32), blend._shift(fitted)[item]
        own = user_context(fitted, user.query) if blend.summary["linear"] else {}
        if blended := form != TRENDING and blend.summary["linear"]:
            items = np.union1d(nominate(user, blend.members)[1], items)

        def score(batch: Batch) -> Array:
            asked = np.arange(len(batch.query) + 1) * len(items), np.tile(items, len(batch.query))
            if blended:
                traits = {name: np.repeat(value, len(batch.query)) for name, value in own.items()}
                return blend._order(Candidates.of(batch, blend.members, *asked, traits))[asked[1] == item] + shift
            return batch.score(form).at(*asked)

        return np.concatenate(Batch(self._needed(fitted), query).map(score, len(items)))

    @property
    def _newcomers(self) -> "RankingBlend":
        return RankingBlend(self.summary[NEWCOMERS], unnest(NEWCOMERS, self.arrays))

    def _needed(self, fitted: FittedMembers) -> FittedMembers:
        return replace(fitted, members={name: fitted.members[name] for name in self.members})

    def _top(self, batch: Batch, k: int, shift: Array) -> Lists:
        filling = Filling.empty(batch.eligible, k)
        for blend, rows in ((self, batch.known), (self._newcomers, batch.newcomers)):
            if blend.summary["linear"] and filling.wants(rows):
                candidates = Candidates.nominated(batch, blend.members)
                scores = blend._order(candidates) + (shift[candidates.item] if blend is self else 0)
                filling.add(candidates.signal(scores, batch.fitted.training.n_items), rows)
            batch.follow(blend.summary["leader"], filling, rows)
        return batch.finish(filling, self.members)

    def _order(self, candidates: Candidates) -> Array:
        return order(candidates, self.summary["linear"], self.summary["columns"], unnest("trees", self.arrays))

    def _shift(self, fitted: FittedMembers) -> Array:
        """What balancing adds to each item's scores. It depends on the panel's rows, and is stored with them."""
        if not self.summary["balance"]:
            return np.broadcast_to(np.float32(0), fitted.training.n_items)

        def compute(data: Training) -> Arrays:
            users = Batch(self._needed(fitted), data.query(likely_visitors(data)))
            candidates = Candidates.joined(users.map(partial(Candidates.nominated, names=self.members), DEPTH))
            found = shifts(candidates, self._order(candidates), candidates.item, np.full(data.n_items, len(candidates)))
            return {"shift": self.summary["balance"] * found}

        ranker = json.dumps([self.summary[key] for key in ("form", "balance", "linear")], sort_keys=True)
        return fitted.derive(f"balance_{zlib.crc32(ranker.encode())}", compute)["shift"]
