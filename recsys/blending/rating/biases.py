"""The mean plus regularised user and item biases: the yardstick, and the answer where no member does better."""

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.blending.panel import Panel
from recsys.events import History
from recsys.members.inputs import Pairs, Query, Training

USER_SHRINKAGE, ITEM_SHRINKAGE = 5, 5
SWEEPS = 4


def biases(panel: Panel, query: Query, pairs: Pairs) -> Array:
    means = panel.derive("rating_biases", _item_means)["item"]
    return means[pairs.item] + _user_biases(query.history.rated, means)[pairs.row]


def _item_means(training: Training) -> Arrays:
    rated, mean = training.history.rated, training.rating_scale.mean
    support = np.bincount(rated.item, minlength=rated.n_items) + ITEM_SHRINKAGE
    means = np.full(rated.n_items, mean, np.float32)
    for _ in range(SWEEPS):
        rest = rated.rating - mean - _user_biases(rated, means)[rated.user]
        means = (mean + np.bincount(rated.item, rest, rated.n_items) / support).astype(np.float32)
    return {"item": means}


def _user_biases(rated: History, means: Array) -> Array:
    totals = np.bincount(rated.user, rated.rating - means[rated.item], rated.n_users)
    return (totals / (rated.sizes + USER_SHRINKAGE)).astype(np.float32)
