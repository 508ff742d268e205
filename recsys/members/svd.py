"""Funk's matrix factorisation, by Surprise's stochastic gradient descent: r̂(u, i) = μ + b_u + b_i + p_u · q_i.

Koren, Bell and Volinsky, "Matrix factorization techniques for recommender systems", 2009.
Surprise is given standardised ratings, so that one learning rate suits every scale.
"""

from typing import Any, ClassVar, Self

import numpy as np
from pydantic import Field

from recsys.arrays import Arrays, Floats
from recsys.core.events import History
from recsys.errors import RecsysError
from recsys.kernels.factors import Factors, fold_in, predict_pairs
from recsys.members.baseline import descent_penalty
from recsys.members.contract import Cost, Fitting, Rater, Span
from recsys.members.inputs import Pairs, Query, Shape, Training


class Svd(Rater):
    rank: int = Field(64, ge=1)
    """Factors for each user and item."""
    epochs: int = Field(30, ge=1)
    """Passes over the ratings."""
    learning_rate: float = Field(0.01, gt=0)
    """The size of a step."""
    penalty: float = Field(0.05, ge=0)
    """The weight of the squared parameters, for each rating."""
    initial_spread: float = Field(0.02, gt=0)
    """The standard deviation of the random factors that descent starts from."""

    user_arrays = ("users.vectors", "users.bias")
    space: ClassVar = {"rank": Span(16, 128), "learning_rate": Span(0.004, 0.03), "penalty": Span(0.02, 0.2)}
    threaded = False

    def cost(self, shape: Shape) -> Cost:
        seconds = self.epochs * shape.ratings * (6e-8 + 2e-9 * self.rank)
        return Cost(0.3 + seconds, 1e7 + 36 * shape.ratings + 20 * self.rank * (shape.users + shape.items))

    def cheaper(self, shape: Shape) -> Self | None:
        if self.rank <= 16:
            return None
        return self.model_copy(update={"rank": self.rank // 2, "epochs": (2 * self.epochs + 2) // 3})

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        from surprise import SVD

        return export_factors(data, self._fit_surprise(SVD, data, fitting.seed))

    def _fit_surprise(self, algorithm: Any, data: Training, seed: int, seen: History | None = None) -> Any:
        from recsys.members.parts.trainset import ArrayTrainset

        rated, scale = data.history.rated, data.rating_scale
        fitted = algorithm(
            n_factors=self.rank,
            n_epochs=self.epochs,
            lr_all=self.learning_rate,
            reg_all=self.penalty,
            init_std_dev=self.initial_spread,
            random_state=seed,
        ).fit(ArrayTrainset(rated, scale.standard(rated.rating), seed, seen))
        if not np.abs(fitted.qi).max() < 1e6:
            raise RecsysError(f"Gradient descent diverged. Set learning_rate below {self.learning_rate}.")
        return fitted

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Floats:
        users = Factors.from_arrays("users", state).select(
            query.trained, lambda rows: self._fold_in(state, query.history.take(rows), query.rating_scale.spread)
        )
        return predict_pairs(users, Factors.from_arrays("items", state), pairs.row, pairs.item)

    def _fold_in(self, state: Arrays, history: History, spread: float) -> Factors:
        rated, items = history.rated, Factors.from_arrays("items", state)
        penalty = descent_penalty(rated.sizes, self.penalty, self.learning_rate, self.epochs)
        return fold_in((rated.indptr, rated.item, rated.rating), items, penalty * spread**2, penalty)


def export_factors(data: Training, fitted: Any, implied: Floats | float = 0.0) -> Arrays:
    """Surprise's factors on the ratings' scale, with zeros for whoever has no ratings. `implied` adds to each p_u."""
    rated, scale = data.history.rated, data.rating_scale
    known_items = np.bincount(rated.item, minlength=data.n_items) > 0
    users = Factors.of(fitted.pu * (rated.sizes > 0)[:, None] + implied, scale.spread * fitted.bu)
    items = Factors.of(scale.spread * fitted.qi * known_items[:, None], scale.mean + scale.spread * fitted.bi)
    return users.arrays("users") | items.arrays("items")
