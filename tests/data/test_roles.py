import json
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from tables import CLEAN, read_with, rows_of

from recsys.errors import RecsysError

START = 1_709_251_200  # 2024-03-01


@pytest.fixture
def log():
    """Sixty events, in which every user and every item recurs."""
    n = np.arange(60)
    return pd.DataFrame(
        {"user": 100 + n % 7, "item": 5000 + n % 13, "rating": [5, 4, 3, 5, 2, 4] * 10, "time": START + n * 86_400}
    )


def expected(log, *columns):
    ids = log[["user", "item"]].astype(str)
    return list(zip(ids["user"], ids["item"], *(log[name] for name in columns), strict=True))


def bare(frame, sep=","):
    return frame.to_csv(index=False, header=False, sep=sep)


def dates(log, notation="%Y-%m-%dT%H:%M:%SZ"):
    return pd.to_datetime(log["time"], unit="s").dt.strftime(notation)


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


def test_the_titles_of_reviews_are_not_the_titles_of_items():
    frame = pd.DataFrame({"user": ["a", "b", "c"], "item": "x", "title": ["Loved it", "Awful", "Fine"]})
    assert read_with(frame)[0].titles is None


def test_a_title_is_the_item_where_there_is_no_id(read):
    assert rows_of(read("user,title,rating\na,Heat,4\nb,Up,5\n")[0], "rating") == [("a", "Heat", 4), ("b", "Up", 5)]


@pytest.mark.parametrize("order", ["user time item rating", "time user item rating", "user item time rating"])
def test_with_no_header_dates_are_the_time_wherever_they_stand(read, log, order):
    dataset, _ = read(bare(log.assign(time=dates(log))[order.split()]))
    assert rows_of(dataset) == expected(log, "rating", "time")


def test_with_no_header_a_code_is_not_a_rating_nor_a_long_id_a_time(read, log):
    log["item"] += 214_500_000
    clicks = log.assign(time=dates(log), rating=log.index % 3)[["user", "time", "item", "rating"]]
    dataset, _ = read(bare(clicks))
    assert rows_of(dataset, "time") == expected(log, "time")
    assert not dataset.rated


@pytest.mark.parametrize("order", ["user item rating kind time", "user kind item time"])
def test_with_no_header_a_category_a_kind_and_a_time_are_told_apart(read, log, order):
    log = log.assign(rating=log["item"] * 3, kind=["pv", "buy"] * 30, weight=[1, 4] * 30)
    dataset, _ = read(bare(log[order.split()]))
    assert rows_of(dataset, "weight", "time") == expected(log, "weight", "time")
    assert not dataset.rated


@pytest.mark.parametrize("notation", ["%Y-%m-%d 01:00:00 +0100", "[%d/%b/%Y:01:00:00 +0100]"])
def test_where_spaces_separate_fields_a_time_may_take_several(read, log, notation):
    lines = [
        f"{user} {when} {item}\n" for user, when, item in zip(log.user, dates(log, notation), log.item, strict=True)
    ]
    assert rows_of(read("".join(lines))[0], "time") == expected(log, "time")


@pytest.mark.parametrize("columns", [{}, {"kind": 3}])
def test_the_amount_after_a_kind_is_neither_a_rating_nor_a_time(read, log, columns):
    log = log.assign(kind=["purchase", "play"] * 30, hours=log.index * 1.0 + 1, zero=0)
    dataset, reading = read(bare(log[["user", "item", "kind", "hours", "zero"]]), columns=columns)
    assert reading.schema.positions == {"user": 1, "item": 2, "kind": 3}
    assert dataset.events.weight.tolist() == [4, 1] * 30


@pytest.mark.parametrize(
    ("order", "problem"),
    [
        ("user time item", "column 2 would be the item.* times, such as 1709251200"),
        ("time user item", "column 1 would be the user.* times"),
        ("user rating item", "column 2 would be the item.* ratings"),
        ("row user item", "column 1 would be the user.* the numbers of the rows"),
        ("user price item", "column 2 would be the item.* fractions"),
    ],
)
def test_columns_that_contradict_the_usual_order_need_positions(read, log, order, problem):
    log["item"] = 5000 + log.index % 29
    text = bare(log.assign(price=log.index + 0.25, row=log.index)[names := order.split()])
    with pytest.raises(RecsysError, match=problem + r".*\[input.columns\]"):
        read(text)
    dataset, _ = read(text, columns={side: names.index(side) + 1 for side in ("user", "item")})
    assert [row[:2] for row in rows_of(dataset)] == expected(log)


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("width", [3, 4, 30])
@pytest.mark.parametrize("levels", [[0, 0, 1, 3, 5], [np.nan, 2, 4.5], [-8.25, 3.5, 9.1, 99], [0, 0, 0, 1]])
def test_a_matrix_is_refused_with_the_shape_that_is_needed(read, header, width, levels):
    cells = np.random.default_rng(0).choice(levels, (40, width))
    matrix = pd.DataFrame(cells, columns=[f"Film {n}" for n in range(width)]).rename_axis("user")
    with pytest.raises(RecsysError, match=r"looks like a matrix.*a row for each event"):
        read(matrix.to_csv(header=header, float_format="%g"))


@pytest.mark.parametrize("layout", ["{} {}", "{},{}", "{}\t{}", "user,items\n{},{}"])
@pytest.mark.parametrize("separator", [" ", ","])
def test_a_list_of_items_for_each_user_is_refused_with_the_shape_that_is_needed(read, layout, separator):
    header, _, line = layout.rpartition("\n")
    lists = [separator.join(map(str, range(user, user + 2 + user % 6))) for user in range(30)]
    quote = '"' if header else ""
    lines = [line.format(user, quote + items + quote) for user, items in enumerate(lists)]
    with pytest.raises(RecsysError, match=r"list of items.*a row for each event"):
        read("\n".join([header, *lines]).strip())


@pytest.mark.parametrize(
    "ids", [["a1", "a1b2", "a1b2c3", "9f0e1d2c"], ["1:2", "1:2:3", "1:2:3:4"], ["1-2", "0-14-04-8", "7"]]
)
def test_ids_of_many_parts_are_no_lists(read, ids):
    assert set(read("".join(f"u,{one}\n" for one in ids * 5))[0].items.ids.to_pylist()) == set(ids)


def test_where_no_line_has_a_sku_the_name_is_the_item(read):
    assert rows_of(read("Email,Lineitem name,Lineitem sku\na,Mug,\n")[0], "row") == [("a", "Mug", 2)]


@pytest.mark.parametrize("device", ["", "till-2"])
def test_a_shops_order_export_is_read_as_it_lies(read, device):
    dataset, _ = read(
        "Name,Email,Created at,Lineitem quantity,Lineitem name,Lineitem sku,Device ID,Receipt Number\n"
        f"#7,ann@example.org,2024-03-01 01:00:00 +0100,10,Mug,M-1,{device},\n"
        f"#7,ann@example.org,2024-03-01 01:00:00 +0100,1,Tea,T-1,{device},\n"
        f"#8,bo@example.org,2024-03-01 02:00:00 +0100,1,Mug,M-1,{device},\n"
    )
    assert rows_of(dataset, "weight", "time") == [
        ("ann@example.org", "M-1", 2, START),
        ("ann@example.org", "T-1", 1, START),
        ("bo@example.org", "M-1", 1, START + 3600),
    ]
    assert dataset.titles.to_pylist() == ["Mug", "Tea"]
    assert dataset.basket.tolist() == [0, 0, 1]


@pytest.mark.parametrize("name", ["household_id", "HOUSEHOLD_KEY", "subscriberId", "Billing Email"])
def test_a_user_has_other_names_too(read, name):
    assert rows_of(read(f"device_id,{name},sku\nd,h,x\n")[0], "row") == [("h", "x", 2)]


@pytest.mark.parametrize("repeats", [False, True])
def test_a_reviews_headline_is_no_title(read, log, repeats):
    reviews = log.assign(title=["Five Stars", "Five Stars", "Five Stars", "Meh", "Five Stars"] * 12)
    if not repeats:
        reviews = reviews.assign(item=log.index, text="Arrived on time.")
    assert read(reviews.to_json(orient="records", lines=True))[0].titles is None


def test_an_items_title_is_kept_beside_the_text_of_reviews(read, log):
    reviews = log.assign(title="Book " + log["item"].astype(str), text="Good.")
    assert read(reviews.to_csv(index=False))[0].titles[0].as_py() == "Book 5000"


@pytest.mark.parametrize(
    "parts",
    [
        {"day": "%d", "month": "%m", "year": "%Y"},
        {"order_year": "%y", "order_month": "%B", "order_day": "%d"},
        {"Year": "%Y", "Month": "%m", "Day": "%d", "Hour": "%H", "Minute": "%M"},
        {"year": "%Y", "month": "%m", "day": "%d", "time": "%H:%M"},
        {"day": "%Y-%m-%d"},
        {"Zeitpunkt": "%d.%m.%Y %H:%M"},
    ],
    ids=str,
)
def test_a_time_under_other_names_is_used_and_the_facts_say_so(read, log, parts):
    table = log.drop(columns="time").assign(**{name: dates(log, notation) for name, notation in parts.items()})
    dataset, reading = read(table.to_csv(index=False))
    assert rows_of(dataset, "time") == expected(log, "time")
    assert "is taken as the time" in reading.facts()["Roles"]


@pytest.mark.parametrize("name", ["Bewertung", "rating_value", "value", "q7"])
@pytest.mark.parametrize("form", ["to_csv", "to_parquet", "to_json"])
def test_a_rating_and_a_time_under_other_names_are_used_in_any_format(read, log, name, form):
    table = log.rename(columns={"rating": name, "time": "when"})
    options = {"orient": "records"} if form == "to_json" else {"index": False}
    assert rows_of(read(getattr(table, form)(**options))[0]) == expected(log, "rating", "time")


def test_dates_and_numbers_that_are_not_the_events_stay_unused(read, log):
    table = log[["user", "item"]].assign(
        premiere=START + log["item"],
        first_seen=START + log["user"],
        shipped=log["time"],
        tracking_no=log["time"],
        critics_score=log["item"] % 5 + 1,
        slot=log.index % 5 + 1,
        weekday=log["rating"],
    )
    assert read(table.to_csv(index=False))[1].schema.columns == {"user": "user", "item": "item"}


def test_an_events_value_is_a_rating_only_for_a_rating_event(read):
    rows = "a,x,rating,4\na,y,purchase,19.99\nb,x,rating,2\nb,y,watch,3\n"
    dataset, _ = read("USER_ID,ITEM_ID,EVENT_TYPE,EVENT_VALUE\n" + rows)
    assert [row[2] for row in rows_of(dataset)] == [4, None, 2, None]
    assert not read("USER_ID,ITEM_ID,EVENT_TYPE,EVENT_VALUE\n" + rows.replace("rating", "play"))[0].rated


@pytest.mark.parametrize("name", ["duration", "watch_time", "minutes_watched"])
@pytest.mark.parametrize("form", ["to_parquet", "to_csv", "frame"])
def test_a_duration_is_the_watch_time_whatever_unit_its_name_says(read, name, form):
    watched = [timedelta(seconds=30), timedelta(minutes=10), timedelta(minutes=100)]
    frame = pd.DataFrame({"user": ["a", "b", "c"], "item": "x", name: watched})
    dataset, _ = read_with(frame) if form == "frame" else read(getattr(frame, form)(index=False))
    assert dataset.events.weight.tolist() == pytest.approx([0.5, 2, 3])


def test_the_length_of_an_item_is_no_watch_time():
    frame = pd.DataFrame({"user": list("abcd"), "item": list("xyxy"), "duration": pd.to_timedelta([5, 50] * 2, "min")})
    assert read_with(frame)[0].events.weight.tolist() == [1] * 4


def test_among_many_columns_the_likely_one_is_named_and_so_is_the_one_taken(read):
    row = {f"field {n}": "x" for n in range(80)} | {"Shopper Reference": "a", "sku": "b"}
    with pytest.raises(RecsysError, match=r'are: Shopper Reference, .*The item is sku.*user = "Shopper Reference"'):
        read(json.dumps(row))
    with pytest.raises(RecsysError, match="are: Shopper Reference, "):
        read(json.dumps(row), columns={"user": "Shoper Reference"})
