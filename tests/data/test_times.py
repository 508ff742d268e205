from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recsys.data.io.times import as_seconds, parse_times
from recsys.errors import RecsysError

MOMENT = datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC).timestamp()
MIDNIGHT = datetime(2023, 11, 14, tzinfo=UTC).timestamp()


def seconds(*values, **options):
    return as_seconds(pd.Series(values), **options).tolist()


@pytest.mark.parametrize(
    "value",
    [
        1_700_000_000,
        "1700000000",
        "1.7e9",
        1_700_000_000_000,
        "1700000000000000",
        1_700_000_000_000_000_000,
        20231114221320,
        45244.92592592593,
        "2023-11-14T22:13:20",
        "2023-11-14 22:13:20.000000000Z",
        "2023-11-14 22:13:20 UTC",
        "2023-11-15T03:43:20+05:30",
        "2023-11-14 17:13:20 -0500",
        "2023/11/14 22:13:20",
        "14/11/2023 22:13:20",
        "14.11.23 22:13:20",
        "11/14/2023 10:13:20 PM",
        "Tue, 14 Nov 2023 22:13:20 +0000",
        "Nov 14, 2023 10:13:20 PM",
        20231114221320000,
        "2023-11-14 14:13:20 PST",
        "2023-11-15 07:13:20 JST",
        "2023-11-14 23:13:20 Europe/Paris",
        "2023-11-14T23:13:20+01:00[Europe/Paris]",
        "2023-11-14 23:13:20 +0100 CET",
        "2023-11-14 23:13:20 GMT+1",
        "2023-11-15 03:43:20 UTC+5:30",
        "2023-11-14 22:13:20,000",
        "11/14/2023 5:13:20 PM EST",
        "Tue Nov 14 17:13:20 EST 2023",
        "Tue, 14 Nov 2023 22:13:20 GMT",
        "Tue Nov 14 2023 23:13:20 GMT+0100 (Central European Standard Time)",
        "14/Nov/2023:15:13:20 -0700",
        "[14/Nov/2023:22:13:20 +0000]",
        "14-NOV-23 22:13:20",
        231114221320,
        "2023-11-14 17:13:20 Eastern Standard Time",
        "2023-11-14 14:13:20 PT",
        "2023-11-14 17:13:20 Etc/GMT+5",
        "Tue Nov 14 23:13:20 +0100 2023",
        "[Tue Nov 14 22:13:20 2023]",
        pd.Timestamp("2023-11-14 23:13:20", tz="Europe/Paris"),
        datetime(2023, 11, 14, 22, 13, 20),
    ],
    ids=str,
)
def test_a_moment_is_the_same_in_every_notation(value):
    assert seconds(value) == [MOMENT]


@pytest.mark.parametrize(
    "value",
    [
        "2023-11-14",
        20231114,
        2023111400,
        202311140000,
        14112023,
        "11142023",
        "14-Nov-2023",
        "14 November 2023",
        date(2023, 11, 14),
    ],
    ids=str,
)
def test_a_date_is_its_midnight(value):
    assert seconds(value) == [MIDNIGHT]


def test_one_late_date_decides_the_order_for_the_whole_column():
    early = ["01/02/1970"] * 5000
    assert seconds(*early, "13/01/1970")[0] == 31 * 86_400
    assert seconds(*early, "01/13/1970")[0] == 86_400


def test_dates_that_stay_ambiguous_name_the_setting():
    with pytest.raises(RecsysError, match=r"'01/02/1970'.*day_first"):
        seconds("01/01/1970", "01/02/1970")
    assert seconds("01/02/1970", day_first=True) == [31 * 86_400]
    assert seconds("01/02/1970", day_first=False) == [86_400]


def test_a_named_zone_follows_its_summer_time_and_an_unknown_one_is_no_time():
    winter, summer = seconds("2023-01-10 12:00 America/New_York", "2023-07-10 12:00 America/New_York")
    assert (winter % 86_400, summer % 86_400) == (17 * 3600, 16 * 3600)
    with pytest.raises(RecsysError, match="XYZT' is not a time"):
        seconds("2023-01-10 12:00 CET", "2023-01-10 12:00 XYZT")


@pytest.mark.parametrize(
    ("zone", "hours"), [("CST", -6), ("BST", 1), ("IST", 5.5), ("IDT", 3), ("NDT", -2.5), ("GMT", 0), ("MESZ", 2)]
)
def test_an_abbreviation_has_one_offset_all_year(zone, hours):
    assert seconds(f"2023-11-14 00:00 {zone}") == [MIDNIGHT - hours * 3600]


def test_formats_are_listed_with_the_commonest_first_and_without_rare_ones():
    column = pa.array(["1700000000"] * 20 + ["14/11/2023"] * 30 + ["2023-11-14"])
    assert parse_times(column).formats == ["day-first dates", "seconds"]


@pytest.mark.parametrize(
    "notation",
    ["%y/%m/%d", "%y-%m-%d %H:%M", "%y.%m.%d", "%y-%b-%d", "%d/%m/%y", "%m/%d/%y", "%y%m%d", "%Y%m%d%H%M", "%d%m%Y"],
)
@pytest.mark.parametrize("start", ["2024-02-20", "2009-12-25", "1998-06-01"])
def test_a_few_weeks_of_dates_show_their_order(notation, start):
    days = pd.date_range(start, periods=30, tz="UTC")
    assert seconds(*days.strftime(notation)) == [day.timestamp() for day in days]


def test_a_short_date_that_may_start_with_its_year_names_the_setting():
    with pytest.raises(RecsysError, match=r"'23/11/14' may have the day or the year first.*day_first"):
        seconds("23/11/14", "23/11/15")
    assert seconds("23/11/14", day_first=False) == seconds("14/11/23", day_first=True) == [MIDNIGHT]


@pytest.mark.parametrize("stray", [0, 999912312359, 202302301200])
def test_a_stray_among_dates_without_separators_is_unreadable_and_moves_no_other(stray):
    times = parse_times(pa.array([202311140000, 202311140001, 202311140002, stray]))
    assert times.values[:3].tolist() == [MIDNIGHT, MIDNIGHT + 60, MIDNIGHT + 120]
    assert times.unreadable.tolist() == [False, False, False, True]


@pytest.mark.parametrize("start", [0, 100_000, 240_101, 10_000_000, 1_700_000_000])
def test_a_counter_is_not_taken_for_dates(start):
    assert seconds(*range(start, start + 500)) == list(range(start, start + 500))


def test_notations_and_units_may_change_within_a_column():
    assert seconds(1.7e9, 1.7e12, 1.7e15) == [MOMENT] * 3
    assert seconds("2023-11-14T22:13:20", "2023-11-14T23:13:20+01:00", 1_700_000_000) == [MOMENT] * 3


@pytest.mark.parametrize("values", [[None], [np.nan], ["", "NA"], [pd.NaT], []])
def test_a_missing_time_is_nan(values):
    assert np.array_equal(seconds(*values), [np.nan] * len(values), equal_nan=True)


@pytest.mark.parametrize("value", ["now", "May", "2023-02-30", "11/13/2023", "9999-12-31", "inf", "5", "12:30"])
def test_a_value_that_is_no_time_is_named(value):
    with pytest.raises(RecsysError, match=f"'{value}' is not a time"):
        seconds("14/11/2023", "15/11/2023", value)
