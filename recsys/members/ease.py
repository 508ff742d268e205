"""EASE (Steck, 2019): each item is regressed on all the others, in closed form.

    minimise  ‖X − X B‖² + λ ‖B‖²  with diag(B) = 0,  so that  B_ij = −P_ij / P_jj  where  P = (XᵀX + λ I)⁻¹
    score(u, ·) = x_u B

X is users by items, and its entries decay with age. B is dense, so only the head of a large catalogue is modelled.
"""

from typing import ClassVar, Self

import numpy as np
from pydantic import Field
from scipy import sparse

from recsys.arrays import Arrays, Floats, nest, unnest
from recsys.core.events import History
from recsys.errors import RecsysError
from recsys.kernels.products import combine, gram
from recsys.members.contract import CompactRanker, Cost, Fitting, Span
from recsys.members.inputs import Query, Shape, Training, liked_entries
from recsys.members.parts.recency import decay, newest_entry, reference_time, span_of_newest, steps_back
from recsys.members.popular import PopularItems
from recsys.members.signals import Columns, Signal

MIN_WEIGHT = 1e-3  # entries below it are not worth their time
LATEST_HALF_LIFE = 5  # in events, for the signal that follows a user's latest events


class Ease(CompactRanker):
    regularization: float = Field(10.0, gt=0)
    """λ, in units of the mean of the diagonal of XᵀX."""

    max_items: int = Field(3000, ge=1)
    """How many items are modelled: the most popular, with recent events counting more."""

    half_life: float | None = Field(0.2, gt=0, le=1)
    """A weight's half-life, as a share of the events: 0.2 is what the newest fifth spans. Scoring doubles it."""

    liked_only: bool = True
    """Leave out events with a low rating."""

    space: ClassVar = {"regularization": Span(1.0, 50.0), "half_life": Span(0.03, 1.0)}

    def cost(self, shape: Shape) -> Cost:
        n = min(shape.items, self.max_items)
        overlap = shape.item_overlap * (n / shape.items) ** 0.5
        return Cost(shape.events * 1e-7 + overlap * 3e-10 + n**3 * 2.5e-11, shape.events * 30 + n**2 * 9)

    def cheaper(self, shape: Shape) -> Self | None:
        n = min(shape.items, self.max_items) * 2 // 3
        return self.model_copy(update={"max_items": n}) if n >= 500 else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        from scipy.linalg import lapack

        now, half_life = reference_time(data), span_of_newest(data, self.half_life or 1)
        history = liked_entries(data.history, data.scale if self.liked_only else None)
        head = PopularItems.of(history, self._decay(now - history.time, half_life), self.max_items)
        history = head.restrict(history)
        products = gram(_matrix(history, self._decay(now - history.time, half_life)))
        products.flat[:: len(products) + 1] += self.regularization * (products.diagonal().mean() or 1)
        factor, failed = lapack.spotrf(products.T, overwrite_a=True)
        if failed:
            raise RecsysError("ease cannot solve for its weights with so little regularization. Raise it.")
        weights = lapack.spotri(factor, overwrite_c=True)[0].T
        diagonal = weights.diagonal().copy()
        weights += weights.T  # LAPACK fills one triangle
        weights /= -diagonal
        np.fill_diagonal(weights, 0)
        return nest("head", head._asdict()) | {"weights": np.ascontiguousarray(weights), "half_life": half_life}

    def signals(self, state: Arrays, query: Query) -> dict[str, Signal]:
        """Ages count back from the user's own latest event, so that a long absence does not erase a history."""
        head = PopularItems(**unnest("head", state))
        history = head.restrict(liked_entries(query.history, query.scale if self.liked_only else None))
        ages = history.time[newest_entry(history)] - history.time
        steps = steps_back(history)
        views = {
            "score": self._decay(ages, 2 * state["half_life"]),
            "latest": decay(steps, LATEST_HALF_LIFE) * (steps < 4 * LATEST_HALF_LIFE),
        }
        return {name: Columns(combine(_matrix(history, x), state["weights"]), *head) for name, x in views.items()}

    def _decay(self, ages: Floats, half_life: Floats) -> Floats:
        return decay(ages, half_life if self.half_life else np.inf)


def _matrix(history: History, values: Floats) -> sparse.csr_array:
    matrix = history.matrix(values * (values >= MIN_WEIGHT))
    matrix.eliminate_zeros()
    return matrix
