import numpy as np
from planted import SEED

from recsys.blending.rating.examples import FOLDS
from recsys.blending.rating.stacker import INTERCEPT_PENALTY, PENALTY, Ridge


def test_each_fold_is_predicted_by_a_ridge_regression_on_the_others():
    rng = np.random.default_rng(SEED)
    signals, target, fold = rng.normal(size=(200, 3)), rng.normal(size=200), rng.integers(FOLDS, size=200)
    ridge = Ridge(signals, target, fold)
    design, prior = np.c_[signals[:, [0, 2]], np.ones(200)], np.array([1, 0, 0])
    expected, root = np.empty(200), np.diag([PENALTY, PENALTY, INTERCEPT_PENALTY]) ** 0.5 / 2
    for own in (fold == one for one in range(FOLDS)):
        rows = np.vstack([design[~own], root])
        expected[own] = design[own] @ np.linalg.lstsq(rows, np.r_[target[~own], root @ prior])[0]
    weights = ridge.weights([0, 2], prior, design_effect=0.25)
    np.testing.assert_allclose(ridge.out_of_fold(weights), expected)
    np.testing.assert_allclose(ridge.standardised_error(weights), np.square(expected - target).sum())
