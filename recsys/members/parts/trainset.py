"""A Surprise trainset backed by our arrays. This module imports Surprise, so members import it only when they fit.

Surprise's own trainset holds two Python tuples for each rating. This one makes them as they are read.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy import sparse
from surprise import Trainset

from recsys.arrays import Floats
from recsys.core.events import History


class Rows(Mapping[int, list[tuple[int, float]]]):
    """A sparse matrix as Surprise reads one: the (column, value) pairs of each row."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self.indptr, self.columns, self.entries = matrix.indptr.data, matrix.indices.data, matrix.data.data

    def __getitem__(self, row: int) -> list[tuple[int, float]]:
        span = slice(self.indptr[row], self.indptr[row + 1])
        return list(zip(self.columns[span], self.entries[span], strict=True))

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.indptr) - 1


class ArrayTrainset(Trainset):
    """A trainset whose inner ids are our codes, with one of `ratings` for each entry of `rated`.

    `seed` shuffles the ratings. `seen` replaces the users' lists, from which SVD++ takes its implicit feedback.
    """

    def __init__(self, rated: History, ratings: Floats, seed: int, seen: History | None = None) -> None:
        by_user = rated.matrix(ratings)
        users, items = Rows(by_user if seen is None else seen.matrix()), Rows(by_user.T.tocsr())
        super().__init__(users, items, rated.n_users, rated.n_items, len(rated), (ratings.min(), ratings.max()), {}, {})
        self.mean = float(ratings.mean(dtype=np.float64))
        order = np.random.default_rng(seed).permutation(len(rated))
        self.shuffled = [column[order].data for column in (rated.user, rated.item, ratings)]

    def all_ratings(self) -> Iterator[tuple[int, int, float]]:
        """The ratings in random order: gradient descent that takes one user after another leans toward the last."""
        users, items, ratings = self.shuffled
        return zip(users, items, ratings, strict=True)

    @property
    def global_mean(self) -> float:
        return self.mean
