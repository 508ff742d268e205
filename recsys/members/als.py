"""Matrix factorisation for implicit feedback (Hu, Koren and Volinsky, 2008), fitted by the `implicit` library.

    minimise  Σ c_ui (p_ui − x_u·y_i)² + λ (Σ ‖x_u‖² + Σ ‖y_i‖²)  over all pairs

p_ui is 1 where the user liked the item, and otherwise 0. The confidence c_ui is 1 for a pair with no event, and grows
with an event's weight and recency. A new user's x_u is the exact minimum, given the items' vectors.
"""

from typing import ClassVar, Self

import numpy as np
from pydantic import Field
from scipy import sparse

from recsys.arrays import Arrays, Floats, nest, unnest
from recsys.core.events import History
from recsys.kernels.products import multiply
from recsys.members.contract import CompactRanker, Cost, Fitting, Rater, Span
from recsys.members.inputs import Pairs, Query, Scale, Shape, Training, liked
from recsys.members.parts.recency import decay, reference_time, span_of_newest
from recsys.members.signals import Factored, Indexed, Signal, build_index, longest_first
from recsys.system.machine import cores


class Als(CompactRanker, Rater):
    factors: int = Field(64, ge=1)
    """The length of each user's and item's vector."""

    iterations: int = Field(6, ge=1)
    """Sweeps over the items and the users."""

    regularization: float = Field(5.0, gt=0)
    """λ, in units of the square root of the mean number of events per item and per user."""

    confidence: float = Field(6.0, ge=0)
    """How much more an event of age 0 counts than a pair with no event."""

    half_life: float | None = Field(0.2, gt=0, le=1)
    """The half-life of confidence, as a share of the events: 0.2 is the time that the newest fifth of them spans."""

    liked_only: bool = True
    """Take an event with a low rating as a dislike."""

    approximate: bool | None = None
    """Whether lists come from an approximate index. By default they do where it saves half the work of exact search."""

    on_scale = False
    user_arrays = ("users",)
    space: ClassVar = {"factors": [32, 64, 128], "regularization": Span(0.5, 20.0), "confidence": Span(1.0, 30.0)}

    def cost(self, shape: Shape) -> Cost:
        rows = shape.users + shape.items
        sweep = shape.events * (70 + 1.6 * self.factors) * 1e-9 + rows * self.factors**2 * 1e-9
        return Cost(0.2 + self.iterations * sweep, shape.events * 45 + rows * self.factors * 8)

    def cheaper(self, shape: Shape) -> Self | None:
        if self.iterations > 4:
            return self.model_copy(update={"iterations": 4})
        return self.model_copy(update={"factors": self.factors // 2}) if self.factors >= 32 else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        from implicit.cpu.als import AlternatingLeastSquares
        from threadpoolctl import threadpool_limits

        now, half_life = np.array(reference_time(data)), span_of_newest(data, self.half_life or 1)
        known = np.count_nonzero(data.history.sizes) * np.count_nonzero(data.item_sizes)
        penalty = self.regularization * (len(data.history) / known**0.5) ** 0.5
        confidences = self._confidences(data.history, data.scale, now, half_life)
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(
                self.factors, penalty, iterations=self.iterations, num_threads=cores(), random_state=fitting.seed
            )
            # With the sides exchanged the users are solved last, so that folding one in gives the same vector.
            model.fit(sparse.csr_matrix(confidences.T), show_progress=False)
        users, items = model.item_factors, model.user_factors
        gram = items.T.astype(float) @ items + penalty * np.eye(self.factors)
        exact = Factored(users, items, longest_first(items))
        index = {} if self.approximate is False else build_index(exact, bool(self.approximate), fitting.seed)
        state = {"users": users, "items": items, "by_length": exact.by_length}
        return state | nest("index", index) | {"gram": gram, "now": now, "half_life": half_life}

    def _confidences(self, history: History, scale: Scale | None, now: Floats, half_life: Floats) -> sparse.csr_array:
        """Users by items: the confidences, as `implicit` takes them, with -1 for a dislike."""
        recency = decay(now - history.time, half_life if self.half_life else np.inf)
        strength = np.log2(1 + history.weight.clip(min=0)) * recency
        positive = liked(history.rating, scale if self.liked_only else None)
        return history.matrix(np.where(positive, 1 + self.confidence * strength, -1))

    def signals(self, state: Arrays, query: Query) -> dict[str, Signal]:
        factors = (self._vectors(state, query), state["items"], state["by_length"])
        index = unnest("index", state)
        return {"score": Indexed(*factors, index) if index else Factored(*factors)}

    def requirements(self, state: Arrays) -> list[str]:
        return ["faiss-cpu"] if unnest("index", state) else []

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Floats:
        indptr, order = pairs.by_row(query)
        scores = np.empty(len(pairs), np.float32)
        scores[order] = self.signals(state, query)["score"].at(indptr, pairs.item[order])
        return scores

    def _vectors(self, state: Arrays, query: Query) -> Floats:
        """Each row's vector: the fitted one, or the exact solution for its history, or zeros if it has none."""
        vectors = np.where(query.unfitted[:, None], 0, state["users"][query.trained])
        new = np.flatnonzero(query.unfitted & (query.history.sizes > 0))
        if len(new):
            rows = self._confidences(query.history.take(new), query.scale, state["now"], state["half_life"])
            for row, start, stop in zip(new, rows.indptr, rows.indptr[1:], strict=False):
                items, confidence = state["items"][rows.indices[start:stop]], rows.data[start:stop]
                normal = state["gram"] + multiply(items.T * (np.abs(confidence) - 1), items)
                vectors[row] = np.linalg.solve(normal, confidence.clip(min=0) @ items)
        return vectors
