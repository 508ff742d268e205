import numpy as np
from planted import START, dataset_of, training_of

from recsys.blending.ranking.balance import likely_visitors, shifts
from recsys.blending.ranking.candidates import Candidates
from recsys.core.events import DAY


def two_users(trending):
    item = np.array([0, 1, 0, 1])
    return Candidates(np.array([0, 2, 4]), item, {"/trending": np.log(trending, dtype=np.float32)[item]}, {})


def test_an_item_is_shifted_by_the_ratio_of_the_two_demands():
    """Trending expects ¾ and ¼ of each user; the ranker ½ and ½ of one, and ⅒ and ⁹⁄₁₀ of the other."""
    candidates = two_users([3, 1])
    found = shifts(candidates, np.log([1, 1, 1, 9], dtype=np.float32), candidates.item, np.full(3, 2))
    np.testing.assert_allclose(np.exp(found), [1.52 / 0.62, 0.52 / 1.42, 1], rtol=1e-5)


def test_tastes_that_add_up_to_the_crowd_are_left_alone():
    candidates = two_users([1, 1])
    found = shifts(candidates, np.float32([5, 0, 1000, 1005]), candidates.item, np.full(2, 2))
    np.testing.assert_allclose(found, 0, atol=1e-6)


def test_likely_visitors_are_a_bounded_sample_of_the_recently_active():
    user = np.arange(50_000)
    found = likely_visitors(training_of(dataset_of(user, user % 7, time=START + DAY * user / 100)))
    assert 750 <= len(found) <= 1500
    assert found.min() >= 44_999
