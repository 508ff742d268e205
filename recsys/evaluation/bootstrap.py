"""How far a metric would move with another draw of users. Users are resampled, as one user's rows go together."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from recsys.arrays import Array

RESAMPLES = 1000
MAX_GROUPS = 1000  # more users are pooled into this many groups, which keeps the variance and bounds the work


@dataclass(frozen=True)
class Tally:
    """A metric that is a mean over rows, or the root of one, as a sum and a count for each user."""

    users: Array  # codes, ascending
    total: Array
    count: Array
    root: bool = False

    @classmethod
    def of(cls, user: Array, values: Array, root: bool = False) -> Self:
        count = np.bincount(user)
        users = np.flatnonzero(count)
        return cls(users, np.bincount(user, values)[users], count[users], root)

    def __len__(self) -> int:
        return len(self.users)

    @property
    def value(self) -> float:
        return float(self._mean(self.total.sum(), self.count.sum()))

    def among(self, users: Array) -> Self:
        kept = np.isin(self.users, users)
        return type(self)(self.users[kept], self.total[kept], self.count[kept], self.root)

    def resampled(self) -> Array:
        """The metric on each resample. Tallies of the same users get the same resamples, so comparisons are paired."""
        group = np.arange(len(self)) % MAX_GROUPS
        total, count = np.bincount(group, self.total), np.bincount(group, self.count)
        drawn = np.random.default_rng(0).integers(len(total), size=(RESAMPLES, len(total)))
        return self._mean(total[drawn].sum(axis=1), count[drawn].sum(axis=1))

    def _mean(self, total: Array, count: Array) -> Array:
        return np.sqrt(total / count) if self.root else total / count


def interval(resampled: Array, confidence: float = 0.95) -> tuple[float, float]:
    """A lower and an upper bound, each of which holds with this confidence."""
    low, high = np.quantile(resampled, [1 - confidence, confidence])
    return float(low), float(high)
