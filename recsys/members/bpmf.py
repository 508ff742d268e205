"""Bayesian matrix factorisation by Gibbs sampling (Salakhutdinov and Mnih 2008), with time (Koren 2009).

    r(u, i, t) = μ + b_u(t) + b_i(t) + p_u · q_i + dev_u(t) · p'_u · q'_i + mood_u(t) + noise

The noise's precision is a product of a global one, the user's and the item's. The prior mean of a user's vector is
linear in their traits: the items that they touched, their activity and their features. Likewise for items. No rate or
penalty needs tuning, since every variance is learned.

The stored model is the posterior mean of each vector, and a few more columns for the covariance of p and q. Moods are
not stored: given the rest, their posterior mean follows from the user's history.
"""

from dataclasses import replace
from itertools import islice
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from recsys.arrays import Array, Arrays, nest, unnest
from recsys.core.events import History
from recsys.kernels import moods
from recsys.kernels.regressions import Belief, evaluate, regress
from recsys.kernels.simd import padded
from recsys.kernels.timeline import Timeline
from recsys.members.contract import Cost, Fitting, Rater, Span
from recsys.members.inputs import Pairs, Query, Scale, Shape, Training
from recsys.members.parts import drift
from recsys.members.parts.gibbs import Columns, Side, compact, sample
from recsys.members.parts.posterior import Posterior
from recsys.members.parts.traits import Population, Traits

STEADY = {"user_drift": False, "taste_drift": 0, "item_drift": 0, "tenure": False}
TIMELESS = STEADY | {"moods": False}
TASTES, BIAS, SLOPE = 0.06, 0.09, 0.0005  # the variances expected of p · q, of a bias and of a drift, before any data
FOLD_IN_ROUNDS = 3
SELECTION_DOUBT = 30  # ratings' worth of belief that an item's raters are like those of any item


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

    reads_features = True
    user_arrays = ("users",)
    space: ClassVar = {"rank": Span(6, 62), "user_noise": Span(0.05, 0.5), "item_noise": Span(0.02, 0.3)}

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
        rng, scale, wanted = np.random.default_rng(fitting.seed), data.rating_scale, (self.implicit, self.features)
        user_rows, item_rows, rated = compact(_standard(data.history, scale))
        users = Population.of(Traits.of(data, "users"), user_rows, *wanted, rng)
        items = Population.of(Traits.of(data, "items"), item_rows, *wanted, rng)
        state, (user_columns, item_columns) = drift.calendar(rated), self._columns()
        chain = sample(
            rated,
            self._context(state, rated, rated.user, rated.time),
            Side(user_columns, len(user_rows), users.blocks, self.user_noise),
            Side(item_columns, len(item_rows), items.blocks, self.item_noise),
            self.moods,
            rng,
        )
        posterior = Posterior(self.sweeps, self.rank, self.covariance, rated)
        for sweep in islice(chain, self.sweeps):
            posterior.add(sweep)
            fitting.record("noise", scale.spread / float(sweep["precision"]) ** 0.5)
        mean = posterior.mean.values
        user_vectors, prior = _table(users, user_columns, unnest("users", mean), posterior.left)
        item_vectors, _ = _table(items, item_columns, unnest("items", mean), posterior.right)
        trust = np.ones(data.n_items, np.float32)
        trust[item_rows] = mean["items.trust"]
        state |= {"users": user_vectors, "items": item_vectors, "trust": trust} | nest("prior", prior)
        state["self_selection"] = np.zeros(data.n_items, np.float32)
        state["self_selection"][item_rows] = self._self_selection(rated, mean)
        return state | {"covariance": mean["users.covariance"], "precision": mean["precision"], "moods": mean["moods"]}

    def _self_selection(self, rated: History, mean: Arrays) -> Array:
        """Whoever rates an item is not the average user, and of a stranger that is all that is known."""
        user, items, steady = mean["users.centre"], mean["items.vectors"], slice(self.rank)
        average = items[:, steady] @ user[steady] + user[self.rank] + items[:, self.rank]
        sizes = np.bincount(rated.item)
        excess = np.bincount(rated.item, rated.rating) - sizes * average
        return (excess + SELECTION_DOUBT * excess.sum() / len(rated)) / (sizes + SELECTION_DOUBT)

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Array:
        model, scale, users = self._given(query.timed), query.rating_scale, state["users"][query.trained]
        if len(fresh := np.flatnonzero(query.trained < 0)):
            users[fresh] = model._fold_in(state, query.take(fresh))
        rated = _standard(query.history, scale) if model._clocks or model.moods else query.history
        clocks = model._context(state, rated, pairs.row, pairs.time)
        values = evaluate(users, state["items"], pairs.row, pairs.item, clocks)
        if len(fresh):
            described = (np.diff(query.features.indptr) > 0) & (self.features > 0)
            stranger = (query.history.sizes == 0) & ~described
            values += stranger[pairs.row] * state["self_selection"][pairs.item]
        if model.moods:
            timeline, context = Timeline.of(rated), model._context(state, rated, rated.user, rated.time)
            _, weights = _smoothed(state, timeline, rated, users, context)
            values += timeline.around(weights, timeline.locate(pairs.row, pairs.time)) @ state["moods"]
        return scale.mean + scale.spread * values

    def item_factors(self, state: Arrays) -> Array:
        """The mean q of each item."""
        model = self._given(timed=bool(state["eras"].any()))
        first = state["items"].shape[1] - len(model._columns()[0].free)  # the covariance's columns come before
        return state["items"][:, first : first + self.rank]

    def _fold_in(self, state: Arrays, query: Query) -> Array:
        """The posterior mean given the mean items, by turns with the moods and the user's own noise."""
        rated, columns = _standard(query.history, query.rating_scale), self._columns()[0]
        expected = Traits.of_history(query.history, query.now, query.features).expected(unnest("prior", state))
        belief, trust = Belief(expected, np.linalg.inv(state["covariance"])), np.ones(len(query), np.float32)
        context = self._context(state, rated, rated.user, rated.time)
        entries = columns.entries(rated.indptr, rated.item, rated.rating.copy(), context)
        extra, timeline = state["items"].shape[1] - len(columns.free), Timeline.of(rated) if self.moods else None
        items = state["items"].take(extra + columns.order, axis=1)
        for _ in range(FOLD_IN_ROUNDS):
            own, _, error = regress(entries, items, belief, state["precision"] * trust, state["trust"])
            users = np.pad(columns.widened(own), ((0, 0), (extra, 0)))
            trust[:] = (2 + self.user_noise * rated.sizes) / (2 + self.user_noise * state["precision"] * error)
            if timeline:
                entries.target[:] = rated.rating - _smoothed(state, timeline, rated, users, context)[0]
        return users

    def _given(self, timed: bool) -> Self:
        """The settings that apply to data with time, or without."""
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
        """Moments by clocks: what multiplies each of the last columns."""
        drifting = self.user_drift + self.taste_drift
        clocks = [drift.deviation(rated, user, time)] * drifting if drifting else []
        clocks += drift.waves(state, time, self.item_drift) if self.item_drift else []
        clocks += [drift.tenure(state, rated, user, time)] if self.tenure else []
        return np.stack(clocks, axis=1, dtype=np.float32) if clocks else np.empty((len(user), 0), np.float32)


def _standard(history: History, scale: Scale) -> History:
    return replace(history.rated, rating=scale.standard(history.rated.rating))


def _table(side: Population, columns: Columns, mean: Arrays, covariance: Array) -> tuple[Array, Arrays]:
    """A vector for every code, and the prior, whose mean stands for whoever has no ratings."""
    prior = side.prior(mean["centre"], unnest("weights", mean))
    own = side.idle.expected(prior)
    extra = np.zeros((len(own), covariance.shape[1]), np.float32)
    own[side.rows], extra[side.rows] = mean["vectors"], covariance
    return np.hstack([extra, columns.widened(own)]), prior


def _smoothed(state: Arrays, timeline: Timeline, rated: History, users: Array, context: Array) -> tuple[Array, Array]:
    """The mean mood at each entry, and the weights that give it at any moment."""
    residual = rated.rating - evaluate(users, state["items"], rated.user, rated.item, context)
    trust = state["trust"][rated.item]
    weights = moods.smooth(timeline, state["moods"], trust, residual)
    return residual - weights / trust, weights
