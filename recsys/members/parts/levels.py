"""Ratings as categories, for the members that give a distribution over the levels of the scale."""

import numpy as np

from recsys.arrays import Floats, Indices
from recsys.core.events import History
from recsys.members.inputs import Scale

ITEM_PRIOR = 5.0  # the weight, in ratings, of the overall distribution in each item's


def count_levels(owner: Indices, n_owners: int, ratings: Floats, scale: Scale) -> Floats:
    """Owners by levels: how many ratings each has at each level. `owner` is the user, or the item, of each rating."""
    n_levels = len(scale.levels)
    counts = np.bincount(owner * n_levels + scale.level(ratings), minlength=n_owners * n_levels)
    return counts.reshape(n_owners, n_levels).astype(np.float32)


def item_shares(rated: History, scale: Scale) -> Floats:
    """Items by levels: each item's distribution of ratings, shrunk toward that of all ratings. No share is 0."""
    counts = count_levels(rated.item, rated.n_items, rated.rating, scale)
    return as_shares(counts + ITEM_PRIOR * as_shares(counts.sum(axis=0, keepdims=True) + 1))


def as_shares(amounts: Floats) -> Floats:
    """The amounts, normalised to sum to 1 along the second axis."""
    return amounts / amounts.sum(axis=1, keepdims=True)
