import numpy as np
import pytest
from planted import SEED, planted, training_of

from recsys.kernels.factors import Factors, fold_in, predict_pairs


def random_factors(rows, rank, seed=0):
    rng = np.random.default_rng(SEED + seed)
    return Factors.of(rng.normal(size=(rows, rank)), rng.normal(size=rows))


@pytest.mark.parametrize("rank", [0, 3, 37])
def test_a_pair_scores_its_biases_plus_the_dot_product(rank):
    users, items = random_factors(30, rank), random_factors(20, rank, seed=1)
    user, item = np.random.default_rng(SEED + 2).integers(0, [[30], [20]], (2, 70_000), dtype=np.int32)
    expected = users.bias[:, None] + items.bias + users.vectors @ items.vectors.T
    np.testing.assert_allclose(predict_pairs(users, items, user, item), expected[user, item], atol=1e-4)


@pytest.mark.parametrize("rank", [0, 3, 37])
def test_folding_in_solves_each_users_ridge_regression(rank):
    history = training_of(planted(users=20)).history
    items, penalty = random_factors(history.n_items, rank), 1.0 + np.arange(history.n_users)
    users = fold_in((history.indptr, history.item, history.rating), items, penalty, 0.5)
    for user in range(history.n_users):
        own = history.user == user
        design = np.column_stack([items.vectors[history.item[own]], np.ones(own.sum())])
        target = history.rating[own] - items.bias[history.item[own]]
        expected = np.linalg.solve(design.T @ design + np.diag([penalty[user]] * rank + [0.5]), design.T @ target)
        np.testing.assert_allclose([*users.vectors[user], users.bias[user]], expected, atol=1e-4)


def test_only_users_who_were_not_fitted_on_are_folded_in():
    fitted = Factors.of(np.array([[1], [2], [3]]), np.array([10, 20, 30]))
    users = fitted.select(np.array([2, -1, 0]), lambda rows: Factors.of(np.zeros((1, 1)), 24 + rows))
    assert users.vectors.tolist() == [[3], [0], [1]]
    assert users.bias.tolist() == [30, 25, 10]
