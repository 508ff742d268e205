"""The linear blend: ridge regression toward a prior, cross-fitted from each fold's sums of products."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from recsys.arrays import Array

PENALTY, CONSTANT_PENALTY = 30, 2000  # in independent rows, for signals in standard units


@dataclass(frozen=True)
class Sums:
    """Folds by columns by columns. The columns are the signals, a constant and the truth."""

    products: Array

    @classmethod
    def of(cls, signals: Array, truth: Array, fold: Array) -> Self:
        table = np.column_stack([signals, np.ones(len(truth)), truth])
        return cls(np.array([table[fold == one].T @ table[fold == one] for one in range(fold.max() + 1)]))

    def weights(self, used: Sequence[int], prior: Array, redundancy: float) -> Array:
        """A row of weights for each fold, fitted on the others, and a last row fitted on all. Each ends in a constant.

        Only the `used` signals get any weight. `redundancy` rows tell as much as one independent row.
        """
        whole = self.products.sum(axis=0)
        systems, free = np.array([*(whole - self.products), whole]), [*used, len(prior)]
        penalty = redundancy * np.array([PENALTY] * len(used) + [CONSTANT_PENALTY])
        left = systems[:, free][:, :, free] + np.diag(penalty)
        right = systems[:, free, -1] + penalty * np.append(prior, 0)[free]
        weights = np.zeros((len(systems), len(prior) + 1))
        weights[:, free] = np.linalg.solve(left, right[..., None])[..., 0]
        return weights

    def error(self, weights: Array) -> float:
        """The sum of squared errors, with each fold answered by the weights that did not see it."""
        signed = np.column_stack([weights[:-1], -np.ones(len(self.products))])
        return max(float(np.einsum("fa,fab,fb->", signed, self.products, signed)), 0)


def cross_fitted(signals: Array, weights: Array, fold: Array) -> Array:
    return np.take_along_axis(signals @ weights[:, :-1].T + weights[:, -1], fold[:, None], axis=1)[:, 0]
