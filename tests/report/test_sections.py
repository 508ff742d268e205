import numpy as np
import pytest
from planted import training_of
from scipy import sparse

from recsys.core.events import Events
from recsys.core.results import BLEND, TRENDING, Lists
from recsys.evaluation.evaluate import Evaluation, ListResults, RatingResults
from recsys.report import sections
from recsys.testing import dataset_of

TRAINING = training_of(dataset_of([0, 1, 0], [0, 0, 1], [1, 5, 3], item_features=np.zeros((3, 0))))


def test_recall_by_item_counts_the_relevant_items_that_were_listed():
    relevant = sparse.csr_array(np.array([[0, 1, 1, 0], [1, 1, 0, 0]], np.float32))
    lists = {
        BLEND: Lists(np.array([0, 2, 3]), np.array([0, 1, 0]), np.zeros(3)),
        TRENDING: Lists(np.array([0, 1, 1]), np.array([2]), np.zeros(1)),
    }
    _, by_item = sections.activity(Evaluation(None, ListResults.of(TRAINING, np.arange(2), relevant, lists, 2)))
    assert {row.label: row.figures for row in by_item.rows} == {
        "new": ["0.000", "1.000", "1"],
        "rare": ["0.500", "0.000", "2"],
        "popular": ["1.000", "0.000", "1"],
    }


def test_it_is_the_errors_that_are_correlated_and_not_the_predictions():
    truth, errors = Events.of([0, 0, 1], [0, 1, 2], [1, 3, 5]), np.array([0.1, -0.1, 0.1])
    predictions = {"over": truth.rating + errors, "under": truth.rating - errors, BLEND: truth.rating}
    (grid,) = sections.correlation(Evaluation(RatingResults.of(TRAINING, truth, predictions, {}), None))
    assert (grid.names, grid.values[1, 0]) == (["over", "under"], pytest.approx(-1))
