"""Surprise's k nearest neighbours: it compares every pair of users, or of items, and keeps the positive similarities.

Koren, "Factor in the neighbors: scalable and accurate collaborative filtering", 2010, section 2.2. The four centrings
are Surprise's KNNBasic, KNNWithMeans, KNNWithZScore and KNNBaseline; the estimate is in neighborhood.py.
"""

from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field
from scipy import sparse

from recsys.arrays import Arrays, Floats, offsets
from recsys.core.events import History
from recsys.errors import RecsysError
from recsys.kernels.similarity import BLOCK, COSINE, MSD, PEARSON, Measure, ranked, strongest
from recsys.members.baseline import BIAS_MODEL
from recsys.members.contract import Cost, Fitting, Span
from recsys.members.inputs import Scale, Shape, Training
from recsys.members.neighborhood import Neighborhood
from recsys.system.machine import memory

SQUARE_MATRICES = {"cosine": 5, "msd": 3, "pearson": 7, "pearson_baseline": 5}  # of float64, that Surprise holds
MIN_LIMIT = 1000  # a smaller limit leaves too much to the biases to be worth fitting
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
        biases = BIAS_MODEL.cost(shape)
        seconds = biases.seconds + 2e-8 * overlap + 1e-7 * squares
        return Cost(seconds, biases.memory + 8 * SQUARE_MATRICES[self.similarity] * squares)

    def _size(self, shape: Shape) -> int:
        size = shape.users if self.based == "user" else shape.items
        return min(size, self.limit or size)

    def cheaper(self, shape: Shape) -> Self | None:
        """Items instead of users, if there are fewer; then only those with the most ratings."""
        size = self._size(shape)
        if self.based == "user" and shape.items < size:
            return self.model_copy(update={"based": "item"})
        return self.model_copy(update={"limit": max(size * 2 // 3, MIN_LIMIT)}) if size > MIN_LIMIT else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        needed = self.cost(data.shape).memory
        if needed > memory():
            raise RecsysError(
                f"knn needs {needed / 1e9:,.0f} GB to compare {self._size(data.shape):,} {self.based}s with each other."
                " Set its limit, or use neighbors, whose memory is linear."
            )
        return super().fit(data, fitting)

    def _compared(self, ratings: Floats, residuals: Floats, scale: Scale) -> Floats:
        """Surprise divides by the norms of the values in common, and raises an error if one is exactly 0."""
        values = residuals if self.similarity == "pearson_baseline" else ratings
        return values if self.similarity in ("msd", "pearson") else np.where(values == 0, NEARLY_ZERO, values)

    def _neighbors(self, rated: History, values: Floats) -> sparse.csr_array:
        vectors = rated.matrix(values) if self.based == "user" else rated.matrix(values).T.tocsr()
        n = vectors.shape[0]
        kept = np.sort(np.argsort(-np.diff(vectors.indptr), kind="stable")[: self.limit]).astype(np.int32)
        similarities = self._all_similarities(vectors[kept].T.tocsr())
        blocks = np.array_split(similarities, (similarities.size + BLOCK - 1) // BLOCK)
        blocks = [ranked(np.broadcast_to(kept, rows.shape), np.where(rows > 0, rows, 0), n) for rows in blocks]
        lists = sparse.vstack(blocks, format="csr")
        sizes = np.zeros(n, np.int64)
        sizes[kept] = np.diff(lists.indptr)
        return sparse.csr_array((lists.data, lists.indices, offsets(sizes).astype(lists.indptr.dtype)), (n, n))

    def _all_similarities(self, matrix: sparse.csr_array) -> Floats:
        from surprise import similarities

        from recsys.members.parts.trainset import Rows

        n_rows, n = matrix.shape  # the columns are compared
        arguments = (n, Rows(matrix), self.min_overlap)
        if self.similarity == "pearson_baseline":  # the values are residuals already
            return similarities.pearson_baseline(*arguments, 0, np.zeros(n), np.zeros(n_rows), self.shrinkage)
        return getattr(similarities, self.similarity)(*arguments)

    def _search(self, rows: sparse.csr_array, columns: sparse.csr_array) -> sparse.csr_array:
        if self.similarity == "pearson_baseline":
            measure = Measure(COSINE, max(2, self.min_overlap), self.shrinkage)
        else:
            measure = Measure({"cosine": COSINE, "msd": MSD, "pearson": PEARSON}[self.similarity], self.min_overlap)
        return strongest(rows, columns, measure, self.limit or columns.shape[1])
