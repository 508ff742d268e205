from dataclasses import replace

import numpy as np
import pytest
from planted import SEED, ask, planted, training_of
from scipy import sparse

from recsys.members.content import Content, RegressionPrior
from recsys.members.contract import Fitting
from recsys.members.parts.embeddings import Embedding
from recsys.testing import dataset_of

NEW_USERS, NEW_ITEMS = np.arange(20), np.arange(8)


def fit_without_the_new(dataset):
    events = dataset.events
    training = training_of(dataset, ~np.isin(events.user, NEW_USERS) & ~np.isin(events.item, NEW_ITEMS))
    return training, Content().fit(training, Fitting(SEED))


def without(side, **options):
    dataset = planted(**options)
    return replace(dataset, **{side: getattr(dataset, side)[:, :0]}) if side else dataset


CASES = {
    "new items for known users": ("user_features", np.arange(20, 200), NEW_ITEMS),
    "known items for new users": ("item_features", NEW_USERS, np.arange(8, 80)),
    "new items for new users": (None, NEW_USERS, NEW_ITEMS),
}


@pytest.mark.parametrize(("lacking", "users", "items"), CASES.values(), ids=CASES)
def test_features_alone_recover_the_planted_liking(lacking, users, items):
    """An item of the user's taste is planted 1.6 higher."""
    training, state = fit_without_the_new(without(lacking))
    user, item = np.repeat(users, len(items)), np.tile(items, len(users))
    found, match = Content().predict(state, *ask(training, user, item)), user % 4 == item % 4
    assert 1.2 < found[match].mean() - found[~match].mean() < 1.8


@pytest.mark.parametrize("rated", [True, False])
@pytest.mark.parametrize(("lacking", "users", "items"), CASES.values(), ids=CASES)
def test_features_alone_put_an_item_of_the_users_taste_first(lacking, users, items, rated):
    training, state = fit_without_the_new(without(lacking, rated=rated, users=1000))
    best = items[Content().score(state, training.query(users))[:, items].argmax(axis=1)]
    assert np.mean(best % 4 == users % 4) > 0.9


def test_a_new_items_bias_follows_a_number_among_its_features():
    rng = np.random.default_rng(SEED)
    quality, (user, item) = rng.normal(size=60), np.indices((30, 50)).reshape(2, -1)
    rating = 3 + 0.5 * quality[item] + rng.normal(0, 0.1, len(user))
    training = training_of(dataset_of(user, item, rating, item_features=quality[:, None]))
    found = Content().predict(Content().fit(training, Fitting(SEED)), *ask(training, [0] * 10, range(50, 60)))
    np.testing.assert_allclose(found, 3 + 0.5 * quality[50:], atol=0.08)


def test_features_that_are_noise_leave_new_items_near_the_mean():
    dataset = without("user_features", users=1600, items=1600)
    noise = sparse.csr_array(np.random.default_rng(SEED).normal(size=(1601, 40)).astype(np.float32))
    training, state = fit_without_the_new(replace(dataset, item_features=noise))
    assert Content().predict(state, *ask(training, [0] * 8, NEW_ITEMS)).std() < 0.1


@pytest.mark.parametrize("spread", [0.2, 0.5])
def test_the_penalty_on_tastes_is_the_planted_ratio_of_noise_to_their_variance(spread):
    rng = np.random.default_rng(SEED)
    tastes, y = rng.normal(0, spread, (4000, 4)), rng.normal(0, 0.5, (301, 4))
    user, item = np.nonzero(rng.random((4000, 300)) < 0.2)
    rating = rng.normal(size=4000)[user] + (tastes[user] * y[item]).sum(axis=1) + rng.normal(size=len(user))
    prior = RegressionPrior.of(training_of(dataset_of(user, item, rating)).history, np.zeros((4001, 0)), y)
    assert prior.penalty == pytest.approx(1 / spread**2, rel=0.15)


def test_an_item_with_an_empty_feature_row_is_taken_to_be_average():
    training, state = fit_without_the_new(planted())
    found = Content().predict(state, *ask(training, [40] * 5, [0, 1, 2, 3, 80]))
    assert found[4] == pytest.approx(found[:4].mean(), abs=0.1)


def test_list_weights_agree_with_leaving_each_event_out_in_turn():
    training, method = training_of(planted(users=12, items=9, each=3, rated=False), slice(2, None)), Content()
    state, history = method.fit(training, Fitting(SEED)), training.history
    x, y = Embedding.of(training.user_features, history.sizes, 64, 0)(training.user_features), state["y"]
    inputs, moments = np.zeros((12, 9)), np.zeros((9, 5))
    for user, item in zip(history.user, history.item, strict=True):
        others = [y[other] for other in history.item[history.user == user] if other != item] or [np.zeros(4)]
        row = np.r_[1, x[user], np.mean(others, axis=0)] / history.sizes[user]
        inputs[user] += row
        moments += np.outer(row, np.r_[1, y[item]])
    outputs = np.c_[np.ones(10), y][training.item_sizes > 0]
    left, right = (
        side.T @ side + method.match_penalty * np.diag(np.arange(side.shape[1]) > 0) for side in (inputs, outputs)
    )
    np.testing.assert_allclose(state["weights"], np.linalg.inv(left) @ moments @ np.linalg.inv(right), atol=1e-4)


def test_many_columns_are_reduced_to_the_directions_that_they_span():
    rng = np.random.default_rng(SEED)
    dense, events = (rng.normal(size=(50, 3)) @ rng.normal(size=(3, 200))).astype(np.float32), rng.integers(1, 9, 50)
    vectors = Embedding.of(sparse.csr_array(dense), events, rank=3, seed=SEED)(sparse.csr_array(dense))
    centred = dense - np.average(dense, axis=0, weights=events)
    variance = np.average(np.square(centred).sum(axis=1), weights=events)
    assert vectors.shape == (50, 3)
    np.testing.assert_allclose(vectors @ vectors.T, centred @ centred.T / variance, atol=1e-4)
