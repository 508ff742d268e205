"""Measuring every member and both blends on rows that none of them was fitted on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from recsys.arrays import Array
from recsys.blending.fitted import Holdout
from recsys.core import metrics
from recsys.core.events import Events
from recsys.core.metrics import mae, rmse
from recsys.core.results import BLEND, TRENDING, Lists
from recsys.evaluation.bootstrap import PerUserMetric
from recsys.members.inputs import Training

if TYPE_CHECKING:
    from recsys.blending.ranking.blend import RankingBlend
    from recsys.blending.rating.blend import RatingBlend


def known_and_new(sizes: Array) -> dict[str, Array]:
    """Masks over `sizes`, the number of events that training had for each row's user. Empty groups are left out."""
    return _occupied({"known": sizes > 0, "new": sizes == 0})


def by_activity(sizes: Array) -> dict[str, Array]:
    """The same, with the known rows cut into thirds."""
    known = sizes > 0
    low, high = np.quantile(sizes[known], [1 / 3, 2 / 3]) if known.any() else (0, 0)
    thirds = {"light": known & (sizes <= low), "middling": (sizes > low) & (sizes <= high), "heavy": sizes > high}
    return _occupied({"new": ~known} | thirds)


def _occupied(groups: dict[str, Array]) -> dict[str, Array]:
    return {name: rows for name, rows in groups.items() if rows.any()}


@dataclass(frozen=True)
class RatingTest:
    """Every array has an entry for each rating."""

    truth: Events
    user_sizes: Array  # the number of events that training had for the user
    item_sizes: Array
    predictions: dict[str, Array]
    intervals: dict[str, tuple[Array, Array]]  # lower and upper bounds, from those who give any

    @classmethod
    def of(
        cls, training: Training, truth: Events, predictions: dict[str, Array], intervals: dict[str, tuple[Array, Array]]
    ) -> RatingTest:
        return cls(truth, training.history.sizes[truth.user], training.item_sizes[truth.item], predictions, intervals)

    @property
    def known_users(self) -> Array:
        return self.truth.user[self.user_sizes > 0]

    def errors(self, name: str) -> Array:
        return self.predictions[name] - self.truth.rating

    def covered(self, name: str) -> Array:
        lower, upper = self.intervals[name]
        return (lower <= self.truth.rating) & (self.truth.rating <= upper)

    def per_user(self, name: str) -> PerUserMetric:
        """RMSE."""
        return PerUserMetric.of(self.truth.user, np.square(self.errors(name)), root=True)

    def overall(self, name: str, rows: Array | slice = slice(None)) -> dict[str, float]:
        predictions, ratings = self.predictions[name][rows], self.truth.rating[rows]
        found = {"rmse": rmse(predictions, ratings), "mae": mae(predictions, ratings)}
        if name in self.intervals:
            lower, upper = self.intervals[name]
            found["interval_coverage"] = float(self.covered(name)[rows].mean())
            found["interval_width"] = float((upper - lower)[rows].mean())
        return found

    def by_group(self, name: str) -> dict[str, float]:
        groups = known_and_new(self.user_sizes) | by_activity(self.user_sizes)
        return {
            f"{metric}_{group}_users": value
            for group, rows in groups.items()
            for metric, value in self.overall(name, rows).items()
        }


PER_USER = {
    "ndcg": metrics.ndcg,
    "recall": metrics.recall,
    "precision": metrics.precision,
    "map": metrics.average_precision,
    "hit_rate": metrics.hit_rate,
}
MAX_USERS = 10_000
MIN_USERS = 2_000
MAX_SCORES = 200_000_000  # users times items


def sample_relevant(test: Holdout) -> tuple[Array, sparse.csr_array]:
    """`test.wanted`, cut to as many users as are worth ranking the whole catalogue for. No model affects the draw."""
    users, relevant = test.relevant
    size = int(np.clip(MAX_SCORES // relevant.shape[1], MIN_USERS, MAX_USERS))
    rows = np.sort(np.random.default_rng(0).permutation(len(users))[:size])
    return users[rows], relevant[rows]


@dataclass(frozen=True)
class ListTest:
    """`wanted` and each of the lists have a row for each of `users`."""

    users: Array
    relevant: sparse.csr_array
    lists: dict[str, Lists]
    k: int
    user_sizes: Array  # the number of events that training had for each of `users`
    item_sizes: Array  # and for each item code
    n_trained_users: int

    @classmethod
    def of(
        cls, training: Training, users: Array, relevant: sparse.csr_array, lists: dict[str, Lists], k: int
    ) -> ListTest:
        sizes = training.history.sizes
        return cls(users, relevant, lists, k, sizes[users], training.item_sizes, int(np.count_nonzero(sizes)))

    @property
    def known_users(self) -> Array:
        return self.users[self.user_sizes > 0]

    def ndcg(self, name: str) -> Array:
        return metrics.ndcg(self.lists[name], self.relevant, self.k)

    def per_user(self, name: str) -> PerUserMetric:
        """NDCG."""
        return PerUserMetric.of(self.users, self.ndcg(name))

    def overall(self, name: str) -> dict[str, float]:
        found = {metric: float(values.mean()) for metric, values in self._per_user(name).items()}
        if TRENDING in self.lists and (trending := self.ndcg(TRENDING).mean()):
            found["lift_over_trending"] = float(self.ndcg(name).mean() / trending - 1)
        return found

    def by_group(self, name: str) -> dict[str, float]:
        """Every metric for known and new users, and NDCG by activity."""
        found = {
            f"{metric}_{group}_users": float(values[rows].mean())
            for metric, values in self._per_user(name).items()
            for group, rows in known_and_new(self.user_sizes).items()
        }
        ndcg, groups = self.ndcg(name), by_activity(self.user_sizes)
        return found | {f"ndcg_at_{self.k}_{group}_users": float(ndcg[rows].mean()) for group, rows in groups.items()}

    def variety(self, name: str) -> dict[str, float]:
        listed = self.lists[name].item
        listed = listed[listed < len(self.item_sizes) - 1]  # the stranger's code stands for an empty place
        return {
            f"catalogue_coverage_at_{self.k}": metrics.catalogue_coverage(listed, self.item_sizes),
            f"novelty_at_{self.k}": metrics.novelty(listed, self.item_sizes, self.n_trained_users),
        }

    def _per_user(self, name: str) -> dict[str, Array]:
        lists = self.lists[name]
        return {f"{metric}_at_{self.k}": measure(lists, self.relevant, self.k) for metric, measure in PER_USER.items()}


@dataclass(frozen=True)
class Evaluation:
    """The answers to a test, kept so that the gate and the report can resample and regroup them."""

    rating: RatingTest | None  # None where the test has no rating
    ranking: ListTest | None  # None where no user in the test liked an item that a list could hold

    @cached_property
    def metrics(self) -> dict[str, dict[str, float]]:
        """By member, blend and baseline. One that serves both objectives has the metrics of both."""
        found: dict[str, dict[str, float]] = {BLEND: {}}
        if rating := self.rating:
            for name in rating.predictions:
                found[name] = rating.overall(name) | rating.by_group(name)
        if ranking := self.ranking:
            for name in ranking.lists:
                found.setdefault(name, {}).update(
                    ranking.overall(name) | ranking.variety(name) | ranking.by_group(name)
                )
        return found


def evaluate(test: Holdout, rating: RatingBlend | None, ranking: RankingBlend, k: int = 10) -> Evaluation:
    return Evaluation(_test_ratings(test, rating), _test_lists(test, ranking, k))


def _test_ratings(test: Holdout, blend: RatingBlend | None) -> RatingTest | None:
    if blend is None or not len(test.rated):
        return None
    query, pairs = test.rating_pairs()
    prediction, lower, upper = blend.predict(test.fitted, query, pairs)
    predictions = {BLEND: prediction} | blend.each(test.fitted, query, pairs)
    return RatingTest.of(test.fitted.training, test.rated, predictions, {BLEND: (lower, upper)})


def _test_lists(test: Holdout, blend: RankingBlend, k: int) -> ListTest | None:
    users, relevant = sample_relevant(test)
    if not len(users):
        return None
    query = test.fitted.training.query(users)
    lists = {BLEND: blend.top(test.fitted, query, k)} | blend.each(test.fitted, query, k)
    return ListTest.of(test.fitted.training, users, relevant, lists, k)
