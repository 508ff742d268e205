"""Sparse neighbourhoods: each user or item keeps only its strongest correlations, so memory is linear.

Ratings are GroupLens's weighted deviations (Resnick et al. 1994), as in neighborhood.py. Constrained Pearson
and thresholds are Ringo's (Shardanand and Maes 1995). Lists add up the cosines between liked events, rated or not:
score(u, i) = Σ cos(j, i) over the user's items j, or Σ cos(u, v) over the item's users v.
"""

from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field
from scipy import sparse

from recsys.arrays import Arrays, Floats, Indices, pack, unpack
from recsys.core.events import History
from recsys.kernels.grouping import shrunk_means
from recsys.kernels.similarity import COSINE, PEARSON, Measure, strongest
from recsys.members.baseline import BIAS_MODEL
from recsys.members.contract import CompactRanker, Cost, Fitting, Span
from recsys.members.inputs import Pairs, Query, Scale, Shape, Training, liked_entries
from recsys.members.neighborhood import Neighborhood, take_columns
from recsys.members.signals import Signal, Sparse


class Neighbors(Neighborhood, CompactRanker):
    similarity: Literal["cosine", "pearson", "constrained", "pearson_baseline"] = "pearson_baseline"
    """The correlation of the ratings in common: about 0, their means, the scale's midpoint, or μ + b_u + b_i."""
    min_overlap: int = Field(2, ge=1)
    """With fewer ratings in common, the similarity is 0."""
    shrinkage: float = Field(100, ge=0)
    """With n ratings in common, the similarity is scaled by (n − 1) / (n − 1 + shrinkage)."""
    negative: bool = False
    """Whether strong negative correlations are kept too, and count with their sign."""
    keep: int | None = Field(300, ge=1)
    """The most neighbours that each user or item keeps, itself included; with none, the threshold alone chooses."""
    threshold: float = Field(0, ge=0, lt=1)
    """Only similarities stronger than this are kept."""

    space: ClassVar = {"k": Span(10, 100), "shrinkage": Span(20.0, 1000.0), "damping": Span(0.01, 1.0)}

    def cost(self, shape: Shape) -> Cost:
        size = shape.users if self.based == "user" else shape.items
        overlap = shape.user_overlap if self.based == "user" else shape.item_overlap
        touched = min(overlap, size**2)
        kept = min(touched, size * (self.keep or size))
        seconds = 2e-9 * overlap + 2e-8 * touched + 3e-7 * kept
        memory = 2e7 + 40 * shape.events + 16 * kept
        if shape.ratings:
            seconds = 2.5 * seconds + BIAS_MODEL.cost(shape).seconds
            memory += 8 * kept
        return Cost(0.1 + seconds, memory)

    def cheaper(self, shape: Shape) -> Self | None:
        if self.based == "user" and shape.item_overlap < shape.user_overlap:
            return self.model_copy(update={"based": "item"})
        keep = self.keep or 600
        return self.model_copy(update={"keep": keep // 2}) if keep > 50 else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        likes = liked_entries(data.history, data.scale).matrix()
        rows = _unit_rows(likes if self.based == "user" else likes.T.tocsr())
        columns = rows.T.tocsr()
        state = pack("cosines", self._cosines(rows, columns))
        if self.based == "user":
            state |= pack("likes", likes) | pack("likers", columns)
        return state | (super().fit(data, fitting) if data.scale else {})

    def take_users(self, state: Arrays, users: Indices) -> Arrays:
        state = super().take_users(state, users)
        if self.based == "user":
            state |= pack("cosines", take_columns(unpack("cosines", state)[users], users))
            state |= pack("likes", unpack("likes", state)[users])
            state |= pack("likers", take_columns(unpack("likers", state), users))
        return state

    def _cosines(self, rows: sparse.csr_array, columns: sparse.csr_array) -> sparse.csr_array:
        return strongest(rows, columns, Measure(threshold=self.threshold), self.keep or columns.shape[1])

    def _compared(self, ratings: Floats, residuals: Floats, scale: Scale) -> Floats:
        if self.similarity == "constrained":
            return ratings - (scale.low + scale.high) / 2
        return residuals if self.similarity == "pearson_baseline" else ratings

    def _neighbors(self, rated: History, values: Floats) -> sparse.csr_array:
        by_user = rated.matrix(values)
        by_item = by_user.T.tocsr()
        return self._search(by_user, by_item) if self.based == "user" else self._search(by_item, by_user)

    def _search(self, rows: sparse.csr_array, columns: sparse.csr_array) -> sparse.csr_array:
        formula = PEARSON if self.similarity == "pearson" else COSINE
        measure = Measure(formula, self.min_overlap, self.shrinkage, self.threshold, self.negative)
        return strongest(rows, columns, measure, self.keep or columns.shape[1])

    def _fallback(self, centre: Floats, query: Query, pairs: Pairs) -> Floats:
        """The user's own mean, unless biases, which know the item too, are at hand."""
        if self.centring == "baseline":
            return centre
        rated = query.history.rated
        means = shrunk_means(rated.user, rated.rating, len(query))
        return np.where(rated.sizes[pairs.row] > 0, means[pairs.row], centre)

    def signals(self, state: Arrays, query: Query) -> dict[str, Signal]:
        likes, cosines = liked_entries(query.history, query.scale).matrix(), unpack("cosines", state)
        if self.based == "item":
            return {"score": Sparse(likes @ cosines)}
        new = query.unfitted
        found = self._cosines(_unit_rows(likes[new]), unpack("likers", state))
        both = sparse.vstack([cosines[query.trained[~new]], found], format="csr")
        position = np.argsort(np.argsort(new, kind="stable"))  # of each query row in `both`
        return {"score": Sparse(both[position] @ unpack("likes", state))}


def _unit_rows(ones: sparse.csr_array) -> sparse.csr_array:
    sizes = np.diff(ones.indptr)
    lengths = np.sqrt(sizes.repeat(sizes), dtype=np.float32)
    return sparse.csr_array((ones.data / lengths, ones.indices, ones.indptr), ones.shape)
