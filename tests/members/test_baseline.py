import numpy as np
import pytest
from peer import differ, ours, surprises
from planted import planted, training_of
from surprise import BaselineOnly

from recsys.members.baseline import Baseline
from recsys.testing import dataset_of

TRAINING = training_of(planted(users=40, items=20, each=10))


@pytest.mark.parametrize("folded", [False, True])
def test_plain_means_give_the_worked_example(folded):
    """Nine ratings average 3.22, user 0 gave 5 and 4, and item 0 got 2 and 1: 4.5 + 1.5 − 3.22."""
    dataset = dataset_of([0, 0, 1, 2, 1, 1, 2, 2, 3], [1, 2, 0, 0, 1, 2, 1, 2, 1], [5, 4, 2, 1, 3, 4, 3, 3, 4])
    assert ours(Baseline(solver="means"), training_of(dataset), folded)[0, 0] == pytest.approx(2.78, abs=0.005)


@pytest.mark.parametrize("folded", [False, True])
def test_least_squares_equals_surprise(folded):
    expected = surprises(BaselineOnly({"n_epochs": 3, "reg_u": 7, "reg_i": 2}, verbose=False), TRAINING)
    found = ours(Baseline(epochs=3, user_penalty=7, item_penalty=2), TRAINING, folded)
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("folded", [False, True])
def test_gradient_descent_ends_where_surprise_does_in_another_order(folded):
    """The order moves the result in proportion to the rate, so the steps are small and many."""
    options = {"method": "sgd", "n_epochs": 2400, "learning_rate": 0.0005, "reg": 0.3}
    found = ours(Baseline(solver="sgd", epochs=2400, learning_rate=0.0005, penalty=0.3), TRAINING, folded)
    np.testing.assert_allclose(found, surprises(BaselineOnly(options, verbose=False), TRAINING), atol=0.03)


@pytest.mark.parametrize(
    ("solver", "change"),
    [
        *[("als", change) for change in ({"solver": "sgd"}, {"solver": "means"}, {"epochs": 1})],
        *[("als", change) for change in ({"user_penalty": 20}, {"item_penalty": 20})],
        *[("sgd", change) for change in ({"epochs": 1}, {"learning_rate": 0.1}, {"penalty": 0.5})],
    ],
    ids=str,
)
def test_every_setting_matters(solver, change):
    assert differ(Baseline(solver=solver), change, TRAINING)
