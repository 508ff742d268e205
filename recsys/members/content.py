"""Regression on side features, which serves users and items that have no events.

x_u and y_i are the user's and the item's features as short vectors. A rating is

    r̂(u, i) = μ + (b_u + t_u · y_i) + (b_i + s_i · x_u)

The user's bias and taste (b_u, t_u) are a ridge fit to their ratings, around a prior that is linear in x_u; the item's
bias and audience (b_i, s_i) likewise, around a prior that is linear in y_i. These are the regression priors of
Agarwal and Chen (2009), with features in place of latent factors. Whoever has no ratings gets the prior.

A list is ordered by the chance that the user's next liked item is i, fitted by least squares over all pairs:

    score(u, i) = (1, x_u, m_u) W (1, y_i)ᵀ + (1, x_u) · a_i / (1 + n_u)

m_u is the mean y of the n_u items that the user liked; in training it leaves out the item to be predicted. The first
term treats old and new items alike. The second is the rest of the item's popularity with such users, and fades as a
history grows.
"""

from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from recsys.arrays import Array, Arrays, nest, unnest
from recsys.core.events import Events, History
from recsys.kernels.factors import Factors, fold_in, predict_pairs
from recsys.members.contract import CompactRanker, Cost, Fitting, Rater, Span
from recsys.members.inputs import Pairs, Query, Scale, Shape, Training, liked
from recsys.members.parts.embedding import Embedding, with_one
from recsys.members.parts.feature_prior import Prior
from recsys.members.signals import Factored, Signal, longest_first

SWEEPS = 2


class Content(CompactRanker, Rater):
    rank: int = Field(64, ge=1)
    """The most dimensions that the features of users, and of items, are reduced to."""

    bias_penalty: float = Field(5.0, gt=0)
    """How many ratings the prior of a bias is worth."""

    shrinkage: float = Field(1.0, gt=0)
    """Multiplies the penalties that hold tastes and audiences to their priors, which are estimated from the ratings."""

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
        solves = shape.ratings * (100 + widths @ widths / 6) + bool(shape.ratings) * rows * widths.max() ** 3 / 8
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

    def _fit_ratings(self, data: Training, x: Array, y: Array, fitting: Fitting) -> Arrays:
        """Each side in turn explains what the other leaves."""
        by_user, mean = data.history.rated, np.float32(data.rating_scale.mean)
        by_item = History.of(Events.of(by_user.item, by_user.user, by_user.rating), data.n_items, data.n_users)
        items = Factors.of(np.zeros((data.n_items, x.shape[1])), np.full(data.n_items, mean))
        for _ in range(SWEEPS):
            rest = _less(by_user, _plain(x), items)
            prior = Prior.of(rest, x, y)
            users = self._around(prior, rest, x, y)
            rest = _less(by_item, _plain(y), users._replace(bias=users.bias + mean))
            items = self._around(Prior.of(rest, y, x), rest, y, x)
            fitting.record("train_rmse", np.sqrt(np.mean(np.square(_less(rest, items, _plain(x)).rating))))
            items = items._replace(bias=items.bias + mean)
        users = self._around(prior, _less(by_user, _plain(x), items), x, y)
        return users.arrays("users") | items.arrays("items") | nest("prior", prior._asdict())

    def _around(self, prior: Prior, rated: History, own: Array, other: Array) -> Factors:
        """Each row's bias and slopes on the other side's features, drawn toward what its own features suggest."""
        expected = with_one(own) @ prior.weights
        usual = Factors.of(expected[:, 1:], expected[:, 0])
        penalty = self.shrinkage * float(prior.penalty)
        special = fold_in(_less(rated, usual, _plain(other)), _plain(other), penalty, self.bias_penalty)
        return Factors(usual.vectors + special.vectors, usual.bias + special.bias)

    def _fit_lists(self, data: Training, x: Array, y: Array) -> Arrays:
        """Each user who liked anything counts once: the target is 1 / n_u for each item that they liked."""
        likes = _likes(data.history, data.scale)
        active = np.flatnonzero(likes.sizes)
        likes, x, y1 = likes.take(active), with_one(x[active]), with_one(y)
        n = likes.sizes.astype(np.float32)[:, None]
        target = likes.matrix(1 / n[likes.user, 0])
        means, others = target @ y1, (n > 1) / (n - 1).clip(min=1)
        # Without item i the mean is (n m − y_i) / (n − 1), so the sum over events needs no pass over them.
        cross = (n * others * means[:, 1:]).T @ means - (y * (target.T @ others)).T @ y1
        inputs, known = np.hstack([x, (n > 1) * means[:, 1:]]), data.item_sizes > 0
        weights = _ridge(inputs, np.vstack([x.T @ means, cross]), self.match_penalty)
        weights = _ridge(y1[known], weights.T, self.match_penalty).T
        audience = _ridge(x, (target.T @ x).T, self.popularity_penalty).T - y1 @ weights[: x.shape[1]].T
        vectors = np.hstack([y1, audience * known[:, None]])
        return {"weights": weights, "vectors": vectors, "by_length": longest_first(vectors)}

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Array:
        x, y = Embedding(**unnest("embedding", state))(query.features), state["y"]
        items, own = Factors.from_arrays("items", state), x[query.trained < 0]

        def fold(rated: History) -> Factors:
            return self._around(Prior(**unnest("prior", state)), _less(rated, _plain(own), items), own, y)

        users = Factors.from_arrays("users", state).select(query.trained, query.history.rated, fold)
        asked = pairs.row, pairs.item
        return predict_pairs(users, _plain(y), *asked) + predict_pairs(_plain(x), items, *asked)

    def signals(self, state: Arrays, query: Query) -> dict[str, Signal]:
        x = with_one(Embedding(**unnest("embedding", state))(query.features))
        likes = _likes(query.history, query.scale)
        n = likes.sizes.astype(np.float32)[:, None]
        wishes = np.hstack([x, likes.matrix() @ state["y"] / n.clip(min=1)]) @ state["weights"]
        return {"score": Factored(np.hstack([wishes, x / (1 + n)]), state["vectors"], state["by_length"])}


def _ridge(design: Array, moments: Array, penalty: float) -> Array:
    """The first column is the intercept, which is left almost free."""
    penalties = np.r_[1e-6, np.full(design.shape[1] - 1, penalty)]
    return np.linalg.solve(design.T @ design + np.diag(penalties), moments).astype(np.float32)


def _less(rated: History, rows: Factors, columns: Factors) -> History:
    """With what these factors leave of each rating."""
    return replace(rated, rating=rated.rating - predict_pairs(rows, columns, rated.user, rated.item))


def _likes(history: History, scale: Scale | None) -> History:
    return history.where(liked(history.rating, scale))


def _plain(vectors: Array) -> Factors:
    return Factors.of(vectors, np.zeros(len(vectors)))
