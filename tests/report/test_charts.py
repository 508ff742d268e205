import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import dataset_of, training_of
from scipy import sparse

from recsys.core.events import Events
from recsys.core.results import BLEND, TRENDING, Lists
from recsys.evaluation.evaluate import Evaluation, ListTest, RatingTest
from recsys.report import groups, members
from recsys.report.charts import Axis


def test_an_axis_runs_between_round_numbers():
    axis = Axis.over([0.873, 0.941])
    assert list(axis.ticks.values()) == ["0.86", "0.88", "0.90", "0.92", "0.94", "0.96"]
    assert (axis.across(0.885), axis.down(0.885)) == ("25.00%", "75.00%")


@given(st.lists(st.floats(-1e9, 1e9).map(lambda value: round(value, 6)), min_size=1))
def test_every_value_lies_on_its_axis_whose_ticks_are_few_and_distinct(values):
    axis = Axis.over(values)
    assert all(0 <= float(axis.across(value).rstrip("%")) <= 100 for value in values)
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 6


TRAINING = training_of(dataset_of([0, 1, 0], [0, 0, 1], [1, 5, 3], item_features=np.zeros((3, 0))))


def test_recall_by_item_counts_the_liked_items_that_were_listed():
    relevant = sparse.csr_array(np.array([[0, 1, 1, 0], [1, 1, 0, 0]], np.float32))
    lists = {
        BLEND: Lists(np.array([0, 2, 3]), np.array([0, 1, 0]), np.zeros(3)),
        TRENDING: Lists(np.array([0, 1, 1]), np.array([2]), np.zeros(1)),
    }
    _, by_item = groups.activity(Evaluation(None, ListTest.of(TRAINING, np.arange(2), relevant, lists, 2)))
    assert {row.label: row.figures for row in by_item.rows} == {
        "new": ["0.000", "1.000", "1"],
        "rare": ["0.500", "0.000", "2"],
        "popular": ["1.000", "0.000", "1"],
    }


def test_it_is_the_errors_that_are_correlated_and_not_the_predictions():
    truth, errors = Events.of([0, 0, 1], [0, 1, 2], [1, 3, 5]), np.array([0.1, -0.1, 0.1])
    predictions = {"over": truth.rating + errors, "under": truth.rating - errors, BLEND: truth.rating}
    (grid,) = members.likeness(Evaluation(RatingTest.of(TRAINING, truth, predictions, {}), None))
    assert (grid.names, grid.values[1, 0]) == (["over", "under"], pytest.approx(-1))
