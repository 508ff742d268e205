import numpy as np
import pandas as pd
import pytest
from planted import training_of
from shop import model_of
from tables import read_with, rows_of

from recsys.data.read import read_dataset


def test_ids_stay_as_written(read):
    ids = ["007", "7", "NA", "null", "None", "nan", "12345678901234567890123", "Иван", "東京", "1e5", "=1+1"]
    dataset, _ = read("user,item\n" + "".join(f"{one},{one}\n" for one in ids))
    assert rows_of(dataset, "weight") == [(one, one, 1) for one in ids]
    assert dataset.users.ids.to_pylist() == sorted(ids)


def test_long_ids_stay_apart_beside_an_empty_one(read):
    dataset, reading = read("user,item\n9007199254740993,a\n,a\n9007199254740992,a\nb, \n")
    assert dataset.users.ids.to_pylist() == ["9007199254740992", "9007199254740993"]
    assert (reading.rows_read, reading.dropped) == (4, {"no user id": 1, "no item id": 1})
    assert reading.set_aside.empty


def test_ids_that_pandas_wrote_as_floats_are_the_whole_numbers(read):
    assert read("user,item\n17850.0,a\n17850,b\n1.5,c\n")[0].users.ids.to_pylist() == ["1.5", "17850"]


@pytest.mark.parametrize(("known", "user"), [([], "s1"), (["ann"], "(anonymous) s1")])
def test_a_forgotten_anonymous_session_is_left_out(known, user):
    sessions = [f"s{n % 4}" for n in range(40)]
    table = pd.DataFrame({"user_id": known + [None] * (40 - len(known)), "session_id": sessions, "item_id": range(40)})
    assert user in read_dataset(table)[0].users.ids.to_pylist()
    dataset, reading = read_dataset(table, forgotten=lambda ids: np.isin(ids.to_pylist(), [user]))
    assert user not in dataset.users.ids.to_pylist()
    assert reading.dropped["excluded user"] == 10


def visits(placeholder, users=60, anonymous=600, **groups):
    """Each user has four rows, and the anonymous rows come in groups of three."""
    user = [*np.repeat([f"u{n}" for n in range(users)], 4), *[placeholder] * anonymous]
    n = np.arange(len(user))
    return pd.DataFrame({"user_id": user, "item_id": n % 7} | dict.fromkeys(groups, (n - 4 * users) // 3))


@pytest.mark.parametrize("placeholder", ["NA", "Guest", "0", "-1", "(not set)", "web-shop", None])
def test_a_placeholder_s_rows_are_grouped_into_users_who_get_no_list(placeholder):
    dataset, reading = read_with(visits(placeholder, order_id=True))
    training = training_of(dataset)
    assert sorted(training.history.sizes[:-1]) == [3] * 200 + [4] * 60
    assert "600 rows with" in reading.facts()["Anonymous"]
    assert set(model_of(dataset, []).everyone()) == {f"u{n}" for n in range(60)}


def test_a_session_groups_anonymous_rows_before_an_order_does():
    dataset, reading = read_with(visits("NA", session_id=True).assign(order_id=1))
    assert len(dataset.users) == 260
    assert "grouped into 200 users by session_id" in reading.facts()["Anonymous"]


def test_anonymous_rows_in_no_session_or_order_are_left_out():
    dataset, reading = read_with(visits("guest"))
    assert (len(dataset.users), reading.dropped) == (60, {"anonymous, with no session or order": 600})


def test_where_no_one_is_identified_the_orders_are_the_users():
    dataset, _ = read_with(visits("guest", users=0, anonymous=30, order_id=True))
    assert dataset.users.ids.to_pylist() == [str(n) for n in range(10)]


@pytest.mark.parametrize(("user", "users", "rows"), [("ann", 10, 200), ("0", 4, 60), ("0", 60, 30), ("NA", 60, 8)])
def test_a_real_user_stays_one_however_heavy_or_oddly_named(user, users, rows):
    dataset, reading = read_with(visits(user, users, rows, order_id=True))
    assert len(dataset.users) == users + 1
    assert "Anonymous" not in reading.facts()


def test_the_setting_overrules_the_guess():
    assert len(read_with(visits("guest"), anonymous_users=[])[0].users) == 61
    assert len(read_with(visits(7, anonymous=6, order_id=True), anonymous_users=[7])[0].users) == 62
