import numpy as np
import pytest
from planted import SEED, planted, training_of

from recsys.arrays import unpack
from recsys.members import cooccurrence
from recsys.members.contract import Fitting
from recsys.members.cooccurrence import Cooccurrence
from recsys.testing import dataset_of


def related(dataset, **settings):
    return unpack("related", Cooccurrence(**settings).fit(training_of(dataset), Fitting(SEED))).toarray()


def test_relatedness_is_the_excess_over_independence():
    """All four users have item 2. Two have items 0 and 1, where independence gives 2 · 2 / 4 = 1."""
    found = related(dataset_of([0, 0, 1, 1, 0, 1, 2, 3], [0, 1, 0, 1, 2, 2, 2, 2]), shrinkage=3)
    np.testing.assert_allclose(found[:3, :3], [[0, 1 / 5, 0], [1 / 5, 0, 0], [0, 0, 0]], rtol=1e-6)


def test_the_strongest_relations_are_those_of_a_dense_calculation_whatever_the_blocks(monkeypatch):
    monkeypatch.setattr(cooccurrence, "BLOCK", 500)
    dataset = planted(rated=False)
    taken = training_of(dataset).history.matrix().toarray()
    counts = taken.sum(axis=0)
    expected = (taken.T @ taken - np.outer(counts, counts) / 200) / np.sqrt(np.outer(counts + 10, counts + 10))
    np.fill_diagonal(expected, 0)
    found = related(dataset, neighbors=5, shrinkage=10)
    assert np.count_nonzero(found, axis=1).max() == 5
    np.testing.assert_allclose(found[found > 0], expected[found > 0], atol=1e-6)
    np.testing.assert_allclose(np.sort(found)[:, -5:], np.sort(expected)[:, -5:], atol=1e-6)


def test_a_long_history_is_cut_into_even_windows_by_time():
    training = training_of(dataset_of([0] * 7 + [1], [*range(7), 0], time=np.arange(8, 0, -1)))
    stretches = Cooccurrence(stretch=3).windows(training).items.toarray()
    assert [np.flatnonzero(row).tolist() for row in stretches] == [[4, 5, 6], [2, 3], [0, 1], [0]]


def test_without_time_the_order_of_a_sorted_file_relates_nothing():
    user, item = np.indices((100, 20)).reshape(2, -1)
    found = related(dataset_of(user, item), stretch=10, shrinkage=0)
    assert found.max() < 0.2


def test_one_large_basket_does_not_decay():
    user, item = np.r_[[0] * 200, 1, 1, 2], np.r_[range(200), 0, 200, 201]
    training, method = training_of(dataset_of(user, item, time=np.full(203, 1e9))), Cooccurrence(shrinkage=0)
    state = method.fit(training, Fitting(SEED))
    assert method.score(state, training.query(np.array([0])))[0, 200] == pytest.approx((1 - 2 / 7) / 2**0.5)


@pytest.mark.parametrize(
    "setting", [{"stretch": 5}, {"shrinkage": 0}, {"neighbors": 2}, {"half_life": 1}, {"liked_only": False}]
)
def test_every_setting_changes_the_scores(setting):
    training = training_of(planted())
    usual, changed = (
        method.score(method.fit(training, Fitting(SEED)), training.query(np.arange(5)))
        for method in (Cooccurrence(), Cooccurrence(**setting))
    )
    assert not np.allclose(usual, changed)
