"""How a champion did in service: on the events that arrived after it was trained."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from recsys.arrays import offsets
from recsys.blending.fitted import Holdout
from recsys.core.dataset import Dataset
from recsys.core.events import Events
from recsys.core.results import BLEND, Lists
from recsys.data.history import EventFrame
from recsys.evaluation.evaluate import Evaluation, ListTest, RatingTest, sample_relevant
from recsys.evaluation.external import NAME, GroundTruth

if TYPE_CHECKING:
    from recsys.model.recommender import Recommender

MAX_USERS = 2000


def live_accuracy(champion: Recommender, dataset: Dataset, k: int = 10) -> dict[str, float]:
    """The test's metrics, and the number of `events` behind them. Empty if nothing is newer, or there is no time."""
    training, events = champion.fitted.training, dataset.events
    newer = events.time > training.now
    if not (training.timed and newer.any()):
        return {}
    active = np.random.default_rng(0).permutation(np.unique(events.user[newer]))[:MAX_USERS]
    sampled = np.isin(events.user, active)
    later, earlier = _table(dataset, events[sampled & newer]), _table(dataset, events[sampled & ~newer])
    lists = champion.recommend(later[["user_id"]].drop_duplicates(), k=k)
    liked_from = training.scale.liked_from if training.scale else None
    key = GroundTruth.of(later, earlier, lists["item_id"], training.repeats, liked_from)
    found = {"events": float(len(later))}
    if champion.rating and (rating := key.mark_ratings(champion.predict(later))):
        found |= rating.overall(NAME) | rating.by_group(NAME)
    if ranking := key.mark_lists(lists, k):
        found |= ranking.overall(NAME) | ranking.by_group(NAME)
    return found


def evaluate_stored(model: Recommender, dataset: Dataset, test: Holdout, k: int = 10) -> Evaluation:
    """Give a stored model, which has ids of its own, the same test that `evaluate` gives a blend of this dataset."""
    training, rating, ranking = test.fitted.training, None, None
    if model.rating and len(test.rated):
        predictions = model.predict(_table(dataset, test.rated))["prediction"].to_numpy()
        rating = RatingTest.of(training, test.rated, {BLEND: predictions}, {})
    users, relevant = sample_relevant(test)
    if len(users):
        listed = model.recommend(dataset.users.decode(users), k=k)
        sizes = np.bincount(np.searchsorted(users, dataset.users.encode(listed["user_id"])), minlength=len(users))
        lists = Lists(offsets(sizes), dataset.items.encode(listed["item_id"]), listed["score"].to_numpy())
        ranking = ListTest.of(training, users, relevant, {BLEND: lists}, k)
    return Evaluation(rating, ranking)


def _table(dataset: Dataset, events: Events) -> pd.DataFrame:
    return EventFrame.of(dataset.users.decode(events.user), dataset.items.decode(events.item), events)
