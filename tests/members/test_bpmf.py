from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from planted import SEED, ask, planted, training_of

from recsys.core.events import DAY, Events, History
from recsys.kernels.timeline import TIME_SCALES
from recsys.members.bpmf import TIMELESS, Bpmf
from recsys.members.contract import Fitting
from recsys.members.parts.gibbs import Posterior, wishart
from recsys.testing import START, dataset_of

USERS, ITEMS, EACH, NOISE = 240, 60, 40, 0.3
RNG = np.random.default_rng(SEED)
USER = np.repeat(np.arange(USERS), EACH)
ITEM = np.argsort(RNG.random((USERS, ITEMS)))[:, :EACH].ravel()
AGE = RNG.uniform(-1, 1, len(USER))
TIME = START + 400 * DAY * AGE
TENURE = AGE - AGE.reshape(-1, EACH).min(axis=1)[USER]
HELD_OUT = (RNG.random(len(USER)) < 0.15) & (TENURE > 0)  # tenure counts from the first rating, so that one is fitted
P, Q = RNG.normal(size=(USERS, 3)), RNG.normal(size=(ITEMS, 3))
PLAIN = Bpmf(rank=5, sweeps=40, implicit=8, **TIMELESS)


def noisy(signal, noise=NOISE):
    return signal + noise * np.random.default_rng(SEED + 1).normal(size=len(signal))


def miss(method, signal, time=TIME, noise=NOISE, fitting=None):
    """The RMSE against the planted signal itself, on rows that were not fitted on."""
    training = training_of(dataset_of(USER, ITEM, noisy(signal, noise), time), ~HELD_OUT)
    state = method.fit(training, fitting or Fitting(SEED))
    predictions = method.predict(state, *ask(training, USER[HELD_OUT], ITEM[HELD_OUT], time[HELD_OUT]))
    return np.sqrt(np.mean(np.square(predictions - signal[HELD_OUT])))


def but(**settings):
    return PLAIN.model_copy(update=settings)


def test_planted_factors_and_noise_are_recovered():
    fitting = Fitting(SEED)
    assert miss(PLAIN, (P[USER] * Q[ITEM]).sum(axis=1), fitting=fitting) < NOISE / 2
    assert len(fitting.curves["noise"]) == PLAIN.sweeps
    assert np.mean(fitting.curves["noise"][-10:]) == pytest.approx(NOISE, rel=0.1)


@pytest.mark.parametrize(
    ("setting", "signal"),
    [
        ({"user_drift": True}, P[USER, 0] * AGE),
        ({"taste_drift": 2}, P[USER, 0] * Q[ITEM, 0] * AGE),
        ({"item_drift": 2}, Q[ITEM, 0] * np.cos(np.pi * AGE)),
        ({"tenure": True}, Q[ITEM, 0] * np.log1p(5e5 * TENURE)),
    ],
)
def test_planted_drift_is_recovered(setting, signal):
    assert miss(but(**setting), signal) < 0.5 * miss(PLAIN, signal)


def test_planted_session_biases_are_recovered_at_about_their_time_scale():
    session = np.arange(len(USER)) // 8
    time = START + 30 * DAY * (session % 5) + 20.0 * (np.arange(len(USER)) % 8)
    signal = 0.3 * np.random.default_rng(SEED + 2).normal(size=len(USER))[session]
    assert miss(but(moods=True), signal, time) < 0.6 * miss(PLAIN, signal, time)
    variance = but(moods=True).fit(training_of(dataset_of(USER, ITEM, noisy(signal), time)), Fitting(SEED))["moods"]
    assert variance[(TIME_SCALES > 160) & (TIME_SCALES < 30 * DAY)].sum() > 0.85 * variance.sum()


@pytest.mark.parametrize(("setting", "owner"), [("user_noise", USER), ("item_noise", ITEM)])
def test_noisy_users_and_items_count_for_less(setting, owner):
    signal, noise = (P[USER] * Q[ITEM]).sum(axis=1) / 3, np.where(owner % 2, 0.1, 1.0)
    assert miss(but(**{setting: 0.5}), signal, noise=noise) < 0.9 * miss(but(**{setting: 0}), signal, noise=noise)


@cache
def tastes():
    return planted(features=False), planted()


def rmse_on(method, dataset, fit, asked):
    training, truth = training_of(dataset, fit), dataset.events[asked]
    predictions = method.predict(
        method.fit(training, Fitting(SEED)), *ask(training, truth.user, truth.item, truth.time)
    )
    return np.sqrt(np.mean(np.square(predictions - truth.rating)))


def test_unrated_events_tell_a_users_taste():
    dataset = tastes()[0]
    events, silent = dataset.events, dataset.events.user < 30
    hidden = replace(dataset, events=replace(events, rating=np.where(silent, np.nan, events.rating)))
    training, truth = training_of(hidden), events[silent]
    errors = [
        np.std(one.predict(one.fit(training, Fitting(SEED)), *ask(training, truth.user, truth.item)) - truth.rating)
        for one in (PLAIN, but(implicit=0))
    ]
    assert errors[0] < 0.8 * errors[1]


@pytest.mark.parametrize("side", ["user", "item"])
def test_features_serve_those_who_have_no_events(side):
    dataset = tastes()[1]
    new = getattr(dataset.events, side) < 12
    assert rmse_on(PLAIN, dataset, ~new, new) < 0.8 * rmse_on(but(features=0), dataset, ~new, new)


def test_an_unknown_user_is_taken_to_be_like_the_items_own_raters():
    """The kind give 5 and the harsh give 1, each to their own half of the items."""
    user, item = np.nonzero(np.arange(400)[:, None] % 2 == np.arange(10) % 2)
    training = training_of(dataset_of(user, item, 1 + 4 * (user % 2)))
    predictions = PLAIN.predict(PLAIN.fit(training, Fitting(SEED)), *ask(training, [400, 400], [0, 1]))
    np.testing.assert_allclose(predictions, [1, 5], atol=0.3)


def test_new_users_are_folded_in_nearly_as_well_as_if_trained_on():
    """Over 3,300 ratings, the ratio of the two errors has a standard deviation of about 0.003."""
    dataset, method = planted(users=1600, features=False), Bpmf(rank=6, sweeps=40)
    events = dataset.events
    new, asked = events.user < 400, (events.user < 400) & (np.arange(len(events)) % 3 == 0)
    training, truth = training_of(dataset, ~new), events[asked]
    _, pairs = ask(training, truth.user, truth.item, truth.time)
    query = training.query(np.arange(400), events[new & ~asked])
    errors = method.predict(method.fit(training, Fitting(SEED)), query, pairs) - truth.rating
    assert np.sqrt(np.mean(np.square(errors))) < 1.03 * rmse_on(method, dataset, ~asked, asked)


def test_the_stored_columns_restore_the_mean_of_the_products():
    """Ten sweeps: two of burn-in, then one for each batch."""
    rng, rated = np.random.default_rng(SEED), History.of(Events.of(np.arange(30), np.arange(30) % 20), 30, 20)
    users, items = rng.standard_normal((10, 30, 2), np.float32), rng.standard_normal((10, 20, 2), np.float32)
    posterior = Posterior(sweeps=10, factors=2, max_columns=14, rated=rated)
    for p, q in zip(users, items, strict=True):
        posterior.add({"users.vectors": p, "items.vectors": q})
    mean = posterior.mean.values
    stored = mean["users.vectors"] @ mean["items.vectors"].T + posterior.left @ posterior.right.T
    np.testing.assert_allclose(stored, np.einsum("suk,sik->ui", users[2:], items[2:]) / 8, atol=1e-3)


def test_precisions_have_the_mean_of_the_wishart_distribution():
    rng, scatter = np.random.default_rng(SEED), np.array([[4.0, 2], [2, 6]])
    drawn = np.mean([wishart(scatter, 7, np.array([0.5, 1]), rng) for _ in range(20_000)], axis=0)
    np.testing.assert_allclose(drawn, 10 * np.linalg.inv([[5, 2], [2, 8]]), rtol=0.06)


@pytest.mark.parametrize("setting", [{"rank": 2}, {"sweeps": 20}, {"covariance": 0}])
def test_the_size_of_the_model_changes_the_result(setting):
    signal = (P[USER] * Q[ITEM]).sum(axis=1)
    assert miss(but(**setting), signal) != miss(PLAIN, signal)
