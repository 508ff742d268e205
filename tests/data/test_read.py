from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from planted import training_of
from tables import CLEAN, read_with, rows_of

from recsys.core.events import History
from recsys.data.read import read_dataset
from recsys.errors import RecsysError
from recsys.training.split import Split


def history_of(dataset):
    return History.of(dataset.events, dataset.users.size, dataset.items.size)


def rated(*ratings):
    return "user;item;rating\n" + "".join(f"u{n};i;{rating}\n" for n, rating in enumerate(ratings))


@pytest.mark.parametrize(
    "header",
    [
        "userId,movieId,rating,timestamp",
        "CustomerID,StockCode,Stars,InvoiceDate",
        "User-ID,ISBN,Book-Rating,Date",
        "reviewerID,asin,overall,unixReviewTime",
        "USER,MOVIE_ID,Rating (1-5),created_at",
    ],
)
def test_usual_names_are_known_in_any_order(read, header):
    names = ",".join(header.split(",")[::-1])
    assert rows_of(read(f"note,{names}\nhi,100,4,i,u\nho,200,5,j,u\n")[0]) == [("u", "i", 4, 100), ("u", "j", 5, 200)]


def test_an_id_is_preferred_to_a_name(read):
    assert rows_of(read("customer,customer_id,product,sku\nAnn,1,Tea,2\n")[0], "row") == [("1", "2", 2)]


def test_two_columns_that_fit_one_role_need_a_choice(read):
    text = "customer_id,account_id,item,score\na,b,x,1\nc,d,y,2\n"
    with pytest.raises(RecsysError, match=r'customer_id, account_id could be the user.*user = "customer_id"'):
        read(text)
    dataset, _ = read(text, columns={"user": "account_id", "rating": ""})
    assert rows_of(dataset, "rating") == [("b", "x", None), ("d", "y", None)]


def test_a_configured_column_that_is_missing_is_an_error(read):
    with pytest.raises(RecsysError, match=r"rating = 'mark'.*user_id, item_id, rating, timestamp"):
        read(CLEAN, columns={"rating": "mark"})


def test_with_no_header_a_third_column_of_times_is_no_rating(read):
    assert rows_of(read("1,2,1700000000\n1,3,1700000005\n")[0])[1] == ("1", "3", None, 1700000005)


def test_a_date_and_a_time_of_day_are_joined(read):
    assert rows_of(read("user,item,date,time\na,x,1970-01-02,00:01:40\n")[0], "time") == [("a", "x", 86500)]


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


@pytest.mark.parametrize("rows", ["u1,i1,2,100\nu1,i1,5,200\n", "u1,i1,5,200\nu1,i1,2,100\n", "u1,i1,2\nu1,i1,5\n"])
def test_the_later_rating_of_a_pair_wins(read, rows):
    assert history_of(read(rows)[0]).rating.tolist() == [5]


def test_repeated_clicks_add_up(read):
    dataset, reading = read("user,item\n" + "a,x\n" * 3 + "a,y\n")
    assert history_of(dataset).weight.tolist() == [3, 1]
    assert reading.facts()["Repeats"].startswith("50.0%")


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (["0.5", "4.5", "5"], [0.5, 4.5, 5]),
        (["0", "10", "7"], [0, 10, 7]),
        (["0", "1", "1"], [0, 1, 1]),
        (["0.25", "1", "0"], [0.25, 1, 0]),
        (["-9.95", "−2", "8.125"], [-9.95, -2, 8.125]),
        (["3,5", "4", "-0,25"], [3.5, 4, -0.25]),
        (["3,125", "4,250"], [3.125, 4.25]),
        (["1", "", "NA", "NaN", "5"], [1, None, None, None, 5]),
    ],
)
def test_ratings_keep_their_scale_and_an_empty_one_is_an_unrated_event(read, written, meant):
    dataset, reading = read(rated(*written))
    assert [row[2] for row in rows_of(dataset)] == meant
    assert reading.dropped == {}


def test_ratings_that_are_all_alike_are_bare_events(read):
    dataset, reading = read(rated(1, 1, 1.0))
    assert not dataset.rated
    assert reading.facts()["Feedback"] == "events without ratings, since every rating is 1"


def test_a_few_bad_ratings_are_set_aside_with_their_rows(read):
    dataset, reading = read(rated(1, "abc", 2, "inf", 3, "1e999", 4))
    assert dataset.events.rating.tolist() == [1, 2, 3, 4]
    assert reading.set_aside["row"].tolist() == [3, 5, 7]
    assert reading.set_aside.loc[0, ["reason", "values"]].tolist() == [
        "rating is not a number",
        "user=u1, item=i, rating=abc",
    ]


def test_mostly_bad_ratings_fail_with_row_numbers(read):
    with pytest.raises(RecsysError, match=r"3 of the 4 rows .* rating is not a number, in rows 2, 4, 5"):
        read(rated("good", 1, "bad", "good"))


def test_a_wild_rating_does_not_stretch_the_scale(read):
    dataset, reading = read(rated(*[4, 5] * 20, 1, 55, -99))
    assert sorted(set(dataset.events.rating)) == [1, 4, 5]
    assert reading.set_aside["row"].tolist() == [43, 44]
    assert read(rated(*[4, 5] * 20, 55), scale=(0, 100))[1].dropped == {}
    assert read(rated(-1, 4, 5), scale=(1, 5))[0].events.rating.tolist() == [4, 5]


def test_an_event_with_no_time_is_the_oldest_and_a_bad_time_is_set_aside(read):
    dataset, reading = read("user,item,time\na,x,200\nb,x,\nc,x,100\nd,x,soon\n")
    assert dataset.events.time.tolist() == [200, 100, 100]
    assert reading.dropped == {"unreadable time": 1}
    assert "1 with no time" in reading.facts()["Time span"]


def test_exclusions_leave_no_trace(file):
    events = file("user,item,rating\n42,x,1\n42,y,abc\n42,y\nb,POST,2\nb,x,3\nc,x,4\n")
    items, users = file("item,kind\nPOST,fee\nx,toy\n", "items"), file("user,age\n42,30\nb,40\n", "users")
    dataset, reading = read_with(events, items, users, exclude_users=[42], exclude_items=["POST"])
    assert (dataset.users.ids.to_pylist(), dataset.items.ids.to_pylist()) == (["b", "c"], ["x"])
    assert reading.dropped == {"wrong number of fields": 1, "excluded user": 2, "excluded item": 1}
    assert reading.set_aside["values"].tolist() == [""]


def test_a_window_counts_back_from_the_newest_event(read):
    dataset, reading = read("user,item,date\na,x,2020-01-01\nb,y,2020-01-08\nc,z,2020-01-15\n", window_days=7)
    assert dataset.users.ids.to_pylist() == ["b", "c"]
    assert reading.dropped == {"older than the window of 7 days": 1}
    with pytest.raises(RecsysError, match="window_days needs a time column"):
        read("user,item\na,x\n", window_days=7)


SHOP = """InvoiceNo,StockCode,Description,Quantity,InvoiceDate,UnitPrice,CustomerID,Country
900,10A,damaged,1,2021-03-01 08:00:00,2.5,,France
901,10A,RED MUG,10,2021-03-01 09:00:00,2.5,501,France
901,20,"BAG, LARGE",70000,2021-03-01 09:00:00,1.5,501,France
C902,20,"BAG, LARGE",-70000,2021-03-01 09:10:00,1.5,501,France
903,10A,RED MUG ,1,2021-03-02 09:00:00,2.5,502,Spain
903,30,,100,2021-03-02 09:00:00,0.5,502,Spain
"""


def test_invoice_lines_need_no_config(read):
    dataset, reading = read(SHOP)
    assert rows_of(dataset, "weight", "units") == [
        ("501", "10A", 2, 10),
        ("501", "20", 4, 70_000),
        ("501", "20", -1, -70_000),
        ("502", "10A", 1, 1),
        ("502", "30", 3, 100),
    ]
    assert reading.dropped == {"no user id": 1}
    assert dataset.titles.to_pylist() == ["RED MUG", "BAG, LARGE", None]
    assert dataset.basket[0] != dataset.basket[3] == dataset.basket[4]


def test_the_facts_say_how_the_table_was_read(read):
    facts = read(SHOP)[1].facts()
    assert facts.pop("Source").endswith("(utf-8 text, separated by commas)")
    assert facts == {
        "Columns": "user = CustomerID; item = StockCode; time = InvoiceDate (ISO dates); count = Quantity; "
        "basket = InvoiceNo; title = Description; not used: UnitPrice, Country",
        "Rows": "6 read, 5 kept",
        "Left out": "1 no user id",
        "Feedback": "events without ratings, weighted 1 to 4 by count",
        "Negative feedback": "returns: 1; user-item pairs that are never listed: 1",
        "Time span": "2021-03-01 09:00 to 2021-03-02 09:00 UTC, 1.0 days",
        "Size": "2 users, 3 items, 2.5 events for each user",
        "Sparsity": "33.33% of all user-item pairs have no event",
        "Repeats": "20.0% of the events repeat a user-item pair",
    }


def test_the_titles_of_reviews_are_not_the_titles_of_items():
    frame = pd.DataFrame({"user": ["a", "b", "c"], "item": "x", "title": ["Loved it", "Awful", "Fine"]})
    assert read_with(frame)[0].titles is None


def test_a_title_is_the_item_where_there_is_no_id(read):
    assert rows_of(read("user,title,rating\na,Heat,4\nb,Up,5\n")[0], "rating") == [("a", "Heat", 4), ("b", "Up", 5)]


def test_forgotten_users_are_left_out_of_events_features_and_rows_set_aside(tmp_path):
    rows = [f"u{n},i{n % 3},{n % 5 + 1}" for n in range(20)] + ["Ann Lee,i1,5", "Ann Lee,i2,bad", "Ann Lee,i0,4,extra"]
    (tmp_path / "events.csv").write_text("\n".join(["user_id,item_id,rating", *rows, "u1,i0,4,extra"]))
    users = pd.DataFrame({"user_id": ["u1", "Ann Lee", "gone", "gone too"], "age": [30, 40, 50, 60]})

    def forgotten(ids):
        return np.isin(ids.to_pylist(), ["Ann Lee", "gone", "gone too"])

    dataset, reading = read_dataset(tmp_path / "events.csv", None, users, forgotten=forgotten)
    assert set(dataset.users.ids.to_pylist()) == {f"u{n}" for n in range(20)}
    assert reading.dropped["excluded user"] == 2
    assert reading.set_aside["values"].tolist() == ["", "u1,i0,4,extra"]


def daily(*further):
    """An event on each of a hundred days of 2020, and some further ones."""
    times = [*pd.date_range("2020-01-01", periods=100), *further]
    return pd.DataFrame({"user": np.arange(len(times)) % 9, "item": np.arange(len(times)), "time": times})


def test_a_handful_of_events_in_the_future_are_set_aside_and_many_are_left_to_the_checks():
    ahead = pd.Timestamp.now() + pd.Timedelta(days=3)
    dataset, reading = read_with(daily(ahead, ahead), window_days=200)
    assert dataset.fingerprint == read_with(daily())[0].fingerprint
    assert reading.set_aside["reason"].tolist() == ["time lies in the future"] * 2
    assert len(read_with(daily(*[ahead] * 20))[0].events) == 120


def test_a_dislike_in_the_future_still_counts():
    frame = daily(pd.Timestamp.now() + pd.Timedelta(days=3)).assign(event=["view"] * 100 + ["dislike"])
    events = read_with(frame, window_days=30)[0].events
    assert events.time[events.negative].tolist() == [pd.Timestamp("2020-04-09").timestamp()]


def test_one_event_long_after_the_rest_moves_no_window_and_no_cut():
    frame = daily(pd.Timestamp("2024-01-01"))
    assert len(read_with(frame, window_days=30)[0].events) == 32
    dataset = read_with(frame)[0]
    assert Split(dataset, test=timedelta(days=10)).test.held_out.sum() == 11
    assert training_of(dataset).now == pd.Timestamp("2020-04-09").timestamp()


def test_a_refusal_shows_a_value_that_failed_and_its_column(read):
    with pytest.raises(RecsysError, match=r"not a number, in rows 2, 3 \(the first has 'good' in stars\)"):
        read("user,item,stars\na,x,good\nb,x,bad\nc,x,4\n")


@pytest.mark.parametrize(("known", "user"), [([], "s1"), (["ann"], "(anonymous) s1")])
def test_a_forgotten_anonymous_session_is_left_out(known, user):
    sessions = [f"s{n % 4}" for n in range(40)]
    table = pd.DataFrame({"user_id": known + [None] * (40 - len(known)), "session_id": sessions, "item_id": range(40)})
    assert user in read_dataset(table)[0].users.ids.to_pylist()
    dataset, reading = read_dataset(table, forgotten=lambda ids: np.isin(ids.to_pylist(), [user]))
    assert user not in dataset.users.ids.to_pylist()
    assert reading.dropped["excluded user"] == 10
