import numpy as np
import pytest
from planted import SEED

from recsys.kernels.pooling import Windows
from recsys.members.parts.network import Adam, Batch, gradients, initial

ITEM = np.int32([0, 1, 2, 3, 4, 2, 5])
FIRST, CUT = np.array([0, 0, 4]), np.array([1, 3, 6])
WINDOWS = Windows.of(ITEM, np.arange(7.0), FIRST, CUT, 8, 1.0)
BATCH = Batch(WINDOWS, ITEM, FIRST, CUT, ITEM[CUT], np.int32([0, 3, 5]), np.array([1, 2, 4]))
WEIGHTS = initial(6, 4, 3, np.random.default_rng(SEED))
KEPT = np.random.default_rng(SEED + 1).choice(np.float32([0, 2]), (3, 16))


def test_what_a_user_has_taken_is_no_rival():
    """With no weights, the loss is the logarithm of one more than the draws that count: 2 + 4, 4, and 1 + 2."""
    loss, _ = gradients({name: 0 * array for name, array in WEIGHTS.items()}, BATCH, KEPT)
    assert loss == pytest.approx(np.log(7 * 5 * 4))


@pytest.mark.parametrize("name", WEIGHTS)
def test_the_gradient_matches_finite_differences(name):
    step = np.random.default_rng(SEED + 2).normal(0, 1e-3, WEIGHTS[name].shape).astype(np.float32)
    up, down = (gradients(WEIGHTS | {name: WEIGHTS[name] + sign * step}, BATCH, KEPT)[0] for sign in (1, -1))
    expected = np.sum(gradients(WEIGHTS, BATCH, KEPT)[1][name] * step)
    assert (up - down) / 2 == pytest.approx(expected, rel=0.02, abs=1e-6)


def test_adam_finds_the_bottom_of_a_bowl():
    optimiser = Adam({"bias": np.zeros(2, np.float32)}, decay=0)
    for _ in range(500):
        optimiser.step({"bias": optimiser.weights["bias"] - np.float32([1, -2])}, 0.05)
    np.testing.assert_allclose(optimiser.weights["bias"], [1, -2], atol=0.02)
