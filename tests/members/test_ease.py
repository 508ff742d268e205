import numpy as np
import pytest
from planted import SEED, planted, training_of

from recsys.errors import RecsysError
from recsys.members.contract import Fitting
from recsys.members.ease import Ease

TRAINING = training_of(planted(users=60, items=20, each=6, rated=False, timed=False))
QUERY = TRAINING.query(np.arange(60))


def regressions(table, regularization):
    """Each column on all the others, one ridge regression at a time."""
    weights, penalty = np.zeros((table.shape[1],) * 2), regularization * table.sum(axis=0).mean()
    for item in range(table.shape[1]):
        others = np.arange(table.shape[1]) != item
        inputs = table[:, others]
        normal = inputs.T @ inputs + penalty * np.eye(others.sum())
        weights[others, item] = np.linalg.solve(normal, inputs.T @ table[:, item])
    return table @ weights


@pytest.mark.parametrize("max_items", [20, 7])
def test_scores_are_those_of_a_ridge_regression_for_each_of_the_most_used_items(max_items):
    method, table = Ease(regularization=2, max_items=max_items), QUERY.history.matrix().toarray()
    head = np.argsort(-table.sum(axis=0), kind="stable")[:max_items]
    expected = np.zeros(table.shape)
    expected[:, head] = regressions(table[:, head], 2)
    np.testing.assert_allclose(method.score(method.fit(TRAINING, Fitting(SEED)), QUERY), expected, atol=1e-5)


def test_a_system_with_no_solution_is_an_error_that_names_the_remedy():
    training = training_of(planted(users=1, items=30, each=30, rated=False, timed=False))
    with pytest.raises(RecsysError, match="regularization"):
        Ease(regularization=1e-12).fit(training, Fitting(SEED))
