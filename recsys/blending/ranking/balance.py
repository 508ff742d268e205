"""Holding a ranker's demand for each item to what is trending.

A ranker learns who takes an item from thousands of users, but how many take it from the few hits of its hold-outs, and
that does not carry over to the next period. So, as in raking a survey, each item's scores are shifted by

    shift(i) = log (Σ_u chance of i by trending + c) / (Σ_u chance of i by the ranker + c)

over a sample of users, where the chances are a softmax over each user's candidates.
"""

import numpy as np

from recsys.arrays import Array
from recsys.blending.ranking.candidates import Candidates
from recsys.members.inputs import Training
from recsys.members.parts.recency import present, span_of_newest

SLIGHT = 0.01  # c, for each user: an item with less demand than this is hardly shifted
MAX_USERS, MAX_EVENTS = 1500, 500_000
RECENT = 0.1  # of all events


def shifts(candidates: Candidates, scores: Array, item: Array, users: Array) -> Array:
    """For each item, given the `item` of each candidate and, for each item, the number of `users` in its sample."""
    trending, ranker = (
        np.bincount(item, _chances(candidates, values), len(users)) + SLIGHT * users
        for values in (candidates.features["/trending"], scores)
    )
    return np.log(trending / ranker).astype(np.float32)


def likely_visitors(data: Training) -> Array:
    """A sample of the users who were active of late."""
    history = data.history
    users = np.unique(history.user[present(data) - history.time <= span_of_newest(data, RECENT)])
    return users[:: int(max(len(users) / MAX_USERS, history.sizes[users].sum() / MAX_EVENTS)) + 1]


def _chances(candidates: Candidates, scores: Array) -> Array:
    odds = np.exp(candidates.centred(scores).astype(float).clip(-300, 300))
    return odds / candidates.total(odds)[candidates.row]
