from itertools import product

import numpy as np
import pytest
from planted import SEED, ask, planted, training_of
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

from recsys.members.bayesnet import USER_PRECISION, BayesNet
from recsys.members.contract import Fitting
from recsys.testing import dataset_of


@pytest.fixture(scope="module")
def network():
    """Items 0 to 7 are rated at random. Item 8 is liked by who likes both 2 and 5; item 9 by who never rated 3."""
    rng = np.random.default_rng(SEED)
    table = rng.integers(1, 6, (12_000, 10)) * (rng.random((12_000, 10)) < [0.8] * 8 + [0.5] * 2)
    for child, likes in (8, (table[:, 2] >= 4) & (table[:, 5] >= 3)), (9, table[:, 3] == 0):
        table[:, child] = (table[:, child] > 0) * (rng.integers(1, 4, 12_000) + 2 * likes)
    user, item = np.nonzero(table)
    training, method = (
        training_of(dataset_of(user, item, table[user, item])),
        BayesNet(generosity=False, penalty=15, shrinkage=5),  # by luck, one of so many splits gains 6
    )
    return table, training, method, method.fit(training, Fitting(SEED))


def splits_of(state, item):
    """As (parent item, lowest rating, highest rating), on a scale of 1 to 5."""
    return {(state["candidates"][parent], low + 1, high) for parent, low, high in state["questions"][item] if high}


def test_planted_parents_and_thresholds_are_found_and_no_others(network):
    *_, state = network
    assert [splits_of(state, item) for item in range(10)] == [set()] * 8 + [{(2, 4, 5), (5, 3, 5)}, {(3, 1, 5)}]


def test_predictions_follow_the_planted_dependency(network):
    table, training, method, state = network
    users = np.flatnonzero(table[:, 8] == 0)
    likes = (table[users, 2] >= 4) & (table[users, 5] >= 3)
    found = method.predict(state, *ask(training, users, np.full(len(users), 8)))
    np.testing.assert_allclose(found, 2 + 2 * likes, atol=0.15)


def test_the_graph_has_no_cycle():
    training = training_of(planted())
    state = BayesNet(penalty=0).fit(training, Fitting(SEED))
    edges = np.zeros((training.n_items,) * 2, bool)
    for item in range(training.n_items):
        edges[item, [parent for parent, *_ in splits_of(state, item)]] = True
    assert edges.sum() > training.n_items
    assert not np.linalg.matrix_power(edges, training.n_items).any()


def test_a_walk_down_a_tree_gives_the_odds_worked_by_hand():
    """With levels of ±1, a tilt of ln 2 multiplies the odds of the higher by 4."""
    training = training_of(dataset_of([0, 1, 2, 2], [0, 0, 1, 2], [1, -1, 1, -1]))
    state = {
        "log_shares": np.log(np.tile(np.float32([0.75, 0.25]), (4, 1))),
        "candidates": np.array([0]),
        "questions": np.tile(np.int32([0, 1, 2]), (4, 1, 1)),
        "tilts": np.tile(np.float32([0, np.log(2)]), 4),
    }
    found = BayesNet(generosity=False).distribution(state, *ask(training, [0, 1, 2], [2, 2, 2]))
    np.testing.assert_allclose(found[:, 1], [4 / 7, 1 / 4, 1 / 4], rtol=1e-5)


def test_the_users_bias_is_the_most_probable_tilt():
    training, method = training_of(planted()), BayesNet(penalty=1e9, shrinkage=1e9)
    state, scale = method.fit(training, Fitting(SEED)), training.scale
    z, history = (scale.levels - scale.mean) / scale.spread, training.history.take(np.array([3]))

    def loss(tilt):
        log_probs = log_softmax(state["log_shares"][history.item] + tilt * z.astype(float), axis=1)
        return USER_PRECISION * tilt**2 / 2 - log_probs[range(len(history)), history.rating.astype(int) - 1].sum()

    expected = softmax(state["log_shares"][0] + minimize_scalar(loss).x * z)
    np.testing.assert_allclose(method.distribution(state, *ask(training, [3], [0]))[0], expected, rtol=1e-3)


def test_each_root_split_is_the_best_of_an_exhaustive_search():
    training = training_of(planted(users=150, items=12, each=8))
    state = BayesNet(depth=1, penalty=0, shrinkage=5, generosity=False).fit(training, Fitting(SEED))
    scale, table = training.scale, training.history.matrix(training.history.rating).toarray()
    z = (np.arange(1, 6) - scale.mean) / scale.spread
    ranges = [(low, high) for low, high in product(range(1, 6), repeat=2) if low == 1 or high == 5]
    for place, item in enumerate(state["candidates"][1:12], 1):
        rows, shares = table[table[:, item] > 0], np.exp(state["log_shares"][item])
        slope, variance = z[rows[:, item].astype(int) - 1] - shares @ z, shares @ z**2 - (shares @ z) ** 2
        gains = {}
        for parent, (low, high) in product(state["candidates"][:place], ranges):
            yes = (low <= rows[:, parent]) & (rows[:, parent] <= high)
            gains[parent, low, high] = sum(slope[side].sum() ** 2 / (side.sum() * variance + 5) for side in (yes, ~yes))
        (chosen,) = splits_of(state, item)
        assert gains[chosen] == pytest.approx(max(gains.values()), rel=1e-4)
