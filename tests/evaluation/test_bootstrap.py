import numpy as np
import pytest
from planted import SEED

from recsys.evaluation.bootstrap import PerUserMetric


def test_a_metric_weighs_users_by_their_rows():
    assert PerUserMetric.of(np.array([4, 4, 4, 9]), np.array([1, 1, 1, 13]), root=True).value == 2


@pytest.mark.parametrize("users", [400, 40_000])
def test_resamples_spread_by_the_standard_error_over_users_and_not_over_rows(users):
    ratios = []
    for values in np.random.default_rng(SEED + 1).normal(size=(5, users)):
        metric = PerUserMetric.of(np.repeat(np.arange(users), 9), np.repeat(values, 9))
        ratios.append(metric.resampled().std() / (values.std() / users**0.5))
    assert np.mean(ratios) == pytest.approx(1, rel=0.1)


def test_metrics_of_the_same_users_are_resampled_together():
    users, values = np.arange(50), np.random.default_rng(SEED + 1).normal(size=50)
    higher, lower = PerUserMetric.of(users, values + 1), PerUserMetric.of(users, values)
    assert higher.resampled() - lower.resampled() == pytest.approx(1)
