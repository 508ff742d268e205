"""Reading tonight's table as an earlier one was read."""

import pandas as pd
import pytest
from tables import rows_of, workbook

from recsys.data.read import read_dataset
from recsys.data.requests import read_history, read_pairs
from recsys.data.settings import InputSettings, Schema
from recsys.errors import RecsysError

MARCH = 1_709_251_200  # 2024-03-01
DAY = 86_400
FRAME = pd.DataFrame(
    {
        "customer": ["ann-k", "bo-k", "ann-k"],
        "sku": ["x-1", "x-1", "y-2"],
        "stars": [1, 4.5, 5],
        "date": ["2024-03-01", "2024-03-02", "2024-03-20"],
    }
)
ROWS = [("ann-k", "x-1", 1, MARCH), ("bo-k", "x-1", 4.5, MARCH + DAY), ("ann-k", "y-2", 5, MARCH + 19 * DAY)]
SECONDS = [row[3] for row in ROWS]


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


@pytest.fixture
def nights(file):
    """Reads each content with the stored schema of the one before, and gives the last result."""

    def read(*contents, **settings):
        schema = None
        for content in contents[:-1]:
            schema = Schema.model_validate_json(
                read_dataset(file(content), remembered=schema)[1].schema.model_dump_json()
            )
        return read_dataset(file(contents[-1]), settings=InputSettings(**settings), remembered=schema)

    return read


def test_a_schema_holds_roles_and_formats_and_no_ids(nights):
    schema = nights(csv(FRAME))[1].schema
    assert schema.columns == {"user": "customer", "item": "sku", "rating": "stars", "time": "date"}
    assert (schema.time_formats, schema.decimal) == (["ISO dates"], ".")
    assert not any(one in schema.model_dump_json() for one in (*FRAME["customer"], *FRAME["sku"]))


SAME_EVENTS = {
    "Parquet": FRAME.astype({"date": "M8[s]"}).to_parquet(),
    "JSON": FRAME.to_json(orient="records", lines=True),
    "a workbook": workbook(Sheet=[list(FRAME), *FRAME.to_numpy().tolist()]),
    "semicolons and decimal commas": csv(FRAME, sep=";", decimal=","),
    "UTF-16": csv(FRAME).encode("utf-16"),
    "another order": csv(FRAME.iloc[:, ::-1]),
    "names in capitals": csv(FRAME.rename(columns=str.upper)),
    "no header": csv(FRAME, header=False),
    "likelier names beside": csv(FRAME.assign(user_id="z", item_id="z", rating=2, timestamp=5)),
    "an equally likely name beside": csv(FRAME.assign(client="z")),
    "an empty column for a new role": csv(FRAME.assign(quantity=None)),
}


@pytest.mark.parametrize("form", SAME_EVENTS)
def test_a_difference_that_leaves_the_events_alone_is_no_change_either_way(nights, form):
    dataset, reading = nights(csv(FRAME), SAME_EVENTS[form])
    assert (rows_of(dataset), reading.changes) == (ROWS, [])
    dataset, reading = nights(csv(FRAME), SAME_EVENTS[form], csv(FRAME))
    assert (rows_of(dataset), reading.changes) == (ROWS, [])


def test_a_new_column_for_an_empty_role_is_a_change_that_a_setting_settles(nights):
    tonight = csv(FRAME.assign(quantity=10))
    dataset, reading = nights(csv(FRAME), tonight)
    assert dataset.events.weight.tolist() == [2, 2, 2]
    assert reading.changes[0].startswith("There was no count column, and quantity would be taken as one")
    for choice, weight in (("quantity", 2), ("", 1)):
        dataset, reading = nights(csv(FRAME), tonight, columns={"count": choice})
        assert (dataset.events.weight.tolist(), reading.changes) == ([weight] * 3, [])


CHANGES = {
    "The column time would now be a part of the time.": csv(FRAME.assign(time="10:30")),
    "The rating column, stars, is gone.": csv(FRAME.drop(columns="stars")),
    "The user column, customer, is gone, and email would take its place.": csv(
        FRAME.rename(columns={"customer": "email"})
    ),
    "The times in date were ISO dates, and are now seconds.": csv(FRAME.assign(date=SECONDS)),
    "The time column, date, is now empty.": csv(FRAME.assign(date=None)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_reported_once(nights, change):
    assert nights(csv(FRAME), CHANGES[change])[1].changes == [change]
    assert nights(csv(FRAME), CHANGES[change], CHANGES[change])[1].changes == []


def test_a_lost_user_column_is_named(nights):
    with pytest.raises(RecsysError, match=r"The user column, customer, is gone\. .* no user column"):
        nights(csv(FRAME), csv(FRAME.drop(columns="customer")))


def test_a_new_unit_in_the_newest_rows_is_a_change_and_one_odd_row_is_not(nights):
    def log(in_milliseconds):
        times = [MARCH + n for n in range(200)] + [(MARCH + DAY) * 1000] * in_milliseconds
        return csv(pd.DataFrame({"user": "a", "item": "x", "time": times}))

    assert nights(log(0), log(1))[1].changes == []
    assert nights(log(0), log(20))[1].changes == [
        "The times in time were seconds, and are now seconds and milliseconds."
    ]


def dated(*dates):
    return "user,item,date\n" + "".join(f"a,x,{date}\n" for date in dates)


@pytest.mark.parametrize(
    ("earlier", "tonight"),
    [
        (["25/02/2024"], "01/03/2024"),
        (["02/25/2024"], "03/01/2024"),
        (["02.25.2024"], "03.01.2024"),
        (["25/02/24", "26/02/24"], "01/03/24"),
        ([f"24/02/{day}" for day in range(10, 20)], "24/03/01"),
    ],
)
def test_an_ambiguous_date_keeps_its_order_night_after_night(nights, earlier, tonight):
    dataset, reading = nights(dated(*earlier), dated(tonight), dated(tonight))
    assert (dataset.events.time.tolist(), reading.changes) == ([MARCH], [])


def test_a_date_that_reads_the_same_both_ways_settles_nothing(nights):
    with pytest.raises(RecsysError, match="day_first"):
        nights(dated("01/01/2024"), dated("01/01/2024", "01/02/2024"))


def test_dates_that_show_another_order_are_a_change_unless_a_setting_says_so(nights):
    earlier, tonight = dated("25/02/2024"), dated("03/01/2024", "03/20/2024")
    assert nights(earlier, tonight)[1].changes == [
        "The times in date were day-first dates, and are now month-first dates."
    ]
    dataset, reading = nights(earlier, dated("03/01/2024"), day_first=False)
    assert (dataset.events.time.tolist(), reading.changes) == ([MARCH], [])


def test_an_ambiguous_number_keeps_its_decimal_mark(nights):
    header = "user;item;minutes_watched\n"
    assert nights(header + "a;x;0,5\n", header + "a;x;10,000\n")[0].events.weight.tolist() == [2]
    assert nights(header + "a;x;0.5\n", header + "a;x;10,000\n")[0].events.weight.tolist() == [4]


def test_a_setting_wins_over_memory(nights):
    dataset, reading = nights(csv(FRAME), csv(FRAME.assign(who="z")), columns={"user": "who", "rating": ""})
    assert (rows_of(dataset), reading.changes) == ([("z", item, None, time) for _, item, _, time in ROWS], [])


def test_with_no_header_columns_that_come_or_move_are_a_change(nights):
    frame = FRAME.assign(date=SECONDS)
    earlier = csv(frame, header=False)
    assert nights(earlier, csv(frame))[1].changes == []
    assert "5 columns in place of 4" in nights(earlier, csv(frame.assign(shop=1), header=False))[1].changes[0]
    moved = nights(earlier, csv(frame[["customer", "sku", "date", "stars"]], header=False))[1].changes
    assert "The time was column 4, and now seems to be column 3." in moved


def test_a_lost_time_of_day_is_a_change(nights):
    changes = nights(csv(FRAME.assign(time="10:30")), csv(FRAME))[1].changes
    assert changes == ["The column time, a part of the time, is gone."]


def test_a_new_sheet_does_not_take_over(nights):
    sales = [["user", "item"], ["a", "x"]]
    dataset, _ = nights(workbook(Sales=sales), workbook(Test=[["user", "item", "rating"], ["t", "t", 1]], Sales=sales))
    assert rows_of(dataset, "row") == [("a", "x", 2)]


def test_the_newest_part_of_a_folder_may_have_a_new_column(file, tmp_path):
    file(csv(FRAME[:2]), "log/1.csv")
    schema = read_dataset(tmp_path / "log")[1].schema
    file(csv(FRAME[2:].assign(user_id="z")), "log/2.csv")
    assert rows_of(read_dataset(tmp_path / "log", remembered=schema)[0]) == ROWS


def test_pairs_and_histories_are_read_as_the_models_events_were(nights, file):
    schema = nights("user,item,mark,when\na,x,1,25/02/2024\na,y,2,26/02/2024\n")[1].schema
    path = file("user,item,mark,when\nb,x,2,01/03/2024\n", "fresh.csv")
    history = read_history(path, InputSettings(), schema)
    assert history[["rating", "timestamp"]].to_numpy().tolist() == [[2, MARCH]]
    assert read_pairs(path, InputSettings(), schema)["timestamp"].tolist() == [MARCH]
    shows_its_order = file(dated("03/01/2024", "03/20/2024"), "other.csv")
    assert read_history(shows_its_order, InputSettings(), schema)["timestamp"].tolist() == [MARCH, MARCH + 19 * DAY]
