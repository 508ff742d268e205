"""Bayesian matrix factorisation by Gibbs sampling (Salakhutdinov and Mnih 2008), with time (Koren 2009).

    r(u, i, t) = μ + b_u(t) + b_i(t) + p_u · q_i + dev_u(t) · p'_u · q'_i + mood_u(t) + noise

The noise's precision is a product of a global one, the user's and the item's. The prior mean of a user's vector is
linear in their traits: the items that they touched, their activity and their features. Likewise for items. No rate or
penalty needs tuning, since every variance is learned.

The stored model is the posterior mean of each vector, and a few more columns for the covariance of p and q. Moods are
not stored: given the rest, their posterior mean follows from the user's history.
"""

from itertools import islice
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from recsys.arrays import Array, Arrays, nest, unnest
from recsys.events import History
from recsys.kernels import moods
from recsys.kernels.lanes import padded
from recsys.kernels.regressions import Belief, evaluate, regress
from recsys.kernels.timeline import Timeline
from recsys.members import drift
from recsys.members.contract import Cost, Fitting, Rater, Span
from recsys.members.gibbs import Columns, Side, compact, sample
from recsys.members.inputs import Pairs, Query, Scale, Shape, Training
from recsys.members.posterior import average
from recsys.members.traits import Traits, maps

STEADY = {"user_drift": False, "taste_drift": 0, "item_drift": 0, "tenure": False}
TIMELESS = STEADY | {"moods": False}
TASTES, BIAS, SLOPE = 0.06, 0.09, 0.0005  # the variances expected of p · q, of a bias and of a drift, before any data
FOLD_IN_ROUNDS = 3


class Bpmf(Rater):
    rank: int = Field(30, ge=1)
    """Factors for each user and item. Too many cost time, but do not overfit."""
    sweeps: int = Field(80, ge=1)
    """Passes of the sampler. The first fifth are not averaged."""
    covariance: int = Field(16, ge=0)
    """Columns stored, beyond the mean factors, for their covariance."""
    implicit: int = Field(128, ge=0)
    """Components of who touched what, rated or not, that the prior means follow."""
    features: int = Field(64, ge=0)
    """Components of the side features that the prior means follow."""
    user_noise: float = Field(0.2, ge=0, le=1)
    """How much users are expected to differ in their noise: the variance of its precision, whose mean is 1."""
    item_noise: float = Field(0.08, ge=0, le=1)
    """The same for items."""
    moods: bool = True
    """Give users passing biases, which last from a second to a season."""
    user_drift: bool = True
    """Let a user's bias drift with the distance from their mean date."""
    taste_drift: int = Field(3, ge=0)
    """Further factors, which drift in the same way."""
    item_drift: int = Field(2, ge=0)
    """Let an item's bias vary by period, as a sum of this many waves."""
    tenure: bool = True
    """Let an item's bias vary with the time since the user's first rating."""

    space: ClassVar = {"rank": Span(6, 62), "user_noise": Span(0.05, 0.5), "item_noise": Span(0.02, 0.3)}

    def obstacle(self, shape: Shape) -> str | None:
        return None if shape.ratings else "it needs ratings"

    def cost(self, shape: Shape) -> Cost:
        model, rows = self._given(shape.timed), shape.users + shape.items
        width = padded(len(model._columns()[0].free) + 1)
        clocks, traits = model._clocks, self.implicit + min(self.features, shape.user_features + shape.item_features)
        per_rating = 12 + 0.05 * width**2 + 2 * clocks + 60 * model.moods
        per_row = 400 + 2 * width**2 + 0.1 * width * traits
        start = shape.events * (150 + 4 * self.implicit) + rows * traits**2 * 0.3
        seconds = (start + self.sweeps * (2e6 + shape.ratings * per_rating + rows * per_row)) * 1e-9
        per_event = 50 + 12 * clocks + 70 * model.moods
        return Cost(seconds, 3e7 + shape.events * per_event + rows * (50 * width + 12 * traits))

    def cheaper(self, shape: Shape) -> Self | None:
        """What gains least for its cost goes first. Each rank fills whole vectors, with the biases and the rating."""
        steps: list[dict[str, int]] = [
            {"sweeps": 50, "implicit": 64},
            STEADY | {"rank": 29},
            {"sweeps": 30, "rank": 21, "implicit": 32, "covariance": 8},
            {"moods": False},
            {"sweeps": 20, "rank": 13, "implicit": 16, "covariance": 0},
            {"sweeps": 12, "rank": 5, "implicit": 0},
        ]
        forms = (self.model_copy(update={key: min(getattr(self, key), step[key]) for key in step}) for step in steps)
        return next((form for form in forms if form.cost(shape).seconds < self.cost(shape).seconds), None)

    def fit(self, data: Training, fitting: Fitting) -> Arrays:
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1, "blas"):  # its threads would compete with the kernels', and change the rounding
            return self._given(data.timed)._fit(data, fitting)

    def _fit(self, data: Training, fitting: Fitting) -> Arrays:
        rng, scale = np.random.default_rng(fitting.seed), data.rating_scale
        *active, rated = compact(data.history.rated, _standard(data.history.rated, scale))
        state, sides, idle = drift.calendar(rated), {}, {}
        for name, rows, columns, unevenness in zip(
            ("users", "items"), active, self._columns(), (self.user_noise, self.item_noise), strict=True
        ):
            traits = Traits.of(data, name)
            gauges, blocks = traits.take(rows).learn(self.implicit, self.features, rng)
            state |= nest(name, gauges)
            sides[name] = Side(columns, len(rows), blocks, unevenness)
            idle[name] = traits.without(rows)
        context = self._context(state, rated, rated.user, rated.time)
        chain = sample(rated, context, sides["users"], sides["items"], self.moods, rng)

        def watched(sweep: Arrays) -> Arrays:
            fitting.record("noise", scale.spread / np.sqrt(sweep["precision"]))
            return sweep

        mean, extras = average(map(watched, islice(chain, self.sweeps)), self.sweeps, self.rank, self.covariance, rated)
        state |= mean
        for (name, side), rows, extra in zip(sides.items(), active, extras, strict=True):
            state |= nest(name, _stored(side, unnest(name, state), extra, rows, idle[name]))
        return {key: array for key, array in state.items() if not key.startswith(FIT_ONLY)}

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Array:
        assert query.scale is not None
        model, users = self._given(query.now != 0), state["users.vectors"][query.trained]
        if len(fresh := np.flatnonzero(query.trained < 0)):
            users[fresh] = model._fold_in(state, query.take(fresh))
        rated = query.history.rated if model._clocks or model.moods else query.history
        context = model._context(state, rated, pairs.row, pairs.time)
        values = evaluate(users, state["items.vectors"], pairs.row, pairs.item, context)
        if model.moods:
            timeline, context = Timeline.of(rated), model._context(state, rated, rated.user, rated.time)
            _, weights = _smoothed(state, timeline, rated, users, context, query.scale)
            values += timeline.around(weights, timeline.locate(pairs.row, pairs.time)) @ state["moods"]
        return query.scale.mean + query.scale.spread * values

    def _fold_in(self, state: Arrays, query: Query) -> Array:
        """The posterior mean given the mean items, by turns with the moods and the user's own noise."""
        assert query.scale is not None
        rated, columns, prior = query.history.rated, self._columns()[0], unnest("users", state)
        expected = Traits.of_history(query.history, query.now, query.features).expected(prior)
        belief, trust = Belief(expected, np.linalg.inv(prior["covariance"])), np.ones(len(query), np.float32)
        context = self._context(state, rated, rated.user, rated.time)
        entries = columns.entries(rated.indptr, rated.item, _standard(rated, query.scale), context)
        extra = state["items.vectors"].shape[1] - len(columns.free)
        items, precision = state["items.vectors"].take(extra + columns.order, axis=1), state["precision"]
        timeline = Timeline.of(rated) if self.moods else None
        for _ in range(FOLD_IN_ROUNDS):
            own, _, error = regress(entries, items, belief, precision * trust, state["items.trust"])
            users = np.pad(columns.widened(own), ((0, 0), (extra, 0)))
            trust = (2 + self.user_noise * rated.sizes) / (2 + self.user_noise * precision * error)
            if timeline:
                entries = entries._replace(
                    target=_standard(rated, query.scale)
                    - _smoothed(state, timeline, rated, users, context, query.scale)[0]
                )
        return users

    def _given(self, timed: bool) -> Self:
        return self if timed else self.model_copy(update=TIMELESS)

    @property
    def _clocks(self) -> int:
        return self.user_drift + self.taste_drift + self.item_drift + self.tenure

    def _columns(self) -> tuple[Columns, Columns]:
        """The factors, the two biases, and then one column for each clock of `_context`."""
        counts = [self.rank, 1, 1, self.user_drift, self.taste_drift, self.item_drift + self.tenure]
        factor = (TASTES / self.rank) ** 0.5
        typical = np.repeat([factor, BIAS, BIAS, SLOPE, factor, SLOPE], counts)
        users = np.repeat([True, True, False, True, True, False], counts)
        items = np.repeat([True, False, True, False, True, True], counts)
        return Columns(users, typical[users]), Columns(items, typical[items])

    def _context(self, state: Arrays, rated: History, user: Array, time: Array) -> Array:
        drifting = self.user_drift + self.taste_drift
        clocks = [drift.deviation(rated, user, time)] * drifting if drifting else []
        clocks += drift.waves(state, time, self.item_drift) if self.item_drift else []
        clocks += [drift.tenure(state, rated, user, time)] if self.tenure else []
        return np.stack(clocks, axis=1, dtype=np.float32) if clocks else np.empty((len(user), 0), np.float32)


FIT_ONLY = ("users.weights", "users.trust", "items.weights", "items.directions", "items.middle", "items.rarity")


def _standard(rated: History, scale: Scale) -> Array:
    return (rated.rating - scale.mean) / scale.spread


def _stored(side: Side, mean: Arrays, extra: Array, rows: Array, idle: Traits) -> Arrays:
    """Tables with a row for every code. Whoever has no ratings gets their prior mean."""
    prior = maps(side.prior.blocks, unnest("weights", mean))
    own = idle.expected(mean | prior)
    extras, trust = np.zeros((len(own), extra.shape[1]), np.float32), np.ones(len(own), np.float32)
    own[rows], extras[rows], trust[rows] = mean["vectors"], extra, mean["trust"]
    return prior | {"vectors": np.hstack([extras, side.columns.widened(own)]), "trust": trust}


def _smoothed(
    state: Arrays, timeline: Timeline, rated: History, users: Array, context: Array, scale: Scale
) -> tuple[Array, Array]:
    """The mean mood at each entry, and the weights that give it at any moment."""
    residual = _standard(rated, scale) - evaluate(users, state["items.vectors"], rated.user, rated.item, context)
    trust = state["items.trust"][rated.item]
    weights = moods.smooth(timeline, state["moods"], trust, residual)
    return residual - weights / trust, weights
