"""Biases alone: r̂(u, i) = μ + b_u + b_i.

Koren, "Factor in the neighbors: scalable and accurate collaborative filtering", 2010, section 2.1.
"""

from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from recsys.arrays import Arrays, Floats, Indices
from recsys.core.events import History
from recsys.kernels.grouping import shrunk_means
from recsys.members.contract import Cost, Fitting, Rater, Span
from recsys.members.inputs import Pairs, Query, Shape, Training


class Baseline(Rater):
    solver: Literal["als", "sgd", "means"] = "als"
    """Surprise's alternating least squares or gradient descent; or each plain mean's distance from μ."""
    epochs: int = Field(10, ge=1)
    """Passes over the ratings, for `als` and `sgd`."""
    user_penalty: float = Field(5, gt=0)
    """For `als`: a user's bias shrinks as if they had this many more ratings, all as expected."""
    item_penalty: float = Field(3, gt=0)
    """The same for an item's bias."""
    learning_rate: float = Field(0.01, gt=0, le=0.5)
    """For `sgd`: the size of a step."""
    penalty: float = Field(0.02, ge=0, le=1)
    """For `sgd`: the weight of the squared biases, for each rating."""

    user_arrays = ("user_bias",)
    space: ClassVar = {"user_penalty": Span(0.5, 30.0), "item_penalty": Span(0.5, 30.0)}
    threaded = False

    def cost(self, shape: Shape) -> Cost:
        if self.solver == "means":
            return Cost(2e-8 * shape.ratings, 16 * shape.ratings)
        epoch = 1.8e-7 * shape.ratings + 1.5e-6 * (shape.users + shape.items)
        return Cost(0.2 + self.epochs * epoch, 1e7 + 32 * shape.ratings)

    def cheaper(self, shape: Shape) -> "Baseline | None":
        return self.model_copy(update={"epochs": 2}) if self.solver == "als" and self.epochs > 2 else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        rated, mean = data.history.rated, data.rating_scale.mean
        if self.solver == "means":
            users = shrunk_means(rated.user, rated.rating - mean, data.n_users)
            items = shrunk_means(rated.item, rated.rating - mean, data.n_items)
        else:
            users, items = self._solve(rated, fitting.seed)
        return {"user_bias": users.astype(np.float32), "item_bias": (mean + items).astype(np.float32)}  # with μ

    def _solve(self, rated: History, seed: int) -> tuple[Floats, Floats]:
        from surprise import BaselineOnly

        from recsys.members.parts.trainset import ArrayTrainset

        als = {"reg_u": self.user_penalty, "reg_i": self.item_penalty}
        sgd = {"reg": self.penalty, "learning_rate": self.learning_rate}
        options = {"method": self.solver, "n_epochs": self.epochs, **als, **sgd}
        fitted = BaselineOnly(options, verbose=False).fit(ArrayTrainset(rated, rated.rating, seed))
        return fitted.bu, fitted.bi

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Floats:
        return self.user_biases(state, query)[pairs.row] + state["item_bias"][pairs.item]

    def user_biases(self, state: Arrays, query: Query) -> Floats:
        """The bias of each row of the query: the fitted one, or one folded in from its ratings."""
        biases, new = state["user_bias"][query.trained], np.flatnonzero(query.unfitted)
        rated = query.history.take(new).rated
        expected = query.rating_scale.mean if self.solver == "means" else state["item_bias"][rated.item]
        sgd = descent_penalty(rated.sizes, self.penalty, self.learning_rate, self.epochs)
        penalties: dict[str, Floats | float] = {"means": 0.0, "als": self.user_penalty, "sgd": sgd}
        biases[new] = shrunk_means(rated.user, rated.rating - expected, len(new), penalties[self.solver])
        return biases


BIAS_MODEL = Baseline(epochs=4)  # for methods that model the residuals of the biases


def descent_penalty(sizes: Indices, penalty: float, learning_rate: float, epochs: int) -> Floats:
    """The ridge penalty that stands in for gradient descent, for users with these numbers of ratings.

    Descent pays its penalty once for each rating, and stopping after a time t shrinks about as a penalty of 1 / 2t.
    """
    return penalty * sizes + 0.5 / (learning_rate * epochs)
