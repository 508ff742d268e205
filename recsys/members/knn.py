"""Surprise's k nearest neighbours: it compares every pair of users, or of items, and positive similarities vote.

Koren, "Factor in the neighbors: scalable and accurate collaborative filtering", 2010, section 2.2. The four centrings
are Surprise's KNNBasic, KNNWithMeans, KNNWithZScore and KNNBaseline; the estimate is in `neighborhood`.
"""

from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field
from scipy import sparse

from recsys.arrays import Array, Arrays, offsets
from recsys.core.events import History
from recsys.errors import RecsysError
from recsys.kernels.similarity import BLOCK, COSINE, MSD, PEARSON, Measure, ranked, strongest
from recsys.members.baseline import BIASES
from recsys.members.contract import Cost, Fitting, Span
from recsys.members.inputs import Scale, Shape, Training
from recsys.members.parts.neighborhood import Neighborhood
from recsys.system.machine import memory

SQUARES = {"cosine": 5, "msd": 3, "pearson": 7, "pearson_baseline": 5}  # matrices of 8-byte numbers that Surprise holds
FEWEST = 1000  # a smaller limit leaves too much to the biases to be worth fitting
NEARLY_ZERO = np.float32(1e-30)


class Knn(Neighborhood):
    similarity: Literal["cosine", "msd", "pearson", "pearson_baseline"] = "pearson_baseline"
    """Surprise's measures, over the ratings in common; `msd` is 1 / (1 + their mean squared difference)."""
    min_overlap: int = Field(1, ge=1)
    """With fewer ratings in common, the similarity is 0."""
    shrinkage: float = Field(100, ge=0)
    """For `pearson_baseline`: n ratings in common scale it by (n − 1) / (n − 1 + shrinkage)."""
    limit: int | None = Field(None, ge=1)
    """Compare only this many users or items, those with the most ratings. Memory grows with its square."""

    space: ClassVar = {"k": Span(10, 100), "shrinkage": Span(20.0, 1000.0), "damping": Span(0.01, 1.0)}
    threaded = False

    def cost(self, shape: Shape) -> Cost:
        squares = self._size(shape) ** 2
        overlap = shape.user_overlap if self.based == "user" else shape.item_overlap
        overlap = min(overlap, squares * (shape.items if self.based == "user" else shape.users))
        biases = BIASES.cost(shape)
        seconds = biases.seconds + 2e-8 * overlap + 1e-7 * squares
        return Cost(seconds, biases.memory + 8 * SQUARES[self.similarity] * squares)

    def _size(self, shape: Shape) -> int:
        size = shape.users if self.based == "user" else shape.items
        return min(size, self.limit or size)

    def cheaper(self, shape: Shape) -> Self | None:
        """Items instead of users, if there are fewer; then only those with the most ratings."""
        size = self._size(shape)
        if self.based == "user" and shape.items < size:
            return self.model_copy(update={"based": "item"})
        return self.model_copy(update={"limit": max(size * 2 // 3, FEWEST)}) if size > FEWEST else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        if (needed := self.cost(data.shape).memory) > memory():
            raise RecsysError(
                f"knn needs {needed / 1e9:,.0f} GB to compare {self._size(data.shape):,} {self.based}s with each other."
                " Set its limit, or use neighbors, whose memory is linear."
            )
        return super().fit(data, fitting)

    def _compared(self, ratings: Array, residuals: Array, scale: Scale) -> Array:
        """Surprise divides by the norms of the values in common, and raises an error if one is exactly 0."""
        values = residuals if self.similarity == "pearson_baseline" else ratings
        return values if self.similarity in ("msd", "pearson") else np.where(values == 0, NEARLY_ZERO, values)

    def _neighbors(self, rated: History, values: Array) -> sparse.csr_array:
        subjects = rated.matrix(values) if self.based == "user" else rated.matrix(values).T.tocsr()
        n, sizes = subjects.shape[0], np.diff(subjects.indptr)
        kept = np.sort(np.argsort(-sizes, kind="stable")[: self.limit]).astype(np.int32)
        similarities = self._compare(subjects[kept].T.tocsr())
        blocks = np.array_split(similarities, -(-similarities.size // BLOCK))
        blocks = [ranked(np.broadcast_to(kept, rows.shape), np.where(rows > 0, rows, 0), n) for rows in blocks]
        lists, sizes = sparse.vstack(blocks, format="csr"), np.zeros(n, np.int64)
        sizes[kept] = np.diff(lists.indptr)
        return sparse.csr_array((lists.data, lists.indices, offsets(sizes).astype(lists.indptr.dtype)), (n, n))

    def _compare(self, contexts: sparse.csr_array) -> Array:
        from surprise import similarities

        from recsys.members.parts.trainset import Rows

        n_contexts, n = contexts.shape
        arguments = (n, Rows(contexts), self.min_overlap)
        if self.similarity == "pearson_baseline":  # the values are residuals already
            return similarities.pearson_baseline(*arguments, 0, np.zeros(n), np.zeros(n_contexts), self.shrinkage)
        return getattr(similarities, self.similarity)(*arguments)

    def _match(self, fresh: sparse.csr_array, raters: sparse.csr_array) -> sparse.csr_array:
        if self.similarity == "pearson_baseline":
            measure = Measure(COSINE, max(2, self.min_overlap), self.shrinkage)
        else:
            measure = Measure({"cosine": COSINE, "msd": MSD, "pearson": PEARSON}[self.similarity], self.min_overlap)
        return strongest(fresh, raters, measure, self.limit or raters.shape[1])
