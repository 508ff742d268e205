"""Regression on side features, which serves users and items that have no events.

x_u and y_i are the user's and the item's features as short vectors. A rating is

    r̂(u, i) = μ + (b_u + t_u · y_i) + (b_i + s_i · x_u)

The user's bias and taste (b_u, t_u) are a ridge fit to their ratings, around a prior that is linear in x_u; the item's
bias and audience (b_i, s_i) likewise, around a prior that is linear in y_i. These are the regression priors of
Agarwal and Chen (2009), with features in place of latent factors. Whoever has no ratings gets the prior.

A list is ordered by the chance that the user's next liked item is i, fitted by least squares over all pairs:

    score(u, i) = (1, x_u, m_u) W (1, y_i)ᵀ + (1, x_u) · a_i / (1 + n_u)

m_u is the mean y of the n_u items that the user liked; in training it leaves out the item to be predicted. The first
term treats old and new items alike. The second, how popular the item is with such users, fades as a history grows.
"""

from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from recsys.arrays import Array, Arrays, nest, unnest
from recsys.events import Events, History
from recsys.kernels.factors import Factors, fold_in, predict_pairs
from recsys.members.contract import CompactRanker, Cost, Fitting, Rater, Span
from recsys.members.embedding import Embedding
from recsys.members.inputs import Pairs, Query, Scale, Shape, Training, liked
from recsys.members.signals import Factored, Signal, longest_first

SWEEPS = 2
PRIOR_PENALTIES = np.logspace(-4, 2, 13)  # for each rating


class Content(CompactRanker, Rater):
    rank: int = Field(64, ge=1)
    """The most dimensions that the features of users, and of items, are reduced to."""

    bias_penalty: float = Field(5.0, gt=0)
    """How many ratings the prior of a bias is worth."""

    taste_penalty: float = Field(15.0, gt=0)
    """The ridge penalty that holds a user's taste for item features to its prior."""

    audience_penalty: float = Field(60.0, gt=0)
    """The ridge penalty that holds an item's appeal to user features to its prior."""

    list_penalty: float = Field(0.03, gt=0)
    """The ridge penalty of the regressions that order lists, for each user and item."""

    space: ClassVar = {
        "rank": Span(16, 128),
        "taste_penalty": Span(2.0, 100.0),
        "audience_penalty": Span(5.0, 300.0),
        "list_penalty": Span(0.003, 0.3),
    }

    def obstacle(self, shape: Shape) -> str | None:
        return None if shape.user_features or shape.item_features else "it needs item or user features"

    def cost(self, shape: Shape) -> Cost:
        widths = np.minimum([shape.user_features, shape.item_features], self.rank) + 1.0
        rows, width = shape.users + shape.items, widths.sum()
        solves = shape.ratings * (100 + widths @ widths / 4) + bool(shape.ratings) * rows * widths.max() ** 3 / 3
        seconds = 1 + (SWEEPS * solves + shape.events * (50 + 2 * width) + rows * width**2) * 1e-9
        return Cost(seconds, 6e7 + shape.events * 80 + rows * width * 40)

    def cheaper(self, shape: Shape) -> Self | None:
        rank = min(self.rank, max(shape.user_features, shape.item_features))
        return self.model_copy(update={"rank": rank // 2}) if rank >= 16 else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        embed_users = Embedding.of(data.user_features, data.history.sizes, self.rank, fitting.seed)
        embed_items = Embedding.of(data.item_features, data.item_sizes, self.rank, fitting.seed)
        x, y = embed_users(data.user_features), embed_items(data.item_features)
        state = nest("embedding", embed_users._asdict()) | {"y": y} | self._fit_lists(data, x, y)
        return state | (self._fit_ratings(data, x, y, fitting) if data.scale else {})

    def _fit_ratings(self, data: Training, x: Array, y: Array, fitting: Fitting) -> Arrays:
        """Each side in turn explains what the other leaves."""
        by_user, mean = data.history.rated, np.float32(data.rating_scale.mean)
        by_item = History.of(Events.of(by_user.item, by_user.user, by_user.rating), data.n_items, data.n_users)
        items = Factors.of(np.zeros((data.n_items, x.shape[1])), np.full(data.n_items, mean))
        for _ in range(SWEEPS):
            rest = _less(by_user, _plain(x), items)
            prior = _fit_prior(rest, x, y)
            users = self._around(prior, rest, x, y, self.taste_penalty)
            rest = _less(by_item, _plain(y), users._replace(bias=users.bias + mean))
            items = self._around(_fit_prior(rest, y, x), rest, y, x, self.audience_penalty)
            fitting.record("train_rmse", np.sqrt(np.mean(np.square(_less(rest, items, _plain(x)).rating))))
            items = items._replace(bias=items.bias + mean)
        users = self._around(prior, _less(by_user, _plain(x), items), x, y, self.taste_penalty)
        return users.arrays("users") | items.arrays("items") | {"prior": prior}

    def _around(self, prior: Array, rated: History, own: Array, other: Array, penalty: float) -> Factors:
        """Each row's bias and slopes on the other side's features, drawn toward what its own features suggest."""
        expected = _with_one(own) @ prior
        usual = Factors.of(expected[:, 1:], expected[:, 0])
        special = fold_in(_less(rated, usual, _plain(other)), _plain(other), penalty, self.bias_penalty)
        return Factors(usual.vectors + special.vectors, usual.bias + special.bias)

    def _fit_lists(self, data: Training, x: Array, y: Array) -> Arrays:
        """Each user who liked anything counts once: the target is 1 / n_u for each item that they liked."""
        likes = _likes(data.history, data.scale)
        active = np.flatnonzero(likes.sizes)
        likes, x, y1 = likes.take(active), _with_one(x[active]), _with_one(y)
        n = likes.sizes.astype(np.float32)[:, None]
        target = likes.matrix(1 / n[likes.user, 0])
        means, others = target @ y1, (n > 1) / (n - 1).clip(min=1)
        # Without item i the mean is (n m − y_i) / (n − 1), so the sum over events needs no pass over them.
        cross = (n * others * means[:, 1:]).T @ means - (y * (target.T @ others)).T @ y1
        weights = self._ridge(np.hstack([x, (n > 1) * means[:, 1:]]), np.vstack([x.T @ means, cross]))
        weights = self._ridge(y1[data.item_sizes > 0], weights.T).T
        vectors = np.hstack([y1, self._ridge(x, (target.T @ x).T).T])
        return {"weights": weights, "vectors": vectors, "by_length": longest_first(vectors)}

    def _ridge(self, design: Array, moments: Array) -> Array:
        gram = design.T @ design + self.list_penalty * max(len(design), 1) * np.eye(design.shape[1])
        return np.linalg.solve(gram, moments).astype(np.float32)

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Array:
        x, y = Embedding(**unnest("embedding", state))(query.features), state["y"]
        items, own = Factors.from_arrays("items", state), x[query.trained < 0]

        def fold(rated: History) -> Factors:
            return self._around(state["prior"], _less(rated, _plain(own), items), own, y, self.taste_penalty)

        users = Factors.from_arrays("users", state).select(query.trained, query.history.rated, fold)
        asked = pairs.row, pairs.item
        return predict_pairs(users, _plain(y), *asked) + predict_pairs(_plain(x), items, *asked)

    def signals(self, state: Arrays, query: Query) -> dict[str, Signal]:
        x = _with_one(Embedding(**unnest("embedding", state))(query.features))
        likes = _likes(query.history, query.scale)
        n = likes.sizes.astype(np.float32)[:, None]
        wishes = np.hstack([x, likes.matrix() @ state["y"] / n.clip(min=1)]) @ state["weights"]
        return {"score": Factored(np.hstack([wishes, x / (1 + n)]), state["vectors"], state["by_length"])}


def _fit_prior(rated: History, own: Array, other: Array) -> Array:
    """The map from (1, own features) to a row's (bias, slopes). Its penalties are chosen by leaving out whole rows."""
    from sklearn.linear_model import RidgeCV

    prior = np.zeros((own.shape[1] + 1, other.shape[1] + 1), np.float32)
    if len(rows := np.flatnonzero(rated.sizes)) < 2:
        return prior
    n = rated.sizes[rows]
    means = np.bincount(rated.user, rated.rating, rated.n_users) / rated.sizes.clip(min=1)
    moments = (rated.matrix(rated.rating - means[rated.user]) @ other)[rows] / n[:, None]
    covariance = other.T * np.bincount(rated.item, minlength=len(other)) @ other / len(rated)
    slopes = moments @ np.linalg.inv(covariance + 0.01 * np.eye(len(covariance)))
    for columns, target in (slice(1), means[rows, None]), (slice(1, None), slopes):
        if target.size:
            ridge = RidgeCV(PRIOR_PENALTIES * len(rated), fit_intercept=False)
            ridge.fit(_with_one(own[rows]).astype(float), target, sample_weight=n)
            prior[:, columns] = np.atleast_2d(ridge.coef_).T
    return prior


def _less(rated: History, rows: Factors, columns: Factors) -> History:
    """With what these factors leave of each rating."""
    return replace(rated, rating=rated.rating - predict_pairs(rows, columns, rated.user, rated.item))


def _likes(history: History, scale: Scale | None) -> History:
    return history.where(liked(history.rating, scale))


def _plain(vectors: Array) -> Factors:
    return Factors.of(vectors, np.zeros(len(vectors)))


def _with_one(vectors: Array) -> Array:
    return np.pad(vectors, ((0, 0), (1, 0)), constant_values=1)
