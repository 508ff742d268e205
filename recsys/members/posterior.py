"""Averaging a sampler's draws into something small enough to store."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.events import History

STRETCHES = 8


def average(
    chain: Iterator[Arrays], sweeps: int, factors: int, rank: int, rated: History
) -> tuple[Arrays, tuple[Array, Array]]:
    """The mean of each array after the burn-in, and `rank` columns for each side that hold the factors' covariance."""
    burn_in, whole = sweeps // 5, Mean()
    covariance = Covariance(rank, rated.sizes, np.bincount(rated.item))
    deque(islice(chain, burn_in), maxlen=0)
    for part in np.array_split(np.arange(burn_in, sweeps), min(STRETCHES, sweeps - burn_in)):
        stretch = Mean()
        for sweep in islice(chain, len(part)):
            stretch.add(sweep)
        whole.add(stretch.values)
        covariance.add(*(stretch.values[f"{side}.vectors"][:, :factors] for side in ("users", "items")))
    return whole.values, (covariance.left, covariance.right)


@dataclass
class Mean:
    """The running mean of named arrays."""

    count: int = 0
    values: Arrays = field(default_factory=dict)

    def add(self, values: Arrays) -> None:
        self.count += 1
        for name, value in values.items():
            mean = self.values.setdefault(name, np.zeros(np.shape(value), np.float32))
            mean += (value - mean) / self.count


class Covariance:
    """What the product of the mean factors misses of their mean product, as `left @ right.T` of bounded rank.

    Factors turn slowly as the chain runs, so it is enough to add the mean of each stretch of sweeps.
    """

    def __init__(self, rank: int, user_sizes: Array, item_sizes: Array) -> None:
        self.rank, self.sizes, self.mean = rank, (user_sizes, item_sizes), Mean()
        self.left, self.right = (np.zeros((len(sizes), 0), np.float32) for sizes in self.sizes)

    def add(self, users: Array, items: Array) -> None:
        """Welford's update, and then the truncation that errs least on the most rated users and items."""
        if (n := self.mean.count) and self.rank:
            left = np.hstack([self.left, (users - self.mean.values["users"]) / (n + 1)]) * (n / (n + 1))
            right = np.hstack([self.right, items - self.mean.values["items"]])
            a, b = _gram_root(left, self.sizes[0]), _gram_root(right, self.sizes[1])
            u, values, vt = np.linalg.svd(a.T @ b)
            self.left = left @ (np.linalg.solve(a.T, u) * values)[:, : self.rank].astype(np.float32)
            self.right = right @ np.linalg.solve(b.T, vt.T)[:, : self.rank].astype(np.float32)
        self.mean.add({"users": users, "items": items})


def _gram_root(matrix: Array, sizes: Array) -> Array:
    gram = ((matrix.T * sizes.astype(np.float32)) @ matrix).astype(float)
    return np.linalg.cholesky(gram + np.diag(1e-4 * np.diag(gram) + 1e-12))
