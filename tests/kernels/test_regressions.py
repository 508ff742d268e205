import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import SEED

from recsys.arrays import offsets
from recsys.kernels.regressions import Entries, GaussianPrior, Sampling, dot_products, regress


def problem(rng, sizes, free, fixed):
    n, columns = sum(sizes), free + fixed
    varying = rng.permutation(columns)[:2]
    entries = Entries(
        offsets(np.array(sizes)),
        rng.integers(9, size=n, dtype=np.int32),
        rng.standard_normal(n, np.float32),
        rng.standard_normal((n, len(varying)), np.float32),
        varying,
        rng.random(n, np.float32),
    )
    half = rng.normal(size=(free, free))
    prior = GaussianPrior(rng.normal(size=(len(sizes), free)), half @ half.T + np.eye(free))
    others = rng.standard_normal((9, columns), np.float32)
    return entries, others, prior, rng.uniform(0.5, 2, len(sizes)), rng.uniform(0.5, 2, 9)


def textbook(row, entries, others, prior, row_precision, other_precision):
    """The posterior's mean and precision, and the weighted squared error of any vector."""
    own, free = slice(*entries.indptr[row : row + 2]), prior.mean.shape[1]
    design = others[entries.other[own]].astype(float)
    design[:, entries.varying] *= entries.covariates[own]
    design, target = design[:, :free], entries.target[own] - design[:, free:].sum(axis=1)
    weight = other_precision[entries.other[own]] * entries.confidence[own]
    precision = prior.precision + row_precision[row] * (design.T * weight) @ design
    right_side = prior.precision @ prior.mean[row] + row_precision[row] * design.T @ (weight * target)
    mean = np.linalg.solve(precision, right_side)
    return mean, precision, lambda vector: weight @ np.square(target - design @ vector)


@given(st.lists(st.integers(0, 300), min_size=1, max_size=4), st.integers(1, 26), st.integers(0, 3))
def test_means_draws_and_errors_are_those_of_the_textbook(sizes, free, fixed):
    rng = np.random.default_rng(SEED)
    given = problem(rng, sizes, free, fixed)
    noise, previous = rng.standard_normal((2, len(sizes), free), np.float32)
    solved = regress(*given, Sampling(noise, previous, 0.6))
    for row in range(len(sizes)):
        mean, precision, error = textbook(row, *given)
        draw = mean + 0.8 * np.linalg.solve(np.linalg.cholesky(precision).T, noise[row]) - 0.6 * (previous[row] - mean)
        np.testing.assert_allclose(solved.mean[row], mean, atol=2e-3)
        np.testing.assert_allclose(solved.draw[row], draw, atol=2e-3)
        assert solved.error[row] == pytest.approx(error(draw), rel=2e-3, abs=2e-3)


def test_one_column_by_hand():
    """Targets 2 and 4 on a column of ones, and a prior worth one row at 0: 6 / 3 = 2, which misses by 0 and 2."""
    entries = Entries.of(np.array([0, 2]), np.int32([0, 0]), np.float32([2, 4]))
    solved = regress(entries, np.ones((1, 1)), GaussianPrior(np.zeros((1, 1)), np.eye(1)), np.ones(1), np.ones(1))
    np.testing.assert_allclose([solved.mean[0, 0], solved.draw[0, 0], solved.error[0]], [2, 2, 4], rtol=1e-6)


@pytest.mark.parametrize(("static", "varying"), [(1, 0), (8, 0), (19, 3)])
def test_the_covariates_multiply_the_last_columns(static, varying):
    rng = np.random.default_rng(SEED)
    users, items = rng.standard_normal((2, 6, static + varying), np.float32)
    (user, item), covariates = rng.integers(6, size=(2, 30), dtype=np.int32), rng.random((30, varying), np.float32)
    expected = (users[user] * items[item] * np.hstack([np.ones((30, static)), covariates])).sum(axis=1)
    np.testing.assert_allclose(dot_products(users, items, user, item, covariates), expected, atol=1e-5)
