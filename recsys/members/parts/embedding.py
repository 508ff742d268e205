"""Side features as short dense vectors."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from recsys.arrays import Array


class Embedding(NamedTuple):
    """A linear map under which the features of an event's user, or item, have mean 0 and a total variance of 1."""

    directions: Array  # feature columns by dimensions
    centre: Array

    @classmethod
    def of(cls, features: sparse.csr_array, events: Array, rank: int, seed: int) -> Self:
        """`events` counts those of each row. More than `rank` columns are reduced by a truncated SVD."""
        from sklearn.utils.extmath import randomized_svd

        columns = features.shape[1]
        directions = randomized_svd(features, rank, random_state=seed)[2].T if columns > rank else np.eye(columns)
        vectors, weight = features @ directions, events * _described(features)
        weight = weight / max(weight.sum(), 1)
        centre = weight @ vectors
        spread = np.sqrt(weight @ np.square(vectors - centre).sum(axis=1))
        varies = spread > 1e-5 * np.linalg.norm(centre)
        factor = 1 / spread if varies else 0
        return cls(np.ascontiguousarray(factor * directions, np.float32), (factor * centre).astype(np.float32))

    def __call__(self, features: sparse.csr_array) -> Array:
        """A row without features is taken to be average."""
        return (features @ self.directions - self.centre) * _described(features)[:, None]


def with_one(vectors: Array) -> Array:
    """With a first column of ones, for an intercept."""
    return np.pad(vectors, ((0, 0), (1, 0)), constant_values=1)


def _described(features: sparse.csr_array) -> Array:
    return np.diff(features.indptr) > 0
