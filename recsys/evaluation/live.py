"""How a champion did in service: on the events that arrived after it was trained."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from recsys.arrays import Array
from recsys.dataset import Dataset
from recsys.evaluation.external import NAME, AnswerKey

if TYPE_CHECKING:
    from recsys.model.recommender import Recommender

MAX_USERS = 2000


def live_accuracy(champion: Recommender, dataset: Dataset, k: int = 10) -> dict[str, float]:
    """The test's metrics, and the number of `events` behind them. Empty if nothing is newer, or there is no time."""
    training, events = champion.panel.training, dataset.events
    newer = events.time > training.now
    if not (training.timed and newer.any()):
        return {}
    active = np.random.default_rng(0).permutation(np.unique(events.user[newer]))[:MAX_USERS]
    sampled = np.isin(events.user, active)
    later, earlier = _table(dataset, sampled & newer), _table(dataset, sampled & ~newer)
    lists = champion.recommend(later[["user_id"]].drop_duplicates(), k=k)
    liked_from = training.scale.liked_from if training.scale else None
    key = AnswerKey.of(later, earlier, lists["item_id"], training.repeats, liked_from)
    found = {"events": float(len(later))}
    if champion.rating and (rating := key.mark_ratings(champion.predict(later))):
        found |= rating.overall(NAME) | rating.by_group(NAME)
    if ranking := key.mark_lists(lists, k):
        found |= ranking.overall(NAME) | ranking.by_group(NAME)
    return found


def _table(dataset: Dataset, rows: Array) -> pd.DataFrame:
    events = dataset.events[rows]
    ids = {"user_id": dataset.users.decode(events.user), "item_id": dataset.items.decode(events.item)}
    return pd.DataFrame(ids | {"rating": events.rating, "timestamp": events.time})
