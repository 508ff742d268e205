"""What many users liked, lately and ever.

    count_h(i) = Σ 2^(−age / h) over the users who liked item i
    score(i)   = log of the item's share of count_h, averaged over the half-lives h

A mix of half-lives follows a sudden hit without forgetting the steady sellers, and needs no tuning.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from recsys.arrays import Array, Arrays
from recsys.members.contract import CompactRanker, Cost, Fitting
from recsys.members.inputs import Query, Shape, Training, liked
from recsys.members.recency import faded, span_of_newest
from recsys.members.signals import Shared, Signal

PRIOR = 0.5  # users' worth of doubt in each count


class Popular(CompactRanker):
    half_lives: tuple[Annotated[float, Field(gt=0, le=1)], ...] = (0.005, 0.03, 0.2)
    """Each is the time in which this share of the events, the newest, came about. With none, all time counts alike."""

    liked_only: bool = True
    """Leave out events with a low rating."""

    threaded = False
    folds_in = False

    def cost(self, shape: Shape) -> Cost:
        return Cost(shape.events * 1.2e-8 * (1 + len(self.half_lives)), shape.events * 40)

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        history = data.history
        counted = liked(history.rating, data.scale) | (not self.liked_only)
        item, ages = history.item[counted], data.now - history.time[counted]
        ever = np.bincount(item, minlength=data.n_items)
        spans = span_of_newest(data, np.array(self.half_lives)) if data.timed else []
        counts = np.array([*(np.bincount(item, faded(ages, span), data.n_items) for span in spans), ever])
        shares = _shares(counts + PRIOR * _shares(ever + PRIOR) * max(1, np.count_nonzero(ever)) / 10)
        mixed = shares[: len(spans) or 1].mean(axis=0)
        return {"score": np.log(mixed, dtype=np.float32), "shares": np.log(shares, dtype=np.float32)}

    def signals(self, state: Arrays, query: Query) -> dict[str, Signal]:
        *recent, ever = state["shares"]
        views = {"score": state["score"], "ever": ever}
        views |= {f"newest {share:g}": recent[n] if recent else ever for n, share in enumerate(self.half_lives)}
        return {name: Shared(scores, len(query)) for name, scores in views.items()}


def _shares(counts: Array) -> Array:
    return counts / counts.sum(axis=-1, keepdims=True)
