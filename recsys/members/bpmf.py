"""Bayesian matrix factorisation by Gibbs sampling (Salakhutdinov and Mnih 2008), with time (Koren 2009).

    r(u, i, t) = μ + b_u(t) + b_i(t) + p_u · q_i + dev_u(t) · p'_u · q'_i + session_u(t) + noise

The noise's precision is a product of a global one, the user's and the item's. The prior mean of a user's vector is
linear in their side information: the items that they have events with, their activity and their features. Likewise for
items. There is no rate or penalty: every variance is learned, but for `user_noise` and `item_noise`.

The stored model is the posterior mean of each vector, and a few more columns for the covariance of p and q. Of the
session biases only the variances are stored: given the rest, their posterior mean follows from the user's history.
"""

from dataclasses import replace
from itertools import islice
from typing import ClassVar, Self

import numpy as np
from pydantic import Field

from recsys.arrays import Arrays, Floats, Indices, nest, nonempty_rows, unnest
from recsys.core.events import History
from recsys.kernels import session_biases
from recsys.kernels.regressions import GaussianPrior, dot_products, regress
from recsys.kernels.simd import padded
from recsys.kernels.timeline import Timeline
from recsys.members.contract import Cost, Fitting, Rater, Span
from recsys.members.inputs import Pairs, Query, Scale, Shape, Training
from recsys.members.parts.embeddings import PriorDesign, SideInformation
from recsys.members.parts.gibbs import Layout, Posterior, Side, compact, sample

NO_DRIFT = {"user_drift": False, "taste_drift": 0, "item_drift": 0, "tenure": False}
TIMELESS = NO_DRIFT | {"moods": False}
TASTES, BIAS, SLOPE = 0.06, 0.09, 0.0005  # the variances expected of p · q, of a bias and of a drift, before any data
FOLD_IN_ROUNDS = 3
SELECTION_PRIOR = 30  # the strength, in ratings, of the prior that an item's raters are like those of any item
MINUTE = 60
TIME_QUANTILES = np.linspace(0, 1, 65)
TIME_SAMPLE = 200_000  # the most ratings that the statistics of time are estimated from


class Bpmf(Rater):
    rank: int = Field(30, ge=1)
    """Factors for each user and item. Too many cost time, but do not overfit."""
    sweeps: int = Field(80, ge=1)
    """Passes of the sampler. The first fifth are not averaged."""
    covariance: int = Field(16, ge=0)
    """Columns stored, beyond the mean factors, for their covariance."""
    implicit: int = Field(128, ge=0)
    """Components of the implicit feedback (who has events with what, rated or not) that the prior means follow."""
    features: int = Field(64, ge=0)
    """Components of the side features that the prior means follow."""
    user_noise: float = Field(0.2, ge=0, le=1)
    """How much users are expected to differ in their noise: the variance of its precision, whose mean is 1."""
    item_noise: float = Field(0.08, ge=0, le=1)
    """The same for items."""
    moods: bool = True
    """Give users session biases, which last from a second to a season."""
    user_drift: bool = True
    """Let a user's bias drift with the distance from their mean date."""
    taste_drift: int = Field(3, ge=0)
    """Further factors, which drift in the same way."""
    item_drift: int = Field(2, ge=0)
    """Let an item's bias vary by period, as a sum of this many cosines."""
    tenure: bool = True
    """Let an item's bias vary with the time since the user's first rating."""

    reads_features = True
    user_arrays = ("users",)
    space: ClassVar = {"rank": Span(6, 62), "user_noise": Span(0.05, 0.5), "item_noise": Span(0.02, 0.3)}

    def cost(self, shape: Shape) -> Cost:
        model = self._for_data(shape.timed)
        rows, width = shape.users + shape.items, padded(len(model._layouts()[0].free) + 1)
        components = self.implicit + min(self.features, shape.user_features + shape.item_features)
        per_rating = 12 + 0.05 * width**2 + 2 * model._n_covariates + (60 if model.moods else 0)
        per_row = 400 + 2 * width**2 + 0.1 * width * components
        start = shape.events * (150 + 4 * self.implicit) + rows * components**2 * 0.3
        seconds = (start + self.sweeps * (2e6 + shape.ratings * per_rating + rows * per_row)) * 1e-9
        per_event = 50 + 12 * model._n_covariates + (70 if model.moods else 0)
        return Cost(seconds, 3e7 + shape.events * per_event + rows * (50 * width + 12 * components))

    def cheaper(self, shape: Shape) -> Self | None:
        """Drop first what gains least for its cost. Each rank, with the biases and the rating, fills SIMD vectors."""
        steps: list[dict[str, int]] = [
            {"sweeps": 50, "implicit": 64},
            NO_DRIFT | {"rank": 29},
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
            return self._for_data(data.timed)._fit(data, fitting)

    def _fit(self, data: Training, fitting: Fitting) -> Arrays:
        rng, scale = np.random.default_rng(fitting.seed), data.rating_scale
        user_rows, item_rows, rated = compact(_standardised(data.history, scale))
        users = PriorDesign.of(SideInformation.of(data, "users"), user_rows, self.implicit, self.features, rng)
        items = PriorDesign.of(SideInformation.of(data, "items"), item_rows, self.implicit, self.features, rng)
        user_layout, item_layout = self._layouts()
        state = _time_statistics(rated)
        chain = sample(
            rated,
            self._covariates(state, rated, rated.user, rated.time),
            Side(user_layout, len(user_rows), users.blocks, self.user_noise),
            Side(item_layout, len(item_rows), items.blocks, self.item_noise),
            self.moods,
            rng,
        )
        posterior = Posterior(self.sweeps, self.rank, self.covariance, rated)
        for sweep in islice(chain, self.sweeps):
            posterior.add(sweep)
            fitting.record("noise", scale.spread / float(sweep["precision"]) ** 0.5)
        mean = posterior.mean.values
        state["users"], prior = _export(users, user_layout, unnest("users", mean), posterior.left)
        state["items"], _ = _export(items, item_layout, unnest("items", mean), posterior.right)
        state["trust"] = np.ones(data.n_items, np.float32)  # each item's factor in the noise's precision
        state["trust"][item_rows] = mean["items.row_precision"]
        state |= nest("prior", prior)
        state["self_selection"] = np.zeros(data.n_items, np.float32)
        state["self_selection"][item_rows] = self._self_selection(rated, mean)
        state |= {"covariance": mean["users.covariance"], "precision": mean["precision"]}
        return state | {"moods": mean["session_variance"]}

    def _self_selection(self, rated: History, mean: Arrays) -> Floats:
        """How much higher each item's raters rate it than the average user would. It is added for unknown users."""
        user, items = mean["users.centre"], mean["items.vectors"]
        average = items[:, : self.rank] @ user[: self.rank] + user[self.rank] + items[:, self.rank]
        sizes = np.bincount(rated.item)
        excess = np.bincount(rated.item, rated.rating) - sizes * average
        return (excess + SELECTION_PRIOR * excess.sum() / len(rated)) / (sizes + SELECTION_PRIOR)

    def predict(self, state: Arrays, query: Query, pairs: Pairs) -> Floats:
        model, scale = self._for_data(query.timed), query.rating_scale
        users, new = state["users"][query.trained], np.flatnonzero(query.unfitted)
        if len(new):
            users[new] = model._fold_in(state, query.take(new))
        rated = _standardised(query.history, scale) if model._n_covariates or model.moods else query.history
        covariates = model._covariates(state, rated, pairs.row, pairs.time)
        values = dot_products(users, state["items"], pairs.row, pairs.item, covariates)
        if len(new):
            unknown = query.history.sizes == 0
            if self.features:
                unknown &= ~nonempty_rows(query.features)
            values += unknown[pairs.row] * state["self_selection"][pairs.item]
        if model.moods:
            timeline = Timeline.from_times(rated.indptr, rated.time)
            covariates = model._covariates(state, rated, rated.user, rated.time)
            _, weights = _session_biases(state, timeline, rated, users, covariates)
            values += timeline.around(weights, timeline.locate(pairs.row, pairs.time)) @ state["moods"]
        return scale.mean + scale.spread * values

    def item_factors(self, state: Arrays) -> Floats:
        """The mean q of each item."""
        model = self._for_data(timed=bool(state["eras"].any()))  # without times, every era starts at 0
        first = state["items"].shape[1] - len(model._layouts()[0].free)  # the covariance's columns come before
        return state["items"][:, first : first + self.rank]

    def _fold_in(self, state: Arrays, query: Query) -> Floats:
        """Each user's posterior mean given the mean items, in turn with their session biases and their own noise."""
        rated, layout = _standardised(query.history, query.rating_scale), self._layouts()[0]
        prior_mean = SideInformation.of_history(query.history, query.now, query.features).prior_mean(
            unnest("prior", state)
        )
        prior = GaussianPrior(prior_mean, np.linalg.inv(state["covariance"]))
        covariates = self._covariates(state, rated, rated.user, rated.time)
        entries = layout.entries(rated.indptr, rated.item, rated.rating.copy(), covariates)
        timeline = Timeline.from_times(rated.indptr, rated.time) if self.moods else None
        extra = state["items"].shape[1] - len(layout.free)  # the covariance's columns
        items = state["items"].take(extra + layout.order, axis=1)
        precision = np.ones(len(query), np.float32)
        for _ in range(FOLD_IN_ROUNDS):
            own, _, error = regress(entries, items, prior, state["precision"] * precision, state["trust"])
            users = np.pad(layout.expand(own), ((0, 0), (extra, 0)))
            precision[:] = (2 + self.user_noise * rated.sizes) / (2 + self.user_noise * state["precision"] * error)
            if timeline:
                entries.target[:] = rated.rating - _session_biases(state, timeline, rated, users, covariates)[0]
        return users

    def _for_data(self, timed: bool) -> Self:
        """The settings that apply to data with timestamps, or without."""
        return self if timed else self.model_copy(update=TIMELESS)

    @property
    def _n_covariates(self) -> int:
        return int(self.user_drift) + self.taste_drift + self.item_drift + int(self.tenure)

    def _layouts(self) -> tuple[Layout, Layout]:
        """The users' and the items' columns: factors, user bias, item bias, and then one for each covariate."""
        counts = [self.rank, 1, 1, int(self.user_drift), self.taste_drift, self.item_drift + int(self.tenure)]
        factor = (TASTES / self.rank) ** 0.5
        variance = np.repeat([factor, BIAS, BIAS, SLOPE, factor, SLOPE], counts)
        users = np.repeat([True, True, False, True, True, False], counts)
        items = np.repeat([True, False, True, False, True, True], counts)
        return Layout(users, variance[users]), Layout(items, variance[items])

    def _covariates(self, state: Arrays, rated: History, user: Indices, time: Floats) -> Floats:
        """The functions of time along which biases and tastes drift, as columns with mean about 0 and spread 1."""
        columns = []
        if self.user_drift or self.taste_drift:
            columns += [_deviation(rated, user, time)] * (int(self.user_drift) + self.taste_drift)
        if self.item_drift:
            columns += _cosines(state, time, self.item_drift)
        if self.tenure:
            columns.append(_tenure(state, rated, user, time))
        return np.stack(columns, axis=1, dtype=np.float32) if columns else np.empty((len(user), 0), np.float32)


def _standardised(history: History, scale: Scale) -> History:
    return replace(history.rated, rating=scale.standard(history.rated.rating))


def _export(design: PriorDesign, layout: Layout, mean: Arrays, covariance: Floats) -> tuple[Floats, Arrays]:
    """One side's vector for every code, and its prior. A code with no ratings gets its prior mean."""
    prior = design.export(mean["centre"], unnest("weights", mean))
    own = design.unrated.prior_mean(prior)
    extra = np.zeros((len(own), covariance.shape[1]), np.float32)
    own[design.rows], extra[design.rows] = mean["vectors"], covariance
    return np.hstack([extra, layout.expand(own)]), prior


def _session_biases(
    state: Arrays, timeline: Timeline, rated: History, users: Floats, covariates: Floats
) -> tuple[Floats, Floats]:
    """The mean session bias at each entry, and the weights that give it at any time."""
    residual = rated.rating - dot_products(users, state["items"], rated.user, rated.item, covariates)
    precision = state["trust"][rated.item]
    weights = session_biases.smooth(timeline, state["moods"], precision, residual)
    return residual - weights / precision, weights


def _time_statistics(rated: History) -> Arrays:
    """The quantiles of the ratings' times, for `_cosines`; and the mean, spread and maximum that scale `_tenure`."""
    some = slice(None, None, len(rated) // TIME_SAMPLE + 1)
    tenures = _log_tenure(rated, rated.user[some], rated.time[some])
    return {
        "eras": np.quantile(rated.time[some], TIME_QUANTILES),
        "tenure": np.array([tenures.mean(), tenures.std() + 0.1, tenures.max()]),
    }


def _cosines(state: Arrays, time: Floats, count: int) -> list[Floats]:
    """Cosines over the share of the ratings that came earlier: the principal components of a random walk."""
    share = np.interp(time, state["eras"], TIME_QUANTILES).astype(np.float32)
    return [2**0.5 * np.cos(np.pi * (wave + 1) * share) for wave in range(count)]


def _deviation(rated: History, user: Indices, time: Floats) -> Floats:
    """dev_u(t) = sign(Δ) · |Δ|^0.4, for Δ the distance from the user's mean date, in units of their usual distance.

    Outside their history it decays at the same pace: a trend within one session says nothing of next month.
    """
    sizes, times = rated.sizes.clip(min=1), np.append(rated.time, 0)
    middle = np.bincount(rated.user, rated.time, rated.n_users) / sizes
    usual = np.bincount(rated.user, np.abs(rated.time - middle[rated.user]), rated.n_users) / sizes + MINUTE
    within = time.clip(times[rated.indptr[:-1]][user], times[rated.indptr[1:] - 1][user])
    distance = ((within - middle[user]) / usual[user] * (rated.sizes > 0)[user]).astype(np.float32)
    beyond = (np.abs(time - within) / usual[user]).astype(np.float32)
    return np.copysign(np.abs(distance) ** 0.4, distance) / (1 + beyond)


def _tenure(state: Arrays, rated: History, user: Indices, time: Floats) -> Floats:
    """How long ago the user first rated, on a log scale, and no longer than training saw."""
    mean, spread, longest = state["tenure"]
    return (np.minimum(_log_tenure(rated, user, time), longest) - mean) / spread * (rated.sizes > 0)[user]


def _log_tenure(rated: History, user: Indices, time: Floats) -> Floats:
    first = np.append(rated.time, 0)[rated.indptr[:-1]]
    return np.log1p(((time - first[user]) / MINUTE).astype(np.float32).clip(min=0))
