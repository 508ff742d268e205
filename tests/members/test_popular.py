import numpy as np
import pytest
from planted import START, dataset_of, training_of

from recsys.events import DAY
from recsys.members.contract import Fitting
from recsys.members.popular import Popular


def scores(dataset, repeats=False, **settings):
    method, training = Popular(**settings), training_of(dataset, repeats=repeats)
    return method.score(method.fit(training, Fitting()), training.query(np.arange(1)))[0]


def test_without_time_the_score_counts_distinct_users():
    found = scores(dataset_of([0, 0, 0, 1, 2], [0, 0, 0, 1, 1]))
    np.testing.assert_allclose(np.exp(found), [1.5, 2.5, 0.5], rtol=1e-6)


def test_an_event_that_is_one_half_life_old_counts_half():
    dataset = dataset_of([0, 1], [0, 1], time=[START, START + DAY])
    np.testing.assert_allclose(np.exp(scores(dataset, half_lives=(1,))), [1, 1.5, 0.5], rtol=1e-6)


@pytest.mark.parametrize("unit", [1, DAY])
def test_a_new_hit_overtakes_an_old_bestseller_at_any_pace(unit):
    dataset = dataset_of(np.arange(5000), np.arange(5000) >= 4500, time=START + unit * np.arange(5000.0))
    assert scores(dataset).argmax() == 1
    assert scores(dataset, half_lives=()).argmax() == 0


def test_low_ratings_count_only_if_asked_for():
    dataset = dataset_of([0, 1, 2], [0, 0, 1], rating=[1, 1, 5])
    assert scores(dataset).argmax() == 1
    assert scores(dataset, liked_only=False).argmax() == 0


def test_regulars_count_only_where_lists_may_repeat():
    dataset = dataset_of([0, 0, 1, 1, 2], [0, 0, 0, 0, 1], time=np.full(5, START))
    assert scores(dataset).argmax() == 1
    assert scores(dataset, repeats=True).argmax() == 0
