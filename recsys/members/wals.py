"""Weighted alternating least squares on the observed ratings (Zhou, Wilkinson, Schreiber and Pan 2008).

    minimise  Σ c_ui (r_ui − μ − b_u − b_i − p_u · q_i)² + Σ_u λ_u (‖p_u‖² + κ b_u²) + the same for items

on standardised ratings, with λ_u = penalty · n_u ^ growth. It is the solve of `bpmf`, without the noise.
"""

from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from recsys.arrays import Arrays, Floats
from recsys.core.events import History
from recsys.kernels.factors import Factors, predict_pairs
from recsys.kernels.grouping import group
from recsys.kernels.regressions import Entries, GaussianPrior, regress
from recsys.kernels.simd import padded
from recsys.members.contract import Cost, Fitting, Rater, Span
from recsys.members.inputs import Pairs, Query, Scale, Shape, Training

BIAS_SHARE = 0.3  # κ


class Wals(Rater):
    rank: int = Field(29, ge=1)
    """Factors for each user and item."""
    sweeps: int = Field(10, ge=1)
    """Passes over the items and the users."""
    penalty: float = Field(4.0, gt=0)
    """The weight of the squared parameters of a user or item with one rating."""
    growth: float = Field(0.25, ge=0, le=1)
    """The penalty grows with the number of ratings to this power; at 1 it is the paper's."""
    weighted: bool = False
    """Take each row's weight as the confidence c in its rating. Otherwise c is 1."""

    user_arrays = ("users.vectors", "users.bias")
    space: ClassVar = {"rank": Span(5, 61), "penalty": Span(1.0, 20.0), "growth": [0.0, 0.25, 0.5]}

    def cost(self, shape: Shape) -> Cost:
        width, rows = padded(self.rank + 3), shape.users + shape.items
        sweep = shape.ratings * (12 + 0.05 * width**2) + rows * 1.5 * width**2
        seconds = 0.01 + (60 * shape.ratings + self.sweeps * sweep) * 1e-9
        return Cost(seconds, 1e7 + 28 * shape.ratings + 30 * rows * width)

    def cheaper(self, shape: Shape) -> Self | None:
        return self.model_copy(update={"rank": self.rank // 2 - 1}) if self.rank > 8 else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        rated, scale = data.history.rated, data.rating_scale
        by_user = self._entries(rated, scale)
        indptr, order = group(rated.item, data.n_items)
        confidence = by_user.confidence[order] if self.weighted else None
        by_item = Entries.of(indptr, rated.user[order], by_user.target[order], confidence)
        users = Factors.of(np.random.default_rng(fitting.seed).normal(0, 0.1, (data.n_users, self.rank)))
        for _ in range(self.sweeps):
            items, _ = self._solve(by_item, users)
            users, error = self._solve(by_user, items)
            fitting.record("rmse", scale.spread * np.sqrt(error / len(rated)))
        return users.arrays("users") | items.arrays("items")

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Floats:
        scale, items = query.rating_scale, Factors.from_arrays("items", state)
        users = Factors.from_arrays("users", state).select(
            query.trained, lambda rows: self._solve(self._entries(query.history.take(rows).rated, scale), items)[0]
        )
        return scale.mean + scale.spread * predict_pairs(users, items, pairs.row, pairs.item)

    def _entries(self, rated: History, scale: Scale) -> Entries:
        confidence = rated.weight.clip(min=0) if self.weighted else None
        return Entries.of(rated.indptr, rated.item, scale.standard(rated.rating), confidence)

    def _solve(self, entries: Entries, others: Factors) -> tuple[Factors, float]:
        """One side's factors given the other's, and the weighted squared error. A row's precision is 1 / λ."""
        ones = np.ones(len(others.bias), np.float32)
        precision = np.diff(entries.indptr).clip(min=1) ** -self.growth / self.penalty
        mean = np.zeros((len(precision), self.rank + 1), np.float32)
        prior = GaussianPrior(mean, np.diag([1] * self.rank + [BIAS_SHARE]))
        design = np.column_stack([others.vectors, ones, others.bias])
        own, _, error = regress(entries, design, prior, precision, ones)
        return Factors.of(own[:, :-1], own[:, -1]), float(error.sum())
