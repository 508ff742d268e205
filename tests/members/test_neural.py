from itertools import permutations

import numpy as np
import pytest
from planted import SEED

from recsys.members.neural import Adam, Batch, Windows, gradients, initial_weights

ITEM = np.int32([0, 1, 2, 3, 4, 2, 5])
FIRST, CUT = np.array([0, 0, 4]), np.array([1, 3, 6])
WINDOWS = Windows.of(ITEM, np.arange(7.0), FIRST, CUT, 8, 1.0)
BATCH = Batch(WINDOWS, ITEM, FIRST, CUT, ITEM[CUT], np.int32([0, 3, 5]), np.array([1, 2, 4]))
WEIGHTS = initial_weights(6, 4, 3, np.random.default_rng(SEED))
DROPOUT = np.random.default_rng(SEED + 1).choice(np.float32([0, 2]), (3, 16))


def test_what_a_user_has_taken_is_not_a_negative():
    """With no weights, the loss is the logarithm of one more than the draws that count: 2 + 4, 4, and 1 + 2."""
    loss, _ = gradients({name: 0 * array for name, array in WEIGHTS.items()}, BATCH, DROPOUT)
    assert loss == pytest.approx(np.log(7 * 5 * 4))


@pytest.mark.parametrize("name", WEIGHTS)
def test_the_gradient_matches_finite_differences(name):
    step = np.random.default_rng(SEED + 2).normal(0, 1e-3, WEIGHTS[name].shape).astype(np.float32)
    up, down = (gradients(WEIGHTS | {name: WEIGHTS[name] + sign * step}, BATCH, DROPOUT)[0] for sign in (1, -1))
    expected = np.sum(gradients(WEIGHTS, BATCH, DROPOUT)[1][name] * step)
    assert (up - down) / 2 == pytest.approx(expected, rel=0.02, abs=1e-6)


def test_adam_finds_the_bottom_of_a_bowl():
    optimiser = Adam({"bias": np.zeros(2, np.float32)}, decay=0)
    for _ in range(500):
        optimiser.step({"bias": optimiser.weights["bias"] - np.float32([1, -2])}, 0.05)
    np.testing.assert_allclose(optimiser.weights["bias"], [1, -2], atol=0.02)


def pooled(items, time, start=0, length=4):
    """Each item's weight at each scale."""
    windows = Windows.of(np.int32(items), np.array(time, float), np.array([start]), np.array([len(items)]), length, 1.0)
    return windows.pool(np.eye(len(items), dtype=np.float32)).reshape(4, len(items))


def test_the_slowest_scale_halves_over_a_window():
    slowest = pooled([0, 1, 2], [0, 50, 51])[-1]
    expected = 2 ** (-np.array([2, 1, 0]) / 4)
    np.testing.assert_allclose(slowest, expected / np.linalg.norm(expected), rtol=1e-5)


def test_a_basket_that_overhangs_the_window_gives_the_mean_over_its_orders():
    time = [1, 1, 1, 2, 2]
    cuts = [pooled([*order, 3, 4], time, start=1) for order in permutations(range(3))]
    np.testing.assert_allclose(pooled(range(5), time), np.mean(cuts, axis=0), atol=1e-6)
