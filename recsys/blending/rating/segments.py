"""Batches of pairs to rate: each pair's segment, and the statistics of its user and item that decide it."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from recsys.arrays import Arrays, Floats, Indices, Mask, nest, unnest
from recsys.blending.fitted import FittedMembers
from recsys.kernels.grouping import shrunk_means, unique_inverse
from recsys.members.inputs import Pairs, Query, Scale, Training

BATCH_PAIRS = 1 << 17  # pairs whose tree features are held at one time
ENTRIES_PER_PAIR = 4  # the entries of history that take as much memory as one pair
SHRINKAGE = 4  # ratings' worth of the average in every statistic
BIAS_SWEEPS = 3


class Segment(IntEnum):
    """A kind of pair. Members that are best in one are poor in another, so each has its own weights and trees."""

    FUTURE = 0  # a known user and item, at or after the end of training
    PAST = 1  # the same, earlier, where the user's ratings of that very hour may be known
    NEW_USER = 2  # "new" means that it has no ratings
    NEW_ITEM = 3
    BOTH_NEW = 4

    @property
    def key(self) -> str:
        """The segment's name in a stored model."""
        return ("ahead", "amid", "new_user", "new_item", "both_new")[self]


@dataclass(frozen=True)
class Statistics:
    """A summary of each user's ratings, or of each item's."""

    count: Floats
    bias: Floats
    scatter: Floats  # the variance about the biases, as a multiple of the usual one


@dataclass(frozen=True)
class PairBatch:
    """Pairs to rate, with their users' histories and the members that rate them."""

    fitted: FittedMembers
    query: Query
    pairs: Pairs

    @property
    def scale(self) -> Scale:
        return self.fitted.training.rating_scale

    @cached_property
    def items(self) -> Statistics:
        """The statistics of each item code."""
        return Statistics(**unnest("items", rating_statistics(self.fitted)))

    @cached_property
    def users(self) -> Statistics:
        """The statistics of each row of the query. They are computed afresh for a history that was not fitted on."""
        derived = rating_statistics(self.fitted)
        columns = {name: column[self.query.trained] for name, column in unnest("users", derived).items()}
        folded_in = np.flatnonzero(self.query.trained < 0)
        if len(folded_in):
            rated = self.query.history.take(folded_in).rated
            residual = self.query.rating_scale.standard(rated.rating) - self.items.bias[rated.item]
            for name, column in _summarise(rated.user, rated.n_users, residual, derived["usual"]).items():
                columns[name][folded_in] = column
        return Statistics(**columns)

    @cached_property
    def segment(self) -> Indices:
        """Each pair's `Segment`."""
        new_user = (self.users.count == 0).take(self.pairs.row)
        new_item = (self.items.count == 0).take(self.pairs.item)
        segment = (self.pairs.time < self.query.now).astype(np.int8)  # FUTURE or PAST
        segment[new_user] = Segment.NEW_USER
        segment[new_item] = Segment.NEW_ITEM
        segment[new_user & new_item] = Segment.BOTH_NEW
        return segment

    def biases(self) -> Floats:
        """The baseline's prediction for each pair: the user's bias plus the item's."""
        return self.users.bias.take(self.pairs.row) + self.items.bias.take(self.pairs.item)

    def predict(self, name: str) -> Floats:
        """A member's raw output for each pair: a rating on the original scale, or a signal that needs calibrating."""
        return self.fitted.rater(name).predict(self.fitted.members[name].state, self.query, self.pairs)

    def take(self, kept: Indices | Mask) -> "PairBatch":
        """Some of the pairs, with only the users that they name."""
        pairs = self.pairs[kept]
        users, row = unique_inverse(pairs.row, len(self.query))
        return PairBatch(self.fitted, self.query.take(users), Pairs(row, pairs.item, pairs.time))

    def split(self, size: int) -> Iterator[tuple[Indices | slice, "PairBatch"]]:
        """Batches that each take about the memory of `size` pairs, each with its pairs' positions in this one."""
        if len(self.pairs) + len(self.query.history) / ENTRIES_PER_PAIR <= size:
            yield slice(None), self
            return
        indptr, order = self.pairs.by_row(self.query)
        has_pairs = np.diff(indptr) > 0
        memory = np.ones(len(order))  # a user's first pair also bears the cost of their history
        memory[indptr[:-1][has_pairs]] += self.query.history.sizes[has_pairs] / ENTRIES_PER_PAIR
        for positions in np.split(order, np.flatnonzero(np.diff(np.cumsum(memory) // size)) + 1):
            yield positions, self.take(positions)


def rating_statistics(fitted: FittedMembers) -> Arrays:
    """The training rows' `Statistics`, as `users.*` and `items.*`, and the `usual` variance about the biases."""
    return fitted.derive("rating_statistics", _fit_statistics)


def _fit_statistics(training: Training) -> Arrays:
    rated = training.history.rated
    ratings = training.rating_scale.standard(rated.rating)
    for_items = ratings  # what the other side's biases leave for this side's to explain
    for _ in range(BIAS_SWEEPS):
        for_users = ratings - shrunk_means(rated.item, for_items, rated.n_items, SHRINKAGE)[rated.item]
        for_items = ratings - shrunk_means(rated.user, for_users, rated.n_users, SHRINKAGE)[rated.user]
    for_users = ratings - shrunk_means(rated.item, for_items, rated.n_items, SHRINKAGE)[rated.item]
    residual = for_users + for_items - ratings  # the rating less both biases
    usual = np.array(np.square(residual).mean() + 1e-3, np.float32)
    users = nest("users", _summarise(rated.user, rated.n_users, for_users, usual))
    items = nest("items", _summarise(rated.item, rated.n_items, for_items, usual))
    return users | items | {"usual": usual}


def _summarise(codes: Indices, n_codes: int, residual: Floats, usual_variance: Floats) -> Arrays:
    bias = shrunk_means(codes, residual, n_codes, SHRINKAGE)
    scatter = 1 + shrunk_means(codes, np.square(residual - bias[codes]) / usual_variance - 1, n_codes, SHRINKAGE)
    return {"count": np.bincount(codes, minlength=n_codes).astype(np.float32), "bias": bias, "scatter": scatter}
