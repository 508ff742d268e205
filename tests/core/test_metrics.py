from math import log2

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recsys.arrays import offsets
from recsys.core import metrics
from recsys.core.results import Lists


def lists_of(rows):
    items = np.array([item for row in rows for item in row], np.int32)
    return Lists(offsets([len(row) for row in rows]), items, np.zeros(len(items)))


def relevant_of(rows):
    return sparse.csr_array(np.array([[item in row for item in range(8)] for row in rows], np.float32))


# Hits at ranks 1 and 3 of five relevant; a short list with its one hit second; no list; a hit just past k.
LISTS = lists_of([[0, 7, 1], [2, 5], [], [0, 1, 2, 3]])
RELEVANT = relevant_of([{0, 1, 2, 3, 4}, {5}, {1}, {3}])


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (metrics.ndcg, [1.5 / (1.5 + 1 / log2(3)), 1 / log2(3), 0, 0]),
        (metrics.recall, [2 / 5, 1, 0, 0]),
        (metrics.precision, [2 / 3, 1 / 3, 0, 0]),
        (metrics.average_precision, [(1 + 2 / 3) / 3, 1 / 2, 0, 0]),
        (metrics.hit_rate, [1, 1, 0, 0]),
    ],
)
def test_list_metrics_match_a_worked_case(metric, expected):
    assert metric(LISTS, RELEVANT, 3) == pytest.approx(expected)
    assert metric(lists_of([[], [1]]), relevant_of([{1}, set()]), 3).tolist() == [0, 0]


def test_errors_match_a_worked_case():
    predictions, ratings = np.array([3.0, 1.0]), np.array([4.0, 4.0])
    assert metrics.rmse(predictions, ratings) == pytest.approx(5**0.5)
    assert metrics.mae(predictions, ratings) == 2


def test_coverage_and_novelty_match_a_worked_case():
    item_sizes, listed = np.array([8, 2, 1, 0, 0]), np.array([0, 0, 1, 3])
    assert metrics.catalogue_coverage(listed, item_sizes) == 3 / 4
    assert metrics.novelty(listed, item_sizes, 8) == (0 + 0 + 2 + 3) / 4


@given(
    st.lists(st.tuples(st.lists(st.integers(0, 7), unique=True), st.sets(st.integers(0, 7), min_size=1)), min_size=1),
    st.integers(1, 9),
)
def test_ndcg_equals_its_definition(users, k):
    expected = [
        sum(1 / log2(place + 2) for place, item in enumerate(listed[:k]) if item in liked)
        / sum(1 / log2(place + 2) for place in range(min(k, len(liked))))
        for listed, liked in users
    ]
    listed, liked = zip(*users, strict=True)
    assert metrics.ndcg(lists_of(listed), relevant_of(liked), k) == pytest.approx(expected)
