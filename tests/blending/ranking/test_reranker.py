import numpy as np
from planted import training_of

from recsys.blending.ranking.reranker import popularity_shifts, recent_users
from recsys.blending.ranking.retrieval import Candidates
from recsys.core.events import DAY
from recsys.testing import START, dataset_of

TWO_USERS = Candidates(np.array([0, 2, 4]), np.array([0, 1, 0, 1]))


def test_an_item_is_shifted_by_the_ratio_of_the_two_demands():
    """Trending expects ¾ and ¼ of each user; the ranker ½ and ½ of one, and ⅒ and ⁹⁄₁₀ of the other."""
    trending, scores = np.log([[3, 1, 3, 1], [1, 1, 1, 9]], dtype=np.float32)
    found = popularity_shifts(TWO_USERS, trending, scores, np.full(3, 2))
    np.testing.assert_allclose(np.exp(found), [1.52 / 0.62, 0.52 / 1.42, 1], rtol=1e-5)


def test_tastes_that_add_up_to_the_crowd_are_left_alone():
    found = popularity_shifts(TWO_USERS, np.zeros(4, np.float32), np.float32([5, 0, 1000, 1005]), np.full(2, 2))
    np.testing.assert_allclose(found, 0, atol=1e-6)


def test_popularity_is_calibrated_on_a_bounded_sample_of_the_recently_active():
    user = np.arange(50_000)
    found = recent_users(training_of(dataset_of(user, user % 7, time=START + DAY * user / 100)))
    assert 750 <= len(found) <= 1500
    assert found.min() >= 44_999
