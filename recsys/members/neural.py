"""A small neural network that reads a user's recent events and foresees what they take next.

    x           = the recent items' vectors v, summed at four time scales
    z           = x D + relu(x W + c) U
    score(u, i) = z · v_i + b_i + popular(i)

It is trained by a softmax that sets each event against others drawn from the same period. So z · v_i + b_i learns how
much likelier this user is to take the item than the crowd of that time was, and today's crowd is added in scoring.
Events of one moment are shuffled in every epoch, and share their weights in x.
"""

from collections.abc import Iterator
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from recsys.arrays import Array, Arrays, nest, unnest
from recsys.core.events import History
from recsys.kernels.pooling import SCALES, Windows
from recsys.kernels.products import multiply
from recsys.members.contract import CompactRanker, Cost, Fitting, Span
from recsys.members.inputs import Query, Shape, Training, liked
from recsys.members.parts.head import Head
from recsys.members.parts.network import Adam, Batch, forward, gradients, initial
from recsys.members.parts.recency import moments
from recsys.members.popular import Popular
from recsys.members.signals import Factored, Signal, longest_first

BATCH, RIVALS, PERIODS, WARM_UP = 512, 256, 16, 30


class Neural(CompactRanker):
    factors: int = Field(64, ge=1)
    """The length of each item's vector."""

    hidden: int = Field(128, ge=1)
    """The number of hidden units."""

    window: int = Field(32, ge=1)
    """How many of the user's latest events are read."""

    horizon: float = Field(0, ge=0)
    """The mean number of events between those that are read and the one to foresee. At 0, it is the very next."""

    epochs: int = Field(4, ge=1)
    """Passes over the events."""

    max_examples: int = Field(2_500_000, ge=1)
    """The most examples in all the epochs together."""

    max_items: int = Field(20_000, ge=1)
    """How many items are modelled: the most used."""

    learning_rate: float = Field(0.015, gt=0, le=0.1)
    """Adam's step at the start; it falls to 0."""

    weight_decay: float = Field(0.05, ge=0, le=5)
    """How strongly every weight is drawn to 0."""

    dropout: float = Field(0, ge=0, lt=1)
    """The share of x that is hidden in each example."""

    threaded = False
    logarithmic = True
    space: ClassVar = {"learning_rate": Span(0.005, 0.03), "weight_decay": Span(0.01, 1.0), "window": Span(16, 128)}

    def obstacle(self, shape: Shape) -> str | None:
        return None if shape.timed else "it needs timestamps"

    def cost(self, shape: Shape) -> Cost:
        examples, items = min(self.epochs * shape.events, self.max_examples), min(shape.items, self.max_items)
        products = SCALES * self.factors * (self.hidden + self.factors) + self.factors * (self.hidden + RIVALS)
        each = 1e-6 + products * 7e-11 + self.factors * (self.window * 5e-10 + items * 1.2e-11)
        memory = shape.events * 90 + (3 * shape.items + 5 * items) * self.factors * 4
        return Cost(examples * each + shape.events * 2e-7, memory)

    def cheaper(self, shape: Shape) -> Self | None:
        examples = min(self.epochs * shape.events, self.max_examples) // 2
        return self.model_copy(update={"max_examples": examples}) if examples >= 300_000 else None

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        from threadpoolctl import threadpool_limits

        head = Head.of(data.history, np.ones(len(data.history)), self.max_items)
        history = head.narrow(data.history)
        gaps = np.diff(history.time)[np.diff(history.user) == 0]
        pause = float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0
        with threadpool_limits(1, "blas"):
            weights = self._train(history, liked(history.rating, data.scale), pause, fitting)
        trending = Popular().fit(data, fitting)["score"]
        learned = np.column_stack([weights["vectors"], weights.pop("bias")])
        items = np.zeros((data.n_items, self.factors + 2), np.float32)
        items[head.items, :-1] = learned - np.average(learned, axis=0, weights=np.exp(trending[head.items]))
        items[:, -1] = trending - trending[head.items].mean()
        by_length = head.items[longest_first(items[head.items])]
        return (
            head.arrays()
            | nest("network", weights)
            | {"items": items, "by_length": by_length, "pause": np.array(pause)}
        )

    def _train(self, history: History, wanted: Array, pause: float, fitting: Fitting) -> Arrays:
        rng = np.random.default_rng(fitting.seed)
        optimiser = Adam(initial(history.n_items, self.factors, self.hidden, rng), self.weight_decay)
        if not (n := int(wanted.sum())):
            return optimiser.weights
        examples, size = min(self.epochs * n, self.max_examples), int(np.clip(n // 100, 32, BATCH))
        epochs = -(-examples // n)
        steps = -(-examples // (epochs * size))
        masks = (rng.random((2 * size, SCALES * self.factors)) >= self.dropout) / np.float32(1 - self.dropout)
        for _ in range(epochs):
            total = 0.0
            for batch in self._batches(history, wanted, pause, steps, size, rng):
                loss, found = gradients(optimiser.weights, batch, masks[rng.integers(size) :][:size])
                share = min((optimiser.steps + 1) / WARM_UP, 1 - optimiser.steps / (epochs * steps))
                optimiser.step(found, self.learning_rate * share)
                total += loss
            fitting.record("loss", total / (steps * size))
        return optimiser.weights

    def _batches(
        self, history: History, wanted: Array, pause: float, steps: int, size: int, rng: np.random.Generator
    ) -> Iterator[Batch]:
        """One epoch's examples, drawn at random."""
        start, stop = moments(history)
        shuffled = np.argsort(start + rng.random(len(history)) / 2)
        item, first = history.item[shuffled], history.indptr[history.user]
        targets = np.flatnonzero(wanted[shuffled] & ((start if self.horizon else np.arange(len(item))) > first))
        targets = targets[np.argsort(history.time[targets], kind="stable")][-self.max_examples :]
        periods = np.array_split(targets, np.clip(len(targets) // (4 * BATCH), 1, PERIODS))
        for _ in range(steps if len(targets) else 0):
            drawn = rng.choice(periods[rng.integers(len(periods))], size + RIVALS)
            at = cut = drawn[:size]
            if self.horizon:
                cut = stop[np.maximum(start[at] - rng.geometric(1 / (1 + self.horizon), size), first[at])]
            windows = Windows.of(item, history.time, np.maximum(cut - self.window, first[at]), cut, self.window, pause)
            yield Batch(windows, item, first[at], cut, item[at], *np.unique(item[drawn[size:]], return_counts=True))

    def signals(self, state: Arrays, query: Query) -> dict[str, Signal]:
        history, weights = Head.from_arrays(state).narrow(query.history), unnest("network", state)
        start, stop, known = history.indptr[:-1].copy(), history.indptr[1:], history.sizes > 0
        start[known] = moments(history)[0][np.maximum(stop - self.window, start)[known]]
        windows = Windows.of(history.item, history.time, start, stop, self.window, float(state["pause"]))
        taste = forward(weights, windows.pool(weights["vectors"]), multiply)[1]
        lift = np.column_stack([taste, np.ones(len(taste), np.float32)]) * known[:, None]
        return {
            name: Factored(np.insert(lift, self.factors + 1, crowd, axis=1), state["items"], state["by_length"])
            for name, crowd in (("score", 1), ("lift", 0))
        }
