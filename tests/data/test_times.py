from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pytest

from recsys.data.times import as_seconds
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
        pd.Timestamp("2023-11-14 23:13:20", tz="Europe/Paris"),
        datetime(2023, 11, 14, 22, 13, 20),
    ],
    ids=str,
)
def test_a_moment_is_the_same_in_every_notation(value):
    assert seconds(value) == [MOMENT]


@pytest.mark.parametrize(
    "value", ["2023-11-14", 20231114, "14-Nov-2023", "14 November 2023", date(2023, 11, 14)], ids=str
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
