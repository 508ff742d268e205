"""The network of the `neural` member: its layers, the gradient of its loss, and its optimiser."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys.arrays import Array, Arrays
from recsys.kernels.parallel import kernel
from recsys.kernels.pooling import SCALES, Windows

MASKED = -30  # a logit that counts for nothing
MAX_MASKED = 300  # of a user's events
LAYER_RATE = 0.3  # layers learn more slowly than items, each of which is in few examples


class Batch(NamedTuple):
    """Examples that share their rivals. The user of the n-th took `item[first[n]:cut[n]]`, and then `target[n]`."""

    windows: Windows
    item: Array
    first: Array
    cut: Array
    target: Array
    rivals: Array  # distinct items
    draws: Array  # how often each was drawn


def initial(n_items: int, factors: int, hidden: int, rng: np.random.Generator) -> Arrays:
    pooled = SCALES * factors
    spreads: dict[str, tuple[int | tuple[int, int], float]] = {
        "vectors": ((n_items, factors), 0.1),
        "bias": (n_items, 0),
        "direct": ((pooled, factors), pooled**-0.5),
        "inward": ((pooled, hidden), (pooled / 2) ** -0.5),
        "threshold": (hidden, 0),
        "outward": ((hidden, factors), hidden**-0.5),
    }
    return {name: rng.normal(0, spread, shape).astype(np.float32) for name, (shape, spread) in spreads.items()}


def forward(weights: Arrays, pooled: Array, times: Callable[[Array, Array], Array] = np.matmul) -> tuple[Array, Array]:
    """The hidden units, and the vector that items are scored against."""
    hidden = np.maximum(times(pooled, weights["inward"]) + weights["threshold"], 0)
    return hidden, times(pooled, weights["direct"]) + times(hidden, weights["outward"])


def gradients(weights: Arrays, batch: Batch, kept: Array) -> tuple[float, Arrays]:
    """The softmax loss of each target among the rivals, summed, and its gradient. `kept` is the dropout's mask."""
    vectors, bias, target, rivals = weights["vectors"], weights["bias"], batch.target, batch.rivals
    pooled = batch.windows.pool(vectors) * kept
    hidden, taste = forward(weights, pooled)
    right, wrong = vectors[target], vectors[rivals]

    lead = np.einsum("ij,ij->i", taste, right) + bias[target]
    odds = taste @ wrong.T
    odds += bias[rivals] + np.log(batch.draws, dtype=odds.dtype)
    place = np.full(len(vectors), -1, np.int32)
    place[rivals] = np.arange(len(rivals))
    _exclude(batch.item, batch.first, batch.cut, target, place, lead, odds)
    total = 1 + np.exp(odds, out=odds).sum(axis=1)
    odds /= total[:, None]
    miss = 1 / total - 1

    to_taste = odds @ wrong + miss[:, None] * right
    to_hidden = to_taste @ weights["outward"].T * (hidden > 0)
    found = {
        "vectors": sparse.csc_array((miss, target, np.arange(len(miss) + 1)), (len(vectors), len(miss))) @ taste,
        "bias": np.bincount(target, miss, len(bias)).astype(bias.dtype),
        "direct": pooled.T @ to_taste,
        "inward": pooled.T @ to_hidden,
        "threshold": to_hidden.sum(axis=0),
        "outward": hidden.T @ to_taste,
    }
    found["vectors"][rivals] += odds.T @ taste
    found["bias"][rivals] += odds.sum(axis=0)
    batch.windows.spread((to_taste @ weights["direct"].T + to_hidden @ weights["inward"].T) * kept, found["vectors"])
    return float(np.log(total).sum()), found


@dataclass
class Adam:
    """With decoupled weight decay (Loshchilov and Hutter, 2019)."""

    weights: Arrays
    decay: float
    steps: int = 0
    moments: Arrays = field(init=False)

    def __post_init__(self) -> None:
        self.moments = {name: np.zeros((2, array.size), np.float32) for name, array in self.weights.items()}

    def step(self, gradients: Arrays, rate: float) -> None:
        self.steps += 1
        for name, gradient in gradients.items():
            own = rate if name in ("vectors", "bias") else rate * LAYER_RATE
            numbers = np.array([own, self.decay, 1 / (1 - 0.99**self.steps)], np.float32)
            _descend(self.weights[name].ravel(), gradient.ravel(), *self.moments[name], *numbers)


@kernel
def _exclude(item: Array, first: Array, cut: Array, target: Array, place: Array, lead: Array, logits: Array) -> None:
    """Make the logits relative to the target's. What the user has taken is no rival, as no list would hold it."""
    for n in range(len(logits)):
        row, own = logits[n], lead[n]
        for rival in range(len(row)):
            row[rival] = max(min(row[rival] - own, np.float32(-MASKED)), np.float32(MASKED))
        for at in range(max(first[n], cut[n] - MAX_MASKED), cut[n] + 1):
            rival = place[item[at] if at < cut[n] else target[n]]
            if rival >= 0:
                row[rival] = MASKED


@kernel
def _descend(
    weight: Array, gradient: Array, mean: Array, square: Array, rate: float, decay: float, debias: float
) -> None:
    """`tiny` keeps the moments of idle items from becoming subnormal, which is slow."""
    tiny, one, brief, long = np.float32(1e-20), np.float32(1), np.float32(0.1), np.float32(0.01)
    for n in range(len(weight)):
        mean[n] = (one - brief) * mean[n] + (brief * gradient[n] + tiny)
        square[n] = (one - long) * square[n] + (long * gradient[n] * gradient[n] + tiny)
        weight[n] -= rate * (mean[n] / (np.sqrt(square[n] * debias) + np.float32(1e-6)) + decay * weight[n])
