"""What the blends give back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys.arrays import Array

BLEND = "blend"
BIASES = "biases"  # the reference for ratings: the mean plus regularised user and item biases
TRENDING = "trending"  # the reference for lists: what most users liked lately


class Estimates(NamedTuple):
    """Predicted ratings, each with a 90% interval."""

    prediction: Array
    lower: Array
    upper: Array


@dataclass(frozen=True)
class Lists:
    """A list for each row of a query, best first. Row r has the entries `indptr[r]:indptr[r + 1]`."""

    indptr: Array
    item: Array
    score: Array

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def row(self) -> Array:
        return np.repeat(np.arange(len(self)), np.diff(self.indptr))

    @property
    def rank(self) -> Array:
        """From 1."""
        return np.arange(1, len(self.item) + 1) - np.repeat(self.indptr[:-1], np.diff(self.indptr))


class Limits(NamedTuple):
    """What a list may not hold, beyond seen and rejected items."""

    allowed: Array | None = None  # a mask over item codes; by default, the items with events or features
    denied: sparse.csr_array | None = None  # query rows by item codes
