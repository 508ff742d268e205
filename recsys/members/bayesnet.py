"""A Bayesian network over items, with a decision tree at each node (Breese, Heckerman and Kadie 1998).

    P(r | u, i) ∝ P(r | i) exp((g_u + θ_leaf) z_r)

An item's tree asks whether the user rated a parent item at most, or at least, so highly. Parents are among the
most-rated items and have more ratings than their child, so the graph has no cycle. "Not rated" is an answer like any
other, so every parent is observed and a prediction is one walk down a tree.

The paper gives each leaf a table of its own, which few items have the ratings to fill. Here a leaf has one number θ,
which tilts the item's distribution along the standardised ratings z; so does the user's bias g, a parent of every
item. Both have Gaussian priors. A split is added while it raises the log posterior by more than a penalty.
"""

from typing import ClassVar, Self

import numpy as np
from pydantic import Field
from scipy.special import softmax

from recsys.arrays import Array, Arrays, Floats, Indices
from recsys.core.events import History
from recsys.kernels.grouping import group
from recsys.kernels.parallel import in_parallel, kernel
from recsys.members.contract import Cost, Fitting, ProbabilisticRater, Span
from recsys.members.inputs import Pairs, Query, Scale, Shape, Training
from recsys.members.parts.levels import item_shares

USER_PRECISION = 4.0  # of the prior of g
NEWTON_STEPS = 4


class BayesNet(ProbabilisticRater):
    candidates: int = Field(200, ge=1)
    """How many of the most-rated items may be parents."""

    depth: int = Field(3, ge=1, le=8)
    """The most splits on a path through a tree."""

    penalty: float = Field(1.5, ge=0)
    """The gain in log posterior that a split must bring."""

    shrinkage: float = Field(100.0, gt=0)
    """The precision of a leaf's prior: about the number of ratings at which its tilt is shrunk by half."""

    generosity: bool = True
    """Include the user's bias g: how highly each user rates in general."""

    space: ClassVar = {"depth": Span(1, 6), "penalty": Span(0.5, 10.0), "shrinkage": Span(10.0, 300.0)}

    def cost(self, shape: Shape) -> Cost:
        candidates = min(self.candidates, shape.items)
        search = candidates * self.depth * (shape.ratings * 1.5e-9 + shape.items * shape.levels * 1e-8)
        memory = shape.ratings * 60 + shape.users * candidates + shape.items * 2**self.depth * 32
        return Cost(0.01 + search + shape.ratings * shape.levels * 1e-7, memory)

    def cheaper(self, shape: Shape) -> Self | None:
        return self.model_copy(update={"candidates": self.candidates // 2}) if self.candidates >= 100 else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        rated, scale = data.history.rated, data.rating_scale
        indptr, order = group(rated.item, data.n_items)
        by_support = np.argsort(-np.diff(indptr), kind="stable")
        state = {"log_shares": np.log(item_shares(rated, scale)), "candidates": by_support[: self.candidates].copy()}
        given = _parent_levels(state["candidates"], rated, scale)
        tilt = self._user_tilts(state, rated, scale)[rated.user]

        state["questions"] = np.zeros((data.n_items, 2**self.depth - 1, 3), np.int32)  # each node's split
        allowed = np.argsort(by_support).clip(max=given.shape[1])
        rows = (indptr, order, rated.user, *_slopes(state, rated, scale, tilt))
        search = (allowed, len(scale.levels), self.shrinkage, self.penalty)
        in_parallel(_grow, data.n_items, rows, given, search, state["questions"], grain=32)

        leaf = _leaves(state["questions"], given, rated.user, rated.item)
        state["tilts"] = _fit_tilts(state, rated, scale, tilt, leaf, data.n_items << self.depth, self.shrinkage)
        return state

    def distribution(self, state: Arrays, query: Query, pairs: Pairs) -> Floats:
        rated, scale = query.history.rated, query.rating_scale
        leaf = _leaves(state["questions"], _parent_levels(state["candidates"], rated, scale), pairs.row, pairs.item)
        tilt = self._user_tilts(state, rated, scale)[pairs.row] + state["tilts"][leaf]
        return softmax(state["log_shares"][pairs.item] + tilt[:, None] * scale.standard(scale.levels), axis=1)

    def _user_tilts(self, state: Arrays, rated: History, scale: Scale) -> Floats:
        if not self.generosity:
            return np.zeros(rated.n_users, np.float32)
        untilted = np.zeros(len(rated), np.float32)
        return _fit_tilts(state, rated, scale, untilted, rated.user, rated.n_users, USER_PRECISION)


def _parent_levels(candidates: Indices, rated: History, scale: Scale) -> Indices:
    """Users by candidate parents: the level given, or -1."""
    column = np.full(rated.n_items, -1, np.int32)
    column[candidates] = np.arange(len(candidates))
    own = rated.where(column[rated.item] >= 0)
    given = np.full((rated.n_users, len(candidates)), -1, np.int8)
    given[own.user, column[own.item]] = scale.level(own.rating)
    return given


def _fit_tilts(state: Arrays, rated: History, scale: Scale, base: Floats, key: Indices, n: int, prior: float) -> Floats:
    """The most probable tilt beyond `base` for each of n users or leaves, by Newton's method. A rating has a `key`."""
    tilts = np.zeros(n, np.float32)
    for _ in range(NEWTON_STEPS):
        slope, curvature = (np.bincount(key, part, n) for part in _slopes(state, rated, scale, base + tilts[key]))
        tilts += np.clip((slope - prior * tilts) / (curvature + prior), -1, 1)
    return tilts


def _slopes(state: Arrays, rated: History, scale: Scale, tilt: Floats) -> tuple[Floats, Floats]:
    """The slope and the curvature of each rating's log likelihood in its tilt: z − E[z], and Var[z]."""
    levels = scale.standard(scale.levels)
    mean, variance = np.empty((2, len(rated)), np.float32)
    in_parallel(_moments, len(rated), state["log_shares"], levels, rated.item, tilt, mean, variance, grain=8192)
    return levels[scale.level(rated.rating)] - mean, variance


def _leaves(splits: Indices, given: Indices, user: Indices, item: Indices) -> Indices:
    """The leaf of its item's tree that each pair falls in, numbered across all the trees."""
    leaf = np.empty(len(user), np.int64)
    in_parallel(_descend, len(user), splits, given, user, item, leaf, grain=8192)
    return leaf


@kernel
def _moments(
    start: int, stop: int, log_shares: Array, levels: Array, item: Array, tilt: Array, mean: Array, variance: Array
) -> None:
    for entry in range(start, stop):
        highest = max(tilt[entry] * levels[0], tilt[entry] * levels[-1])
        total = first = second = 0.0
        for level in range(len(levels)):
            z = levels[level]
            odds = np.exp(log_shares[item[entry], level] + tilt[entry] * z - highest)
            total += odds
            first += odds * z
            second += odds * z * z
        mean[entry], variance[entry] = first / total, max(second / total - (first / total) ** 2, 0.0)


@kernel
def _child(tree: Array, node: int, given: Array) -> int:
    """A tree is a heap. A node asks whether a parent's level is in `range(low, high)`; if it is empty, all say no."""
    parent, low, high = tree[node, 0], tree[node, 1], tree[node, 2]
    return 2 * node + 1 + (low <= given[parent] < high)


@kernel
def _descend(start: int, stop: int, splits: Array, given: Array, user: Array, item: Array, leaf: Array) -> None:
    inner = splits.shape[1]
    for pair in range(start, stop):
        node = np.int64(0)
        while node < inner:
            node = _child(splits[item[pair]], node, given[user[pair]])
        leaf[pair] = item[pair] * (inner + 1) + node - inner


@kernel
def _grow(start: int, stop: int, rows: tuple[Array, ...], given: Array, search: tuple, splits: Array) -> None:
    """Give each node in turn its best split on one of the first `allowed[item]` candidates."""
    indptr, order, user, slope, curvature = rows
    allowed, n_levels, shrinkage, penalty = search
    for item in range(start, stop):
        entries, tree = order[indptr[item] : indptr[item + 1]], splits[item]
        node_of = np.zeros(len(entries), np.int64)
        for node in range(len(tree)):
            if allowed[item] == 0 or (node > 0 and tree[(node - 1) // 2, 2] == 0):
                continue
            sums = np.zeros((allowed[item], n_levels + 1, 2))
            for n in range(len(entries)):
                if node_of[n] == node:
                    own, first, second = given[user[entries[n]]], slope[entries[n]], curvature[entries[n]]
                    for parent in range(len(sums)):
                        sums[parent, own[parent] + 1, 0] += first
                        sums[parent, own[parent] + 1, 1] += second
            _choose(sums, shrinkage, penalty, tree[node])
            for n in range(len(entries)):
                if node_of[n] == node:
                    node_of[n] = _child(tree, node, given[user[entries[n]]])


@kernel
def _choose(sums: Array, shrinkage: float, penalty: float, split: Array) -> None:
    """A leaf whose slopes sum to G and curvatures to H adds G² / 2 (H + shrinkage) to the log posterior."""
    n_levels = sums.shape[1] - 1
    for parent in range(len(sums)):
        for level in range(n_levels):
            sums[parent, level + 1, 0] += sums[parent, level, 0]
            sums[parent, level + 1, 1] += sums[parent, level, 1]
    slope, curvature = sums[0, n_levels, 0], sums[0, n_levels, 1]
    best = slope**2 / (curvature + shrinkage) + 2 * penalty
    for parent in range(len(sums)):
        for edge in range(1, 2 * n_levels):  # each range of levels that starts at the lowest or ends at the highest
            low, high = max(edge - n_levels, 0), min(edge, n_levels)
            g, h = sums[parent, high, 0] - sums[parent, low, 0], sums[parent, high, 1] - sums[parent, low, 1]
            gain = g**2 / (h + shrinkage) + (slope - g) ** 2 / (curvature - h + shrinkage)
            if gain > best:
                best = gain
                split[0], split[1], split[2] = parent, low, high
