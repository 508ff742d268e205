"""Plain statistics of each user's and item's ratings, in standard units: a rating less the mean, over the spread."""

import numpy as np

from recsys.arrays import Array, Arrays, nest, unnest
from recsys.blending.fitted import FittedMembers
from recsys.kernels.grouping import shrunk_means
from recsys.members.inputs import Query, Training

SHRINKAGE = 4  # ratings' worth of the average in every statistic
SWEEPS = 3


def of_items(fitted: FittedMembers) -> Arrays:
    """`count`, `bias`, and `scatter`: the variance about the biases, relative to the usual. An entry for each code."""
    return unnest("items", fitted.derive("rating_statistics", _derive))


def of_users(fitted: FittedMembers, query: Query) -> Arrays:
    """The same, with an entry for each row of the query."""
    derived = fitted.derive("rating_statistics", _derive)
    found = {name: column[query.trained] for name, column in unnest("users", derived).items()}
    if len(fresh := np.flatnonzero(query.trained < 0)):
        rated = query.history.take(fresh).rated
        rest = query.rating_scale.standard(rated.rating) - derived["items.bias"][rated.item]
        for name, column in _describe(rated.user, rated.n_users, rest, derived["usual"]).items():
            found[name][fresh] = column
    return found


def _derive(training: Training) -> Arrays:
    rated = training.history.rated
    values = training.rating_scale.standard(rated.rating)
    for_items = values  # what the other side's biases leave for this side's to explain
    for _ in range(SWEEPS):
        for_users = values - shrunk_means(rated.item, for_items, rated.n_items, SHRINKAGE)[rated.item]
        for_items = values - shrunk_means(rated.user, for_users, rated.n_users, SHRINKAGE)[rated.user]
    for_users = values - shrunk_means(rated.item, for_items, rated.n_items, SHRINKAGE)[rated.item]
    usual = np.array(np.square(for_users + for_items - values).mean() + 1e-3, np.float32)
    users = nest("users", _describe(rated.user, rated.n_users, for_users, usual))
    return users | nest("items", _describe(rated.item, rated.n_items, for_items, usual)) | {"usual": usual}


def _describe(owner: Array, n_owners: int, rest: Array, usual: Array) -> Arrays:
    bias = shrunk_means(owner, rest, n_owners, SHRINKAGE)
    scatter = 1 + shrunk_means(owner, np.square(rest - bias[owner]) / usual - 1, n_owners, SHRINKAGE)
    return {"count": np.bincount(owner, minlength=n_owners).astype(np.float32), "bias": bias, "scatter": scatter}
