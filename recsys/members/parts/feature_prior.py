"""What to expect of a user's bias and taste before seeing their ratings, by empirical Bayes. It serves items alike."""

from typing import NamedTuple, Self

import numpy as np

from recsys.arrays import Array
from recsys.core.events import History
from recsys.members.parts.embedding import with_one

RIDGES = np.logspace(-4, 2, 13)  # for each rating
PENALTY_RANGE = (1.0, 1e4)


class Prior(NamedTuple):
    """Each row of a history has a bias, and slopes on the features of its columns."""

    weights: Array  # from (1, the row's own features) to its expected (bias, slopes)
    penalty: Array  # the variance of the noise over that of a slope around its expectation

    @classmethod
    def of(cls, rated: History, own: Array, other: Array) -> Self:
        """`own` has the features of the history's rows, and `other` those of its columns."""
        rated = rated.take(rows := np.flatnonzero(rated.sizes))
        n, design = rated.sizes, with_one(own[rows])
        means = np.bincount(rated.user, rated.rating) / n
        centred = rated.matrix(rated.rating - means[rated.user])
        moments = centred @ other
        covariance = other.T * np.bincount(rated.item, minlength=len(other)) @ other / len(rated)
        slopes = moments / n[:, None] @ np.linalg.inv(covariance + 0.01 * np.eye(len(covariance)))
        weights = np.hstack([_regress(design, means[:, None], n), _regress(design, slopes, n)])

        # The method of moments: E‖Σ r y‖² = σ² Σ ‖y − ȳ‖² + τ² n (n − 1) ‖Cov y‖², with each row weighted by 1 / n.
        # σ² is the whole variance of a row, of which the slopes' own spread makes up τ² tr Cov y.
        unexplained = np.square(moments - (n - 1)[:, None] * (design @ weights[:, 1:] @ covariance)).sum(axis=1)
        seen, noise = rated.matrix(), centred.power(2).sum(axis=1) / (n - 1).clip(min=1)
        scatter = seen @ np.square(other).sum(axis=1) - np.square(seen @ other).sum(axis=1) / n
        signal = max(np.sum((unexplained - noise * scatter) / n), 1e-12)
        penalty = noise @ (n - 1) * np.square(covariance).sum() / signal - covariance.trace()
        return cls(weights.astype(np.float32), np.array(np.clip(penalty, *PENALTY_RANGE)))


def _regress(design: Array, target: Array, ratings: Array) -> Array:
    """Ridge regression whose penalty is chosen by leaving out each row, so that useless features are ignored."""
    from sklearn.linear_model import RidgeCV

    if len(target) < 2 or not target.size:
        return np.zeros((design.shape[1], target.shape[1]))
    ridge = RidgeCV(RIDGES * ratings.sum(), fit_intercept=False)
    return np.atleast_2d(ridge.fit(design.astype(float), target, sample_weight=ratings).coef_).T
