"""Confidence bounds on a metric, and paired comparisons of two models, by a bootstrap over users."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recsys.arrays import Array, Floats, Indices

RESAMPLES = 1000
MAX_GROUPS = 1000  # more users are pooled into this many groups, which keeps the variance and bounds the work
MIN_USERS = 10  # a bootstrap of fewer is overconfident


@dataclass(frozen=True)
class PerUserMetric:
    """A metric that is a mean over rows, or the root of one, kept as a sum and a count for each user."""

    users: Indices  # codes, ascending
    total: Array
    count: Array
    root: bool = False

    @classmethod
    def of(cls, user: Indices, values: Array, root: bool = False) -> Self:
        """The mean of the rows' `values`, given each row's `user`."""
        count = np.bincount(user)
        users = np.flatnonzero(count)
        return cls(users, np.bincount(user, values)[users], count[users], root)

    def __len__(self) -> int:
        return len(self.users)

    @property
    def value(self) -> float:
        return float(self._mean(self.total.sum(), self.count.sum()))

    def among(self, users: Indices) -> Self:
        kept = np.isin(self.users, users)
        return type(self)(self.users[kept], self.total[kept], self.count[kept], self.root)

    def resampled(self) -> Floats:
        """The metric on each resample. Metrics of the same users get the same resamples, so comparisons are paired."""
        group = np.arange(len(self)) % MAX_GROUPS
        total, count = np.bincount(group, self.total), np.bincount(group, self.count)
        drawn = np.random.default_rng(0).integers(len(total), size=(RESAMPLES, len(total)))
        return self._mean(total[drawn].sum(axis=1), count[drawn].sum(axis=1))

    def _mean(self, total: Array, count: Array) -> Floats:
        return np.sqrt(total / count) if self.root else total / count


def interval(resampled: Floats, confidence: float = 0.95) -> tuple[float, float]:
    """A lower and an upper bound, each of which holds with this confidence."""
    low, high = np.quantile(resampled, [1 - confidence, confidence])
    return float(low), float(high)


@dataclass(frozen=True)
class Comparison:
    """One model's metric against another's. A bootstrap bounds a root or a ratio, which a t-test of means cannot."""

    value: float
    other: float  # the other model's value
    users: int
    shortfall: float  # by how much `value` is worse; negative if it is better
    least: float  # confidence bounds on the shortfall
    most: float

    @classmethod
    def of(cls, metric: PerUserMetric, other: PerUserMetric, confidence: float, higher_is_better: bool) -> Self:
        """Compare the two on the users that they share. Each bound holds with this `confidence`."""
        shared = np.intersect1d(metric.users, other.users)
        metric, other = metric.among(shared), other.among(shared)
        differences = metric.resampled() - other.resampled()
        return cls.from_resamples(metric.value, other.value, differences, len(shared), confidence, higher_is_better)

    @classmethod
    def from_resamples(
        cls, value: float, other: float, differences: Floats, users: int, confidence: float, higher_is_better: bool
    ) -> Self:
        """Compare two values, given the first less the second on each resample."""
        sign = -1 if higher_is_better else 1
        return cls(value, other, users, sign * (value - other), *interval(sign * differences, confidence))

    def better(self) -> bool:
        """Whether the value is surely better than the other."""
        return self.users >= MIN_USERS and self.most < 0

    def worse_by(self, margin: float) -> bool:
        """Whether the value is surely worse by more than the margin, which is in the metric's own units."""
        return self.users >= MIN_USERS and self.least > margin

    def within(self, margin: float) -> bool:
        """Whether any shortfall is surely within the margin. On thin evidence, neither this nor `worse_by` holds."""
        return self.users >= MIN_USERS and self.most <= margin
