"""What many users have liked of late.

    count_h(i) = Σ 2^(−age / h) over the users who liked item i
    score(i)   = the mean of log(count_h(i) + ½) over the half-lives h

The half-lives come from the pace of the data, and a blend weighs each of them, and the count of all time, apart.
Unless lists may repeat, an item's regulars count for little: they say nothing of its draw on those who lack it.
"""

from typing import Annotated

import numpy as np
from pydantic import Field

from recsys.arrays import Arrays
from recsys.members.contract import CompactRanker, Cost, Fitting
from recsys.members.inputs import Query, Shape, Training, liked
from recsys.members.parts.recency import faded, span_of_newest
from recsys.members.signals import Shared, Signal

MIN_EVENTS = 300  # a half-life with fewer would follow noise


class Popular(CompactRanker):
    half_lives: tuple[Annotated[float, Field(gt=0, le=1)], ...] = (0.005, 0.02, 0.08)
    """Each is the time in which this share of the events, the newest, came about. With none, all time counts alike."""

    liked_only: bool = True
    """Leave out events with a low rating."""

    threaded = False
    folds_in = False
    logarithmic = True

    def cost(self, shape: Shape) -> Cost:
        return Cost(shape.events * 6e-9 * (2 + len(self.half_lives)), shape.events * 30)

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        history = data.history
        counted = liked(history.rating, data.scale) | (not self.liked_only)
        item, ages = history.item[counted], data.now - history.time[counted]
        weight = 1 if data.repeats else history.count[counted] ** -2
        ever = np.bincount(item, minlength=data.n_items)
        spans = span_of_newest(data, np.maximum(self.half_lives, min(1, MIN_EVENTS / len(history))))
        recent = [np.bincount(item, weight * faded(ages, span), data.n_items) if data.timed else ever for span in spans]
        counts = np.log(np.array([*recent, ever]) + 0.5, dtype=np.float32)
        return {"score": counts[: len(recent) or 1].mean(axis=0), "counts": counts}

    def signals(self, state: Arrays, query: Query) -> dict[str, Signal]:
        names = ["score", *(f"half-life {n + 1}" for n in range(len(self.half_lives))), "ever"]
        views = zip(names, [state["score"], *state["counts"]], strict=True)
        return {name: Shared(scores, len(query)) for name, scores in views}
