import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from tables import read_with, rows_of

from recsys.data.weights import after_returns
from recsys.errors import RecsysError


def weights(read, column, *values, **settings):
    dataset, _ = read(
        f"user;item;{column}\n" + "".join(f"u;i{n};{value}\n" for n, value in enumerate(values)), **settings
    )
    return [row[2] for row in rows_of(dataset, "weight")]


def test_counts_are_damped_and_capped(read):
    assert weights(read, "plays", 1, 10, 100, 1000, 80_000, "", 0) == [1, 2, 3, 4, 4, 1]


@pytest.mark.parametrize("thousand", ["1,000", "1.000", "1 000", "1e3"])
def test_a_count_may_have_a_thousands_mark(read, thousand):
    assert weights(read, "quantity", 10, thousand) == [2, 4]


def test_the_decimal_mark_can_be_set(read):
    assert weights(read, "quantity", 10, "1.000", decimal=".") == [2, 1]


@pytest.mark.parametrize(("column", "minute"), [("watch_time", 60), ("ms_played", 60_000), ("watchTimeMinutes", 1)])
def test_watch_time_counts_in_minutes(read, column, minute):
    assert weights(read, column, 0, minute / 2, minute, 100 * minute) == [0.5, 1, 3]


def test_a_watch_time_that_holds_dates_is_the_time(read):
    assert rows_of(read("user,item,watch_time\na,x,1970-01-02\n")[0], "time", "weight") == [("a", "x", 86_400, 1)]


def test_watch_time_may_be_a_duration():
    frame = pd.DataFrame({"user": "a", "item": ["x", "y"], "watch_time": pd.to_timedelta(["30s", "10min"])})
    assert read_with(frame)[0].events.weight.tolist() == [0.5, 2]


def test_kinds_have_weights_that_the_config_can_change(read):
    kinds = ("view", "Like", "add_to_cart", "PURCHASE", "impression")
    assert weights(read, "event", *kinds) == [1, 2, 3, 4]
    assert weights(read, "event", *kinds, "gift", kinds={"Gift": 9, "view": 0}) == [2, 3, 4, 9]


def test_an_unknown_kind_is_named(read):
    _, reading = read("user,item,event\na,x,view\nb,x,view\nc,x,teleport\n")
    assert reading.dropped == {"unknown kind 'teleport' (weigh it under [input.kinds])": 1}
    with pytest.raises(RecsysError, match=r"unknown kind 'teleport'.*\[input.kinds\]"):
        read("user,item,event\nc,x,teleport\n")


def test_a_type_column_that_holds_no_kinds_is_not_used(read):
    assert weights(read, "type", "film", "series") == [1, 1]


def test_ratings_and_kinds_share_a_table(read):
    dataset, _ = read("user,item,action,rating\na,x,buy,\na,x,review,4\nb,x,rate,2\n")
    assert rows_of(dataset, "rating", "weight") == [("a", "x", None, 4), ("a", "x", 4, 1), ("b", "x", 2, 1)]


def test_a_refund_undoes_the_purchase_and_not_the_views(read):
    dataset, _ = read("user,item,event\na,x,purchase\na,x,view\na,x,refund\nb,x,purchase\n")
    assert rows_of(dataset, "weight") == [("a", "x", 1), ("b", "x", 4)]


def test_a_return_undoes_the_latest_earlier_units_of_its_own_pair(read):
    lines = ["a,x,-5,1", "a,x,100,2", "a,x,3,3", "b,x,1,3", "a,x,-93,4", "a,x,1,5"]
    dataset, _ = read("user,item,quantity,time\n" + "\n".join(lines[::-1]))
    assert rows_of(dataset, "time", "weight") == [("a", "x", 5, 1), ("b", "x", 3, 1), ("a", "x", 2, 2)]


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(-5, 5).filter(bool)), min_size=1))
def test_returns_agree_with_a_stack_of_units(lines):
    stacks = {pair: [] for pair, _ in lines}
    for row, (pair, units) in enumerate(lines):
        stacks[pair] = stacks[pair] + [row] * units if units > 0 else stacks[pair][:units]
    expected = [stacks[pair].count(row) for row, (pair, _) in enumerate(lines)]
    pair, units = np.array(lines).T
    assert after_returns(pair, np.arange(len(lines)), units.astype(float)).tolist() == expected
