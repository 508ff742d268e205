import numpy as np
from planted import training_of

from recsys.members.parts.recency import decay, span_of_newest, steps_back
from recsys.testing import START, dataset_of


def test_events_of_one_basket_share_their_steps_back():
    history = training_of(dataset_of([0, 0, 0, 0, 2, 2], np.arange(6), time=[1, 2, 2, 3, 3, 3])).history
    np.testing.assert_equal(steps_back(history), [3, 1.5, 1.5, 0, 0.5, 0.5])


def test_a_span_is_the_age_of_the_oldest_among_the_newest_events():
    training = training_of(dataset_of(np.arange(101), np.zeros(101, int), time=START + 10 * np.arange(101)))
    np.testing.assert_allclose(span_of_newest(training, np.array([0.1, 1])), [100, 1000])


def test_a_span_is_not_zero_where_most_events_share_the_last_timestamp():
    training = training_of(dataset_of(np.arange(10), np.zeros(10, int), time=[START - 8] + [START] * 9))
    assert span_of_newest(training, 0.1) == 4


def test_an_event_newer_than_now_counts_in_full():
    np.testing.assert_allclose(decay(np.array([-1e9, 0, 20]), 10), [1, 1, 0.25])
