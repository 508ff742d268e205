"""A small neural network that reads a user's recent events and predicts their next item.

    x           = the recent items' vectors v, summed at four time scales
    z           = x D + relu(x W + c) U
    score(u, i) = z · v_i + b_i + popular(i)

It is trained by a sampled softmax, whose negatives are events of the same period. So z · v_i + b_i learns how much
likelier this user is to take the item than the average user of that time was, and today's popularity is added in
scoring. The events of a basket, which have one timestamp, are shuffled in every epoch and share their weights in x.
"""

import math
from collections.abc import Callable, Iterator
from typing import ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field
from scipy import sparse

from recsys.arrays import Array, Arrays, Floats, Indices, Mask, nest, offsets, unnest
from recsys.core.events import History
from recsys.kernels.parallel import kernel
from recsys.kernels.products import multiply
from recsys.members.contract import CompactRanker, Cost, Fitting, Span
from recsys.members.inputs import Query, Shape, Training, liked
from recsys.members.parts.recency import baskets
from recsys.members.popular import Popular, PopularItems
from recsys.members.signals import Factored, Signal, longest_first

HALF_LIVES = np.array([1 / 64, 1 / 16, 1 / 5, 1])  # of the four time scales, as shares of a window's length
N_SCALES = len(HALF_LIVES)
BATCH, NEGATIVES = 512, 256  # the most examples in a batch, and the negatives that they share
PERIODS = 16  # the most periods that time is cut into; a batch is drawn from one
WARM_UP = 30  # steps, over which the learning rate rises
LAYER_RATE = 0.3  # layers learn more slowly than items, each of which is in few examples
MASKED = -30  # a logit that counts for nothing
MAX_MASKED = 300  # of a user's latest events, which are not used as their negatives


class Neural(CompactRanker):
    factors: int = Field(64, ge=1)
    """The length of each item's vector."""

    hidden: int = Field(128, ge=1)
    """The number of hidden units."""

    window: int = Field(32, ge=1)
    """How many of the user's latest events are read."""

    horizon: float = Field(0, ge=0)
    """The mean number of events between those that are read and the one to predict. At 0, it is the very next."""

    epochs: int = Field(4, ge=1)
    """Passes over the events."""

    max_examples: int = Field(2_500_000, ge=1)
    """The most examples in all the epochs together."""

    max_items: int = Field(20_000, ge=1)
    """How many items are modelled: the most popular."""

    learning_rate: float = Field(0.015, gt=0, le=0.1)
    """Adam's step at the start; it falls to 0."""

    weight_decay: float = Field(0.05, ge=0, le=5)
    """How strongly every weight is shrunk toward 0."""

    dropout: float = Field(0, ge=0, lt=1)
    """The share of x that is dropped in each example."""

    threaded = False
    logarithmic = True
    space: ClassVar = {"learning_rate": Span(0.005, 0.03), "weight_decay": Span(0.01, 1.0), "window": Span(16, 128)}

    def obstacle(self, shape: Shape) -> str | None:
        return None if shape.timed else "it needs timestamps"

    def cost(self, shape: Shape) -> Cost:
        examples, items = min(self.epochs * shape.events, self.max_examples), min(shape.items, self.max_items)
        products = N_SCALES * self.factors * (self.hidden + self.factors) + self.factors * (self.hidden + NEGATIVES)
        each = 1e-6 + products * 7e-11 + self.factors * (self.window * 5e-10 + items * 1.2e-11)
        memory = shape.events * 90 + (3 * shape.items + 5 * items) * self.factors * 4
        return Cost(examples * each + shape.events * 2e-7, memory)

    def cheaper(self, shape: Shape) -> Self | None:
        examples = min(self.epochs * shape.events, self.max_examples) // 2
        return self.model_copy(update={"max_examples": examples}) if examples >= 300_000 else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        from threadpoolctl import threadpool_limits

        head = PopularItems.of(data.history, np.ones(len(data.history)), self.max_items)
        history = head.restrict(data.history)
        gaps = np.diff(history.time)[np.diff(history.user) == 0]
        pause = float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0  # the usual time between events
        with threadpool_limits(1, "blas"):
            weights = self._train(history, liked(history.rating, data.scale), pause, fitting)
        trending = Popular().fit(data, fitting)["score"]
        learned = np.column_stack([weights["vectors"], weights.pop("bias")])
        items = np.zeros((data.n_items, self.factors + 2), np.float32)
        items[head.items, :-1] = learned - np.average(learned, axis=0, weights=np.exp(trending[head.items]))
        items[:, -1] = trending - trending[head.items].mean()
        by_length = head.items[longest_first(items[head.items])]
        state = nest("head", head._asdict()) | nest("network", weights)
        return state | {"items": items, "by_length": by_length, "pause": np.array(pause)}

    def _train(self, history: History, relevant: Mask, pause: float, fitting: Fitting) -> Arrays:
        rng = np.random.default_rng(fitting.seed)
        optimiser = Adam(initial_weights(history.n_items, self.factors, self.hidden, rng), self.weight_decay)
        n = int(relevant.sum())
        if not n:
            return optimiser.weights
        examples = min(self.epochs * n, self.max_examples)
        size = int(np.clip(n // 100, 32, BATCH))
        epochs = math.ceil(examples / n)
        steps = math.ceil(examples / (epochs * size))
        masks = (rng.random((2 * size, N_SCALES * self.factors)) >= self.dropout) / np.float32(1 - self.dropout)
        for _ in range(epochs):
            total = 0.0
            for batch in self._batches(history, relevant, pause, steps, size, rng):
                loss, gradient = gradients(optimiser.weights, batch, masks[rng.integers(size) :][:size])
                share = min((optimiser.steps + 1) / WARM_UP, 1 - optimiser.steps / (epochs * steps))
                optimiser.step(gradient, self.learning_rate * share)
                total += loss
            fitting.record("loss", total / (steps * size))
        return optimiser.weights

    def _batches(
        self, history: History, relevant: Mask, pause: float, steps: int, size: int, rng: np.random.Generator
    ) -> Iterator["Batch"]:
        """One epoch's examples, drawn at random."""
        start, stop = baskets(history)
        shuffled = np.argsort(start + rng.random(len(history)) / 2)
        item, first = history.item[shuffled], history.indptr[history.user]
        has_past = (start if self.horizon else np.arange(len(item))) > first
        targets = np.flatnonzero(relevant[shuffled] & has_past)
        if not len(targets):
            return
        targets = targets[np.argsort(history.time[targets], kind="stable")][-self.max_examples :]
        periods = np.array_split(targets, np.clip(len(targets) // (4 * BATCH), 1, PERIODS))
        for _ in range(steps):
            drawn = rng.choice(periods[rng.integers(len(periods))], size + NEGATIVES)
            at = cut = drawn[:size]
            if self.horizon:
                cut = stop[np.maximum(start[at] - rng.geometric(1 / (1 + self.horizon), size), first[at])]
            windows = Windows.of(item, history.time, np.maximum(cut - self.window, first[at]), cut, self.window, pause)
            yield Batch(windows, item, first[at], cut, item[at], *np.unique(item[drawn[size:]], return_counts=True))

    def signals(self, state: Arrays, query: Query) -> dict[str, Signal]:
        """The score, and its "lift": the same without popularity."""
        history, weights = PopularItems(**unnest("head", state)).restrict(query.history), unnest("network", state)
        start, stop, known = history.indptr[:-1].copy(), history.indptr[1:], history.sizes > 0
        start[known] = baskets(history)[0][np.maximum(stop - self.window, start)[known]]
        windows = Windows.of(history.item, history.time, start, stop, self.window, float(state["pause"]))
        _, z = forward(weights, windows.pool(weights["vectors"]), multiply)
        lift = np.column_stack([z, np.ones(len(z), np.float32)]) * known[:, None]
        return {
            name: Factored(np.insert(lift, self.factors + 1, popularity, axis=1), state["items"], state["by_length"])
            for name, popularity in (("score", 1), ("lift", 0))
        }


class Windows(NamedTuple):
    """The network's inputs: runs of events, newest first. Run n has the entries `indptr[n]:indptr[n + 1]`."""

    indptr: Indices
    item: Indices
    weight: Floats  # entries by time scales

    @classmethod
    def of(cls, item: Indices, time: Floats, start: Indices, stop: Indices, length: int, pause: float) -> Self:
        """Weigh the events `start[n]:stop[n]`. A weight falls with the steps back, and slowly with time in `pause`s.

        The events of a basket share their weights. So do those of a basket that reaches back beyond `length` events,
        which gives the mean over all the ways to cut it.
        """
        indptr = offsets(stop - start)
        windows = cls(indptr, np.empty(indptr[-1], np.int32), np.empty((indptr[-1], N_SCALES), np.float32))
        covered = 1 - np.exp2(-np.arange(length + 1)[:, None] / (length * HALF_LIVES))
        _weigh(item, time, stop.astype(np.int64), covered, pause, *windows)
        return windows

    def pool(self, vectors: Floats) -> Floats:
        """x for each run: the weighted sums of its items' vectors, side by side."""
        sums = np.zeros((len(self.indptr) - 1, N_SCALES, vectors.shape[1]), np.float32)
        _pool(*self, vectors, sums)
        return sums.reshape(len(sums), N_SCALES * vectors.shape[1])

    def backward(self, gradient: Floats, into: Floats) -> None:
        """Backpropagate the gradient of x, adding it into that of the vectors."""
        _backward(*self, gradient.reshape(len(gradient), N_SCALES, -1), into)


class Batch(NamedTuple):
    """Examples that share their negatives. The user of the n-th took `item[first[n]:cut[n]]`, and then `target[n]`."""

    windows: Windows
    item: Indices
    first: Indices
    cut: Indices
    target: Indices
    negatives: Indices  # distinct items
    draws: Indices  # how often each was drawn


def initial_weights(n_items: int, factors: int, hidden: int, rng: np.random.Generator) -> Arrays:
    def normal(spread: float, *shape: int) -> Floats:
        return rng.normal(0, spread, shape).astype(np.float32)

    pooled = N_SCALES * factors
    return {
        "vectors": normal(0.1, n_items, factors),  # v
        "bias": normal(0, n_items),  # b
        "direct": normal(pooled**-0.5, pooled, factors),  # D
        "inward": normal((pooled / 2) ** -0.5, pooled, hidden),  # W
        "threshold": normal(0, hidden),  # c
        "outward": normal(hidden**-0.5, hidden, factors),  # U
    }


def forward(weights: Arrays, x: Floats, matmul: Callable[..., Floats] = np.matmul) -> tuple[Floats, Floats]:
    """The hidden units, and z: the vector that items are scored against."""
    hidden = np.maximum(matmul(x, weights["inward"]) + weights["threshold"], 0)
    return hidden, matmul(x, weights["direct"]) + matmul(hidden, weights["outward"])


def gradients(weights: Arrays, batch: Batch, dropout: Floats) -> tuple[float, Arrays]:
    """The softmax loss of each target among the negatives, summed, and its gradient. `dropout` multiplies x."""
    vectors, bias, target, negatives = weights["vectors"], weights["bias"], batch.target, batch.negatives
    x = batch.windows.pool(vectors) * dropout
    hidden, z = forward(weights, x)
    target_vectors, negative_vectors = vectors[target], vectors[negatives]

    target_logit = np.einsum("ij,ij->i", z, target_vectors) + bias[target]
    logits = z @ negative_vectors.T
    logits += bias[negatives] + np.log(batch.draws, dtype=logits.dtype)
    column = np.full(len(vectors), -1, np.int32)
    column[negatives] = np.arange(len(negatives))
    _mask_logits(batch.item, batch.first, batch.cut, target, column, target_logit, logits)
    odds = np.exp(logits, out=logits)
    total = 1 + odds.sum(axis=1)

    # `d_name` is the gradient of the loss in `name`; `d_target` and `d_negatives` are those in the logits.
    d_target, d_negatives = 1 / total - 1, np.divide(odds, total[:, None], out=odds)
    d_z = d_negatives @ negative_vectors + d_target[:, None] * target_vectors
    d_hidden = d_z @ weights["outward"].T * (hidden > 0)
    gradient = {
        "vectors": sparse.csc_array((d_target, target, np.arange(len(z) + 1)), (len(vectors), len(z))) @ z,
        "bias": np.bincount(target, d_target, len(bias)).astype(bias.dtype),
        "direct": x.T @ d_z,
        "inward": x.T @ d_hidden,
        "threshold": d_hidden.sum(axis=0),
        "outward": hidden.T @ d_z,
    }
    gradient["vectors"][negatives] += d_negatives.T @ z
    gradient["bias"][negatives] += d_negatives.sum(axis=0)
    batch.windows.backward((d_z @ weights["direct"].T + d_hidden @ weights["inward"].T) * dropout, gradient["vectors"])
    return float(np.log(total).sum()), gradient


class Adam:
    """The Adam optimiser, with decoupled weight decay (Loshchilov and Hutter, 2019). It updates `weights` in place."""

    def __init__(self, weights: Arrays, decay: float) -> None:
        self.weights, self.decay = weights, decay
        self.steps = 0
        self.moments = {name: np.zeros((2, array.size), np.float32) for name, array in weights.items()}

    def step(self, gradients: Arrays, rate: float) -> None:
        self.steps += 1
        for name, gradient in gradients.items():
            own_rate = rate if name in ("vectors", "bias") else rate * LAYER_RATE
            scalars = np.array([own_rate, self.decay, 1 / (1 - 0.99**self.steps)], np.float32)
            _adam_step(self.weights[name].ravel(), gradient.ravel(), *self.moments[name], *scalars)


@kernel
def _mask_logits(item: Array, first: Array, cut: Array, target: Array, column: Array, own: Array, out: Array) -> None:
    """Make the logits in `out` relative to the target's `own`, and mask the target and the user's earlier items."""
    for n in range(len(out)):
        row, target_logit = out[n], own[n]
        for negative in range(len(row)):
            row[negative] = max(min(row[negative] - target_logit, np.float32(-MASKED)), np.float32(MASKED))
        for at in range(max(first[n], cut[n] - MAX_MASKED), cut[n] + 1):
            negative = column[item[at] if at < cut[n] else target[n]]
            if negative >= 0:
                row[negative] = MASKED


@kernel
def _adam_step(
    weight: Array, gradient: Array, mean: Array, square: Array, rate: float, decay: float, debias: float
) -> None:
    tiny = np.float32(1e-20)  # keeps the moments of idle items from becoming subnormal, which is slow
    one, mean_rate, square_rate = np.float32(1), np.float32(0.1), np.float32(0.01)
    for n in range(len(weight)):
        mean[n] = (one - mean_rate) * mean[n] + (mean_rate * gradient[n] + tiny)
        square[n] = (one - square_rate) * square[n] + (square_rate * gradient[n] * gradient[n] + tiny)
        weight[n] -= rate * (mean[n] / (np.sqrt(square[n] * debias) + np.float32(1e-6)) + decay * weight[n])


@kernel
def _weigh(
    item: Array, time: Array, stop: Array, covered: Array, pause: float, indptr: Array, items: Array, weights: Array
) -> None:
    """Fill in each run's items and weights, at unit length for each time scale. The slowest scale ignores time."""
    squares = np.empty(N_SCALES)
    for run in range(len(stop)):
        first, size = indptr[run], indptr[run + 1] - indptr[run]
        newest, back = stop[run] - 1, 0
        squares[:] = 0
        while back < size:
            end = back + 1
            while end < size and time[newest - end] == time[newest - back]:
                end += 1
            inside = min(end, len(covered) - 1)
            time_decay = 1 / np.sqrt(np.sqrt(1 + (time[newest] - time[newest - back]) / pause))
            for scale in range(N_SCALES):
                total = (covered[inside, scale] - covered[back, scale]) * (time_decay if scale < N_SCALES - 1 else 1)
                squares[scale] += total * total / (inside - back)
                for step in range(back, end):
                    weights[first + step, scale] = total / (end - back)
            back = end
        for scale in range(N_SCALES):
            squares[scale] = 1 / np.sqrt(squares[scale])
        for step in range(size):
            items[first + step] = item[newest - step]
            for scale in range(N_SCALES):
                weights[first + step, scale] *= squares[scale]


@kernel
def _pool(indptr: Array, item: Array, weight: Array, vectors: Array, sums: Array) -> None:
    for run in range(len(sums)):
        a, b, c, d = sums[run, 0], sums[run, 1], sums[run, 2], sums[run, 3]
        for at in range(indptr[run], indptr[run + 1]):
            vector, wa, wb, wc, wd = vectors[item[at]], weight[at, 0], weight[at, 1], weight[at, 2], weight[at, 3]
            for n in range(len(vector)):
                value = vector[n]
                a[n] += wa * value
                b[n] += wb * value
                c[n] += wc * value
                d[n] += wd * value


@kernel
def _backward(indptr: Array, item: Array, weight: Array, gradient: Array, into: Array) -> None:
    for run in range(len(gradient)):
        a, b, c, d = gradient[run, 0], gradient[run, 1], gradient[run, 2], gradient[run, 3]
        for at in range(indptr[run], indptr[run + 1]):
            vector, wa, wb, wc, wd = into[item[at]], weight[at, 0], weight[at, 1], weight[at, 2], weight[at, 3]
            for n in range(len(vector)):
                vector[n] += wa * a[n] + wb * b[n] + wc * c[n] + wd * d[n]
