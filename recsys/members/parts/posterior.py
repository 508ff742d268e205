"""Averaging a sampler's draws into something small enough to store."""

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.core.events import History

STRETCHES = 8


class Mean:
    """The running mean of named arrays."""

    def __init__(self) -> None:
        self.count = 0
        self.values: Arrays = {}

    def add(self, values: Arrays) -> None:
        self.count += 1
        for name, value in values.items():
            mean = self.values.setdefault(name, np.zeros(np.shape(value), np.float32))
            mean += (value - mean) / self.count


class Posterior:
    """The mean of each array after the burn-in, and what the product of the mean factors misses of their mean product.

    That covariance is `left @ right.T`, of at most `rank` columns. Factors turn slowly as the chain runs, so it is
    taken between the means of a few stretches of sweeps.
    """

    def __init__(self, sweeps: int, factors: int, rank: int, rated: History) -> None:
        self.factors, self.rank, self.sizes = factors, rank, (rated.sizes, np.bincount(rated.item))
        self.burn_in, self.seen = sweeps // 5, 0
        self.ends = set(np.ceil(np.linspace(self.burn_in, sweeps, STRETCHES + 1)).tolist())
        self.mean, self.stretch = Mean(), Mean()
        self.left, self.right = (np.zeros((len(sizes), 0), np.float32) for sizes in self.sizes)

    def add(self, sweep: Arrays) -> None:
        self.seen += 1
        if self.seen <= self.burn_in:
            return
        self.stretch.add(sweep)
        if self.seen in self.ends:
            if self.mean.count and self.rank:
                self._update_covariance()
            self.mean.add(self.stretch.values)
            self.stretch = Mean()

    def _update_covariance(self) -> None:
        """Welford's update, and then the truncation that errs least on the most rated users and items."""
        n, names = self.mean.count, ("users.vectors", "items.vectors")
        users, items = ((self.stretch.values[name] - self.mean.values[name])[:, : self.factors] for name in names)
        left, right = np.hstack([self.left, users / (n + 1)]) * (n / (n + 1)), np.hstack([self.right, items])
        a, b = _gram_root(left, self.sizes[0]), _gram_root(right, self.sizes[1])
        u, values, vt = np.linalg.svd(a.T @ b)
        self.left = left @ (np.linalg.solve(a.T, u) * values)[:, : self.rank].astype(np.float32)
        self.right = right @ np.linalg.solve(b.T, vt.T)[:, : self.rank].astype(np.float32)


def _gram_root(matrix: Array, sizes: Array) -> Array:
    gram = ((matrix.T * sizes.astype(np.float32)) @ matrix).astype(float)
    return np.linalg.cholesky(gram + np.diag(1e-4 * np.diag(gram) + 1e-12))
