"""Ordering candidates: by a linear ranker, whose finalists trees may then judge again."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.blending.ranking.candidates import Candidates
from recsys.kernels.trees import predict_trees

FINALISTS = 30


class Finalists(NamedTuple):
    """Each row's best candidates by the linear ranker."""

    indptr: Array
    entries: Array
    features: Array  # finalists by features, for trees; the linear score is the last

    @classmethod
    def of(cls, candidates: Candidates, linear: Array, columns: Sequence[str]) -> "Finalists":
        indptr, entries = candidates.best(linear, FINALISTS)
        named = candidates.features | candidates.extras
        features = np.array([values[entries] for values in (*(named[name] for name in columns), linear)])
        return cls(indptr, entries, np.ascontiguousarray(features.T))

    def rescore(self, linear: Array, verdicts: Array) -> Array:
        """The mean of both. Verdicts count from each row's worst, so that finalists stay above the other candidates."""
        sizes, scores = np.diff(self.indptr), linear.copy()
        worst = np.minimum.reduceat(verdicts, self.indptr[:-1][sizes > 0])
        scores[self.entries] += verdicts - np.repeat(worst, sizes[sizes > 0])
        return scores / 2


def order(candidates: Candidates, weights: Mapping[str, float], columns: Sequence[str], trees: Arrays) -> Array:
    """A score for each candidate. The sum runs feature by feature, so that its rounding is the same in any batch."""
    total = np.zeros(len(candidates.item), np.float32)
    for name, weight in weights.items():
        total += weight * candidates.features[name]
    linear = candidates.centred(total)
    if not trees:
        return linear
    finalists = Finalists.of(candidates, linear, columns)
    return finalists.rescore(linear, predict_trees(trees, finalists.features))
