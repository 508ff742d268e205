import numpy as np
import pytest
from planted import training_of

from recsys.core.events import Events
from recsys.members.inputs import Scale
from recsys.testing import dataset_of

TRAINING = training_of(dataset_of([0, 0, 2], [0, 1, 1], [1, 5, 3]))  # user 1 has no events, and 3 is the unknown id


def test_only_users_whose_very_history_was_fitted_on_count_as_trained():
    assert TRAINING.everyone.trained.tolist() == [0, -1, 2, -1]
    assert TRAINING.query(np.array([2, 1, 0])).trained.tolist() == [2, -1, 0]
    assert TRAINING.query(np.array([2, 1, 0]), Events.of([0], [0])).trained.tolist() == [-1, -1, 0]


@pytest.mark.parametrize(
    ("ratings", "liked"),
    [(range(1, 6), [4, 5]), (range(11), [7, 8, 9, 10]), ([0, 1], [1]), (range(100), range(50, 100))],
    ids=["stars", "out of ten", "thumbs", "continuous"],
)
def test_the_top_third_of_a_scale_is_liked_or_the_top_half_if_it_is_continuous(ratings, liked):
    ratings = np.float32(ratings)
    assert ratings[ratings >= Scale.of(ratings).liked_from].tolist() == list(liked)
