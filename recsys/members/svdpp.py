"""SVD++, by Surprise: r̂(u, i) = μ + b_u + b_i + q_i · (p_u + Σ y_j / √|N(u)|), over the items j in N(u).

Koren, "Factorization meets the neighborhood", 2008. N(u) is what the user has seen, rated or not.
"""

from dataclasses import replace
from functools import partial
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from recsys.arrays import Arrays, Floats
from recsys.core.events import History
from recsys.kernels.factors import Factors, predict_pairs
from recsys.members.contract import Cost, Fitting, Span
from recsys.members.inputs import Shape, Training
from recsys.members.parts.recency import newest_entry
from recsys.members.svd import Svd, export_factors


class SvdPlusPlus(Svd):
    rank: int = Field(20, ge=1)
    """Factors for each user and item."""
    epochs: int = Field(20, ge=1)
    """Passes over the ratings."""
    learning_rate: float = Field(0.015, gt=0)
    """The size of a step."""
    penalty: float = Field(0.04, ge=0)
    """The weight of the squared parameters, for each rating."""
    recent: int | None = Field(32, ge=1)
    """N(u) is this many of the user's latest items, or all of them. Each step takes time in proportion."""

    space: ClassVar = {"learning_rate": Span(0.004, 0.03), "penalty": Span(0.01, 0.15)}

    def cost(self, shape: Shape) -> Cost:
        plain = super().cost(shape)
        steps = min(shape.item_overlap, shape.ratings * (self.recent or shape.items))
        return Cost(plain.seconds + 2e-9 * self.epochs * self.rank * steps, plain.memory + 25 * shape.events)

    def cheaper(self, shape: Shape) -> Self | None:
        recent = self.recent or 128
        return self.model_copy(update={"recent": recent // 2}) if recent > 8 else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        from surprise import SVDpp

        seen = self._seen(data.history)
        fitted = self._fit_surprise(partial(SVDpp, cache_ratings=True), data, fitting.seed, seen)
        learned = np.bincount(seen.item, data.history.rated.sizes[seen.user], data.n_items) > 0
        feedback = (fitted.yj * learned[:, None]).astype(np.float32)
        return export_factors(data, fitted, _implied(seen, feedback)) | {"feedback": feedback}

    def _seen(self, history: History) -> History:
        newer = newest_entry(history) - np.arange(len(history))
        return history.where(newer < (self.recent or history.n_items))

    def _fold_in(self, state: Arrays, history: History, spread: float) -> Factors:
        """N(u) gives its part of the user's vector outright; p_u and b_u are fitted to what that part leaves."""
        rated = history.rated
        implied = Factors.of(_implied(self._seen(history), state["feedback"]))
        explained = predict_pairs(implied, Factors.of(state["items.vectors"]), rated.user, rated.item)
        own = super()._fold_in(state, replace(rated, rating=rated.rating - explained), spread)
        return Factors(own.vectors + implied.vectors, own.bias)


def _implied(seen: History, feedback: Floats) -> Floats:
    """Σ y_j / √|N(u)| for each user."""
    return seen.matrix(seen.sizes[seen.user] ** -0.5) @ feedback
