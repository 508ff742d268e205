import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from recsys.core.events import Events, History

COLUMNS = ["user", "item", "rating", "weight", "time"]
small = st.integers(0, 4)
rows = st.lists(st.tuples(small, small, st.sampled_from([1.0, 2.5, np.nan]), st.integers(1, 3), small), min_size=1)


def events_of(rows):
    return Events.of(*np.array(rows, float).reshape(-1, 5).T)


def entries(history):
    return np.column_stack([getattr(history, name) for name in [*COLUMNS, "count"]])


def test_the_latest_rating_wins_and_counts_add_up():
    history = History.of(events_of([(0, 1, 5, 1, 200), (0, 1, 2, 3, 100), (0, 2, 1, 1, 0), (0, 2, 4, 1, 0)]), 1, 3)
    assert entries(history).tolist() == [[0, 2, 4, 2, 0, 2], [0, 1, 5, 4, 200, 2]]


@given(rows)
def test_histories_equal_a_group_by(rows):
    table = (
        pd.DataFrame(rows, columns=COLUMNS).sort_values("time", kind="stable").assign(count=1, place=range(len(rows)))
    )
    rules = {"rating": "last", "weight": "sum", "time": "max", "count": "sum", "place": "max"}
    merged = table.groupby(["user", "item"], as_index=False).agg(rules).sort_values(["user", "place"])
    np.testing.assert_array_equal(entries(History.of(events_of(rows), 5, 5)), merged.drop(columns="place"))


@given(rows, rows)
def test_extending_with_newer_events_equals_reading_them_all(old, new):
    new = [(*row[:4], row[4] + 5) for row in new]
    extended = History.of(events_of(old), 5, 5).extended(events_of(new))
    np.testing.assert_array_equal(entries(extended), entries(History.of(events_of(old + new), 5, 5)))
