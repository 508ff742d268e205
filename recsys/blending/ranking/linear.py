"""The linear ranker: a softmax over each user's candidates, with a ridge penalty, fitted by Newton's method."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys.arrays import Array, offsets

PENALTY = 30.0  # on weights of features with a spread of 1, against a loss that is summed over users
MAX_STEPS = 20
TOLERANCE = 1e-4  # of the loss for each user


class Optimum(NamedTuple):
    weights: Array
    curvature: Array  # the Hessian of the loss there

    def without(self, features: Array) -> Array:
        """The best weights with this mask of features held at 0, by the loss's quadratic form: no new fit is needed."""
        weights, kept = np.zeros_like(self.weights), ~features
        weights[kept] = np.linalg.solve(self.curvature[np.ix_(kept, kept)], self.curvature[kept] @ self.weights)
        return weights


@dataclass(frozen=True)
class Choices:
    """Groups of candidates, of which some were chosen. No group is empty."""

    features: Array  # candidates by features, float32
    chosen: Array  # float32: the weight of each candidate's being chosen, or 0
    sizes: Array

    def take(self, groups: Array) -> "Choices":
        """By a mask."""
        entries = np.repeat(groups, self.sizes)
        return Choices(self.features[entries], self.chosen[entries], self.sizes[groups])

    @cached_property
    def indptr(self) -> Array:
        return offsets(self.sizes)

    @cached_property
    def mass(self) -> Array:
        return np.add.reduceat(self.chosen, self.indptr[:-1])

    def loss(self, weights: Array) -> float:
        """−Σ chosen · log(chance)."""
        return -float(np.sum(self.chosen * self._log_chances(weights), dtype=float))

    def fit(self, start: Array | None = None) -> Optimum:
        weights = np.zeros(self.features.shape[1]) if start is None else start
        for _ in range(MAX_STEPS):
            gradient, curvature = self._derivatives(weights)
            step = np.linalg.solve(curvature, gradient)
            if gradient @ step < TOLERANCE * self.mass.sum():
                return Optimum(weights - step, curvature)
            before = self._penalised(weights)
            while self._penalised(weights - step) > before:
                step /= 2
            weights = weights - step
        return Optimum(weights, curvature)

    def _penalised(self, weights: Array) -> float:
        return self.loss(weights) + PENALTY * float(weights @ weights) / 2

    def _log_chances(self, weights: Array) -> Array:
        scores, starts = self.features @ weights.astype(np.float32), self.indptr[:-1]
        scores -= np.repeat(np.maximum.reduceat(scores, starts), self.sizes)
        return scores - np.repeat(np.log(np.add.reduceat(np.exp(scores), starts)), self.sizes)

    def _derivatives(self, weights: Array) -> tuple[Array, Array]:
        chances = np.exp(self._log_chances(weights).clip(min=-30))
        expected = chances * np.repeat(self.mass, self.sizes)
        means = (sparse.csr_array((chances, np.arange(len(chances)), self.indptr)) @ self.features).astype(float)
        scaled = self.features * np.sqrt(expected)[:, None]
        curvature = scaled.T @ scaled - means.T * self.mass @ means + PENALTY * np.eye(len(weights))
        return (expected - self.chosen) @ self.features + PENALTY * weights, curvature
