"""The blend that makes lists."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.blending.answers import TRENDING, Limits, Lists
from recsys.blending.panel import Holdout, Panel
from recsys.blending.ranking.catalogue import catalogue, eligibility
from recsys.blending.ranking.filling import Filling, joined
from recsys.evaluation.metrics import ndcg
from recsys.members.inputs import Query
from recsys.members.signals import Shared, Signal

NO_LIMITS = Limits()


@dataclass(frozen=True)
class RankingBlend:
    summary: dict[str, Any]
    arrays: Arrays

    @classmethod
    def fit(cls, holdouts: Sequence[Holdout], names: Sequence[str], seed: int) -> Self:
        gains: dict[str, list[float]] = {name: [] for name in (*names, TRENDING)}
        for holdout in holdouts:
            users, wanted = holdout.wanted
            for name in gains if len(users) else ():
                gains[name].extend(
                    ndcg(_alone(name, holdout.panel, holdout.panel.training.query(users), 10), wanted, 10)
                )
        validation = {name: float(np.mean(found or 0)) for name, found in gains.items()}
        leader = max(validation, key=validation.__getitem__)
        weights = {name: float(name == leader) for name in names}
        contribution = {name: validation[leader] - max(v for n, v in validation.items() if n != name) for name in names}
        return cls({"form": leader, "weights": weights, "validation": validation, "contribution": contribution}, {})

    @property
    def members(self) -> list[str]:
        return [name for name, weight in self.summary["weights"].items() if weight]

    def top(self, panel: Panel, query: Query, k: int, limits: Limits = NO_LIMITS) -> Lists:
        return _alone(self.summary["form"], panel, query, k, limits)

    def each(self, panel: Panel, query: Query, k: int) -> dict[str, Lists]:
        return {name: _alone(name, panel, query, k) for name in (*self.summary["weights"], TRENDING)}

    def item_scores(self, panel: Panel, query: Query, item: int) -> Array:
        return _signal(self.summary["form"], panel, query).dense()[:, item]


def _signal(name: str, panel: Panel, query: Query) -> Signal:
    if name == TRENDING:
        return Shared(catalogue(panel)["trending"], len(query))
    method, state = panel.members[name]
    return next(iter(method.signals(state, query).values()))


def _batches(query: Query, limits: Limits) -> Iterator[tuple[Query, Limits]]:
    size = 2**24 // query.history.n_items + 1
    for start in range(0, len(query) or 1, size):
        rows = np.arange(start, min(start + size, len(query)))
        yield query.take(rows), limits._replace(denied=None if limits.denied is None else limits.denied[rows])


def _alone(name: str, panel: Panel, query: Query, k: int, limits: Limits = NO_LIMITS) -> Lists:
    parts = []
    for batch, limited in _batches(query, limits):
        filling = Filling.empty(eligibility(panel, batch, limited), k)
        filling.add(_signal(name, panel, batch), rows=batch.history.sizes > 0)
        filling.add(_signal(TRENDING, panel, batch))
        parts.append(filling.lists())
    return joined(parts)
