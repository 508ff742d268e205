"""Ratings as categories, for the members that give a distribution over the levels of the scale."""

import numpy as np
from scipy import sparse

from recsys.arrays import Array
from recsys.core.events import History
from recsys.members.inputs import Scale

ITEM_PRIOR = 5.0  # ratings' worth of the overall distribution in each item's


def votes(rated: History, scale: Scale) -> sparse.csr_array:
    """A row for each user and a column for each item and level, with a 1 for each rating."""
    columns = rated.item * len(scale.levels) + scale.level(rated.rating)
    size = (rated.n_users, rated.n_items * len(scale.levels))
    return sparse.csr_array((np.ones(len(rated), np.float32), columns, rated.indptr.astype(np.int32)), size)


def count_levels(owner: Array, n_owners: int, ratings: Array, scale: Scale) -> Array:
    """How often each user or item has each level."""
    n_levels = len(scale.levels)
    counts = np.bincount(owner * n_levels + scale.level(ratings), minlength=n_owners * n_levels)
    return counts.reshape(n_owners, n_levels).astype(np.float32)


def item_shares(rated: History, scale: Scale) -> Array:
    """Items by levels: each item's distribution of ratings, drawn toward that of all ratings. No share is 0."""
    counts = count_levels(rated.item, rated.n_items, rated.rating, scale)
    return as_shares(counts + ITEM_PRIOR * as_shares(counts.sum(axis=0, keepdims=True) + 1))


def as_shares(amounts: Array) -> Array:
    """Scaled to sum to 1 along the second axis."""
    return amounts / amounts.sum(axis=1, keepdims=True)
