"""Regression on side features, which serves users and items that have no events.

x_u and y_i are the user's and the item's features as short vectors. A rating is

    r̂(u, i) = μ + (b_u + t_u · y_i) + (b_i + s_i · x_u)

The user's bias and taste (b_u, t_u) are a ridge fit to their ratings, around a prior that is linear in x_u; the item's
bias and appeal (b_i, s_i) likewise, around a prior that is linear in y_i. These are the regression priors of
Agarwal and Chen (2009), with features in place of latent factors. Whoever has no ratings gets the prior.

A list is ordered by the probability that the user's next liked item is i, fitted by least squares over all pairs:

    score(u, i) = (1, x_u, m_u) W (1, y_i)ᵀ + (1, x_u) · a_i / (1 + n_u)

m_u is the mean y of the n_u items that the user liked; in training it leaves out the item to be predicted. The first
term treats old and new items alike. The second is the rest of the item's popularity with such users, and shrinks as a
history grows.
"""

from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field

from recsys.arrays import Arrays, Floats, Indices, nest, unnest
from recsys.core.events import Events, History
from recsys.kernels.factors import Factors, fold_in, predict_pairs
from recsys.members.contract import CompactRanker, Cost, Fitting, Rater, Span
from recsys.members.inputs import Pairs, Query, Shape, Training, liked_entries
from recsys.members.parts.embeddings import Embedding
from recsys.members.signals import Factored, Signal, longest_first

SWEEPS = 2
RIDGES = np.logspace(-4, 2, 13)  # the penalties, for each rating, that cross-validation chooses from
PENALTY_RANGE = (1.0, 1e4)  # of a prior's estimated penalty


class Content(CompactRanker, Rater):
    rank: int = Field(64, ge=1)
    """The most dimensions that the features of users, and of items, are reduced to."""

    bias_penalty: float = Field(5.0, gt=0)
    """How many ratings the prior of a bias is worth."""

    shrinkage: float = Field(1.0, gt=0)
    """Multiplies the penalties that hold tastes and appeals to their priors, which are estimated from the ratings."""

    match_penalty: float = Field(10.0, gt=0)
    """The ridge penalty on W, which matches users with item features for lists."""

    popularity_penalty: float = Field(150.0, gt=0)
    """The ridge penalty on how an item's popularity varies with user features."""

    reads_features = True
    user_arrays = ("users.vectors", "users.bias")
    space: ClassVar = {"rank": Span(16, 128), "shrinkage": Span(0.3, 3.0), "match_penalty": Span(1.0, 100.0)}

    def obstacle(self, shape: Shape) -> str | None:
        return None if shape.user_features or shape.item_features else "it needs item or user features"

    def cost(self, shape: Shape) -> Cost:
        widths = np.minimum([shape.user_features, shape.item_features], self.rank) + 1.0
        rows, width = shape.users + shape.items, widths.sum()
        solves = shape.ratings * (100 + widths @ widths / 6) + rows * widths.max() ** 3 / 8 if shape.ratings else 0
        seconds = 1 + (SWEEPS * solves + shape.events * (50 + 2 * width) + rows * width**2) * 1e-9
        return Cost(float(seconds), float(6e7 + shape.events * 70 + rows * width * 24))

    def cheaper(self, shape: Shape) -> Self | None:
        rank = min(self.rank, max(shape.user_features, shape.item_features))
        return self.model_copy(update={"rank": rank // 2}) if rank >= 16 else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        embed_users = Embedding.of(data.user_features, data.history.sizes, self.rank, fitting.seed)
        embed_items = Embedding.of(data.item_features, data.item_sizes, self.rank, fitting.seed)
        x, y = embed_users(data.user_features), embed_items(data.item_features)
        state = nest("embedding", embed_users._asdict()) | {"y": y} | self._fit_lists(data, x, y)
        return state | (self._fit_ratings(data, x, y, fitting) if data.scale else {})

    def _fit_ratings(self, data: Training, x: Floats, y: Floats, fitting: Fitting) -> Arrays:
        """Fit the users and the items in turn, each to the residuals of the other."""
        by_user, mean = data.history.rated, np.float32(data.rating_scale.mean)
        by_item = History.of(Events.of(by_user.item, by_user.user, by_user.rating), data.n_items, data.n_users)
        items = Factors.of(np.zeros((data.n_items, x.shape[1])), np.full(data.n_items, mean))
        for _ in range(SWEEPS):
            rest = _residuals(by_user, Factors.of(x), items)
            prior = RegressionPrior.of(rest, x, y)
            users = self._fit_side(prior, rest, x, y)
            rest = _residuals(by_item, Factors.of(y), users._replace(bias=users.bias + mean))
            items = self._fit_side(RegressionPrior.of(rest, y, x), rest, y, x)
            fitting.record("train_rmse", np.sqrt(np.mean(np.square(_residuals(rest, items, Factors.of(x)).rating))))
            items = items._replace(bias=items.bias + mean)
        users = self._fit_side(prior, _residuals(by_user, Factors.of(x), items), x, y)
        return users.arrays("users") | items.arrays("items") | nest("prior", prior._asdict())

    def _fit_side(self, prior: "RegressionPrior", rated: History, own: Floats, other: Floats) -> Factors:
        """Each row's bias and slopes on the other side's features, shrunk toward what its own features suggest."""
        prior_mean = _with_intercept(own) @ prior.weights
        expected, columns = Factors.of(prior_mean[:, 1:], prior_mean[:, 0]), Factors.of(other)
        ratings = (rated.indptr, rated.item, _residuals(rated, expected, columns).rating)
        offset = fold_in(ratings, columns, self.shrinkage * float(prior.penalty), self.bias_penalty)
        return Factors(expected.vectors + offset.vectors, expected.bias + offset.bias)

    def _fit_lists(self, data: Training, x: Floats, y: Floats) -> Arrays:
        """Fit W and the a_i. Each user who liked anything counts once: each item that they liked has target 1 / n_u."""
        likes = liked_entries(data.history, data.scale)
        active = np.flatnonzero(likes.sizes)
        likes = likes.take(active)
        x, y1 = _with_intercept(x[active]), _with_intercept(y)
        n = likes.sizes.astype(np.float32)[:, None]
        target = likes.matrix(1 / n[likes.user, 0])
        means = target @ y1
        others = (n > 1) / (n - 1).clip(min=1)  # the weight of each other item in a leave-one-out mean
        # Without item i the mean is (n m − y_i) / (n − 1), so the sum over events needs no pass over them.
        cross = (n * others * means[:, 1:]).T @ means - (y * (target.T @ others)).T @ y1
        inputs, known = np.hstack([x, (n > 1) * means[:, 1:]]), data.item_sizes > 0
        weights = _ridge(inputs, np.vstack([x.T @ means, cross]), self.match_penalty)
        weights = _ridge(y1[known], weights.T, self.match_penalty).T
        popularity = _ridge(x, (target.T @ x).T, self.popularity_penalty).T - y1 @ weights[: x.shape[1]].T
        vectors = np.hstack([y1, popularity * known[:, None]])
        return {"weights": weights, "vectors": vectors, "by_length": longest_first(vectors)}

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Floats:
        x, y = Embedding(**unnest("embedding", state))(query.features), state["y"]
        items = Factors.from_arrays("items", state)

        def fold_in_rows(rows: Indices) -> Factors:
            rest = _residuals(query.history.rated.take(rows), Factors.of(x[rows]), items)
            return self._fit_side(RegressionPrior(**unnest("prior", state)), rest, x[rows], y)

        users = Factors.from_arrays("users", state).select(query.trained, fold_in_rows)
        user_part = predict_pairs(users, Factors.of(y), pairs.row, pairs.item)
        return user_part + predict_pairs(Factors.of(x), items, pairs.row, pairs.item)

    def signals(self, state: Arrays, query: Query) -> dict[str, Signal]:
        x = _with_intercept(Embedding(**unnest("embedding", state))(query.features))
        likes = liked_entries(query.history, query.scale)
        n = likes.sizes.astype(np.float32)[:, None]
        preferences = np.hstack([x, likes.matrix() @ state["y"] / n.clip(min=1)]) @ state["weights"]
        return {"score": Factored(np.hstack([preferences, x / (1 + n)]), state["vectors"], state["by_length"])}


class RegressionPrior(NamedTuple):
    """What to expect of a user's bias and taste before seeing their ratings, by empirical Bayes; or of an item's."""

    weights: Floats  # from (1, the row's own features) to its expected (bias, slopes on the other side's features)
    penalty: Floats  # the variance of the noise over that of a slope around its expectation

    @classmethod
    def of(cls, rated: History, own: Floats, other: Floats) -> Self:
        """Estimate it from a history whose rows have the features `own`, and whose columns have `other`."""
        rows = np.flatnonzero(rated.sizes)
        rated = rated.take(rows)
        n, design = rated.sizes, _with_intercept(own[rows])
        means = np.bincount(rated.user, rated.rating) / n
        centred = rated.matrix(rated.rating - means[rated.user])
        moments = centred @ other
        covariance = other.T * np.bincount(rated.item, minlength=len(other)) @ other / len(rated)
        slopes = moments / n[:, None] @ np.linalg.inv(covariance + 0.01 * np.eye(len(covariance)))
        weights = np.hstack([_ridge_cv(design, means[:, None], n), _ridge_cv(design, slopes, n)])

        # The method of moments: E‖Σ r y‖² = σ² Σ ‖y − ȳ‖² + τ² n (n − 1) ‖Cov y‖², with each row weighted by 1 / n.
        # σ² is the whole variance of a row, of which the slopes' own spread makes up τ² tr Cov y.
        unexplained = np.square(moments - (n - 1)[:, None] * (design @ weights[:, 1:] @ covariance)).sum(axis=1)
        seen, noise = rated.matrix(), centred.power(2).sum(axis=1) / (n - 1).clip(min=1)
        scatter = seen @ np.square(other).sum(axis=1) - np.square(seen @ other).sum(axis=1) / n
        signal = max(np.sum((unexplained - noise * scatter) / n), 1e-12)
        penalty = noise @ (n - 1) * np.square(covariance).sum() / signal - covariance.trace()
        return cls(weights.astype(np.float32), np.array(np.clip(penalty, *PENALTY_RANGE)))


def _ridge_cv(design: Floats, target: Floats, ratings: Indices) -> Floats:
    """Ridge regression whose penalty is chosen by leaving out each row, so that useless features are ignored."""
    from sklearn.linear_model import RidgeCV

    if len(target) < 2 or not target.size:
        return np.zeros((design.shape[1], target.shape[1]))
    ridge = RidgeCV(RIDGES * ratings.sum(), fit_intercept=False)
    return np.atleast_2d(ridge.fit(design.astype(float), target, sample_weight=ratings).coef_).T


def _ridge(design: Floats, moments: Floats, penalty: float) -> Floats:
    """Solve a ridge regression from its moments. The first column is the intercept, which is left almost free."""
    penalties = np.r_[1e-6, np.full(design.shape[1] - 1, penalty)]
    return np.linalg.solve(design.T @ design + np.diag(penalties), moments).astype(np.float32)


def _residuals(rated: History, rows: Factors, columns: Factors) -> History:
    return replace(rated, rating=rated.rating - predict_pairs(rows, columns, rated.user, rated.item))


def _with_intercept(vectors: Floats) -> Floats:
    return np.pad(vectors, ((0, 0), (1, 0)), constant_values=1)
