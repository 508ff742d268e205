from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import planted

from recsys.core.events import DAY
from recsys.errors import RecsysError
from recsys.testing import dataset_of
from recsys.training.split import Holdouts, Split


@given(st.sampled_from(["time", "last", "random"]), st.integers(0, 50), st.integers(1, 12))
def test_no_fold_answers_its_own_rows_and_no_holdout_touches_the_test(strategy, seed, count):
    split = Split(planted(users=30, each=8, seed=seed), strategy)
    holdouts = split.holdouts(Holdouts(count))
    assert holdouts
    assert sum(fold.held_out for fold in [split.test, *holdouts]).max() == 1
    for fold in [split.test, *holdouts]:
        assert not (fold.fit & (fold.held_out | split.test.held_out)).any()


def test_a_time_split_answers_the_newest_rows():
    data = planted()
    split, time = Split(data), data.events.time
    assert split.test.held_out.mean() == pytest.approx(0.1, abs=0.002)
    for fold in [split.test, *split.holdouts(Holdouts(3))]:
        assert time[fold.fit].max() < time[fold.held_out].min()


def test_a_duration_holds_out_that_many_days():
    data = dataset_of(np.arange(100) % 7, np.arange(100), time=DAY * np.arange(1, 101))
    assert np.flatnonzero(Split(data, "time", timedelta(days=7)).test.held_out).tolist() == list(range(93, 100))


def test_events_that_share_one_timestamp_are_split_alike_every_time():
    data = dataset_of(np.arange(1000) % 50, np.arange(1000) // 50, time=np.full(1000, DAY))
    answer = Split(data, "time").test.held_out
    assert 50 < answer.sum() < 150
    assert (answer == Split(data, "time").test.held_out).all()


def test_a_random_split_keeps_a_pair_on_its_side_as_the_data_grows_or_repeats():
    events = planted().events
    early = Split(dataset_of(events.user[:1000], events.item[:1000]), "random").test.held_out
    later = Split(dataset_of(np.tile(events.user, 2), np.tile(events.item, 2)), "random").test.held_out
    assert (later[:1000] == early).all()
    assert (later[: len(events)] == later[len(events) :]).all()


def test_a_last_split_holds_out_the_last_event_or_basket_but_never_the_only_one():
    data = dataset_of([0] * 20 + [1], np.arange(21), time=[*range(20, 0, -1), 5])
    assert np.flatnonzero(Split(data, "last").test.held_out).tolist() == [0]
    baskets = replace(data, basket=np.arange(21, dtype=np.int32) // 3)
    assert np.flatnonzero(Split(baskets, "last").test.held_out).tolist() == [0, 1, 2]


def test_a_split_that_cannot_be_made_says_why():
    with pytest.raises(RecsysError, match="needs timestamps"):
        Split(planted(timed=False), "time")
    with pytest.raises(RecsysError, match="no rows to test on"):
        Split(dataset_of(np.arange(30), np.arange(30)), "last")


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_the_test_of_twenty_rows_is_never_empty(first):
    split = Split(dataset_of(first + np.arange(20) // 4, np.arange(20) % 7), "random", 0.02)
    assert 1 <= split.test.held_out.sum() == 20 - split.test.fit.sum() <= 5
