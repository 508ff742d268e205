"""Moments in any usual notation, as seconds since 1970. A time with no zone is UTC."""

import warnings
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from recsys.arrays import Array
from recsys.columns import Column, as_column, distinct, flags, is_text
from recsys.data.numerals import Parsed, converted, parse_numbers, plain_numbers, unexplained
from recsys.errors import RecsysError
from recsys.events import DAY

EARLIEST, LATEST = -9e9, 9e9  # 1684 to 2255; beyond lie only placeholders, such as 9999-12-31

# The names of formats, which are shown to users and stored in a `Schema`.
TYPED, ISO, DAY_FIRST, MONTH_FIRST = "dates", "ISO dates", "day-first dates", "month-first dates"
_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")
_UNIT_FROM = np.array([1e11, 1e14, 1e17])
_SPREADSHEET_1970, _SPREADSHEET_2100 = 25_569, 73_051
_YEAR_LAST = r"^(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)[-/.](?P<year>\d{4}),?(?P<clock>[ T].*|)$"


def as_seconds(values: pd.Series, day_first: bool | None = None) -> Array:
    """NaN where a time is missing. One that cannot be read is an error."""
    times = parse_times(as_column(values), day_first)
    if times.unreadable.any():
        raise RecsysError(
            f"{values.iloc[times.unreadable.argmax()]!r} is not a time. "
            "Use seconds since 1970, or a date such as 2024-01-31 12:00:00."
        )
    return times.values


def parse_times(column: Column, day_first: bool | None = None) -> Parsed:
    """The unit, and the order of day and month, are decided over the whole column."""
    seconds, unreadable, how = _parse(column, day_first)
    if (absurd := (seconds < EARLIEST) | (seconds > LATEST)).any():
        return Parsed(np.where(absurd, np.nan, seconds), unreadable | absurd, how)
    return Parsed(seconds, unreadable, how)


def formats_in(how: str) -> list[str]:
    """The formats that `parse_times` names in its `how`."""
    return how.split(" and ") if how else []


def day_order(column: Column) -> bool | None:
    """Whether the day comes before the month in a column's dates; None if they do not show it."""
    parts = pc.extract_regex(distinct(column)[1], r"^(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.]").drop_null()
    days, months = ((parts.field(name).cast(pa.int8()).to_numpy() > 12).sum() for name in ("first", "second"))
    return None if days == months else bool(days > months)


def _parse(column: Column, day_first: bool | None) -> Parsed:
    none = np.zeros(len(column), bool)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return Parsed(_since_1970(column), none, "dates")
    if (numbers := plain_numbers(column)) is not None:
        seconds, how = _from_numbers(numbers)
        return Parsed(seconds, none, how)
    for zone in (None, "UTC") if is_text(column) else ():
        if (stamps := converted(column, pa.timestamp("us", zone))) is not None:
            return Parsed(_since_1970(stamps), none, "ISO dates")
    places, text = distinct(column)
    dated = pc.match_substring_regex(text, r"\d[-/:]\w")
    seconds, how = _from_numbers(parse_numbers(pc.if_else(dated, None, text)).values)
    if (written := unexplained(text, seconds)).any():
        dates, notation = _from_text(text.filter(written), day_first)
        if np.isfinite(dates).sum() > np.isfinite(seconds).sum():
            seconds[seconds < 1e8], how = np.nan, notation  # among dates, a small number is a stray
        seconds[written] = dates
    return Parsed(seconds[places], unexplained(text, seconds)[places], how)


def _since_1970(column: Column) -> Array:
    ticks = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return ticks.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / 1e6


def _from_numbers(numbers: Array) -> tuple[Array, str]:
    low, high = np.fmin.reduce(numbers, initial=np.inf), np.fmax.reduce(numbers, initial=-np.inf)
    for notation, scale in (("%Y%m%d", 1), ("%Y%m%d%H%M%S", 1e6)):
        if 19000101 * scale <= low <= high < 21000101 * scale:
            digits = pa.array(numbers, from_pandas=True).cast(pa.int64(), safe=False).cast(pa.string())
            dates = pc.strptime(digits, notation, "s", error_is_null=True)
            if dates.null_count - digits.null_count <= len(numbers) // 100:
                return np.where(flags(dates.is_valid()) | np.isnan(numbers), _since_1970(dates), np.inf), "dates"
    if _SPREADSHEET_1970 < low <= high < _SPREADSHEET_2100:
        return np.round((numbers - _SPREADSHEET_1970) * DAY), "a spreadsheet's day numbers"
    if high < _UNIT_FROM[0]:
        return numbers, _UNITS[0]
    own = np.searchsorted(_UNIT_FROM, numbers, side="right").astype(np.int8)
    usual = np.bincount(own[~np.isnan(numbers)]).argmax()
    seconds = numbers / 1000.0**own
    # A log may change its unit part-way: a value keeps its own if that puts it between 1985 and 2096.
    return np.where((seconds > 5e8) & (seconds < 4e9), seconds, numbers / 1000.0**usual), _UNITS[usual]


def _from_text(text: pa.Array, day_first: bool | None) -> tuple[Array, str]:
    text = pc.utf8_normalize(text, "NFKC")
    for years, century in ((r"[0-6]\d", "20"), (r"[7-9]\d", "19")):
        short = rf"^(\d\d?[-/. ](?:\d\d?|[A-Za-z]{{3}})[-/. ])({years})($|[ ,T])"
        text = pc.replace_substring_regex(text, short, rf"\1{century}\2\3")
    how = "dates"
    parts = pc.extract_regex(text, _YEAR_LAST)
    if parts.null_count < len(parts):
        day_first = (
            _day_comes_first(parts.drop_null(), text.filter(parts.is_valid())) if day_first is None else day_first
        )
        text = pc.replace_substring_regex(text, _YEAR_LAST, r"\4-\3-\1\5" if day_first else r"\4-\1-\3\5")
        how = "day-first dates" if day_first else "month-first dates"
    text = pc.replace_substring_regex(text, r"^(\d{4})[/.年](\d\d?)[/.月](\d\d?)日?", r"\1-\2-\3")
    text = pc.replace_substring_regex(text, r" ?(UTC|GMT)$", "Z")
    return _parse_dates(text.to_pandas()), how


def _day_comes_first(parts: pa.StructArray, text: pa.Array) -> bool:
    first, second = (parts.field(name).cast(pa.int8()).to_numpy() for name in ("first", "second"))
    days, months = (first > 12).sum(), (second > 12).sum()
    if days != months:
        return bool(days > months)
    if (first == second).all() or flags(pc.equal(parts.field("mark"), ".")).all():
        return True
    raise RecsysError(
        f"The date {text[(first != second).argmax()].as_py()!r} may have the day or the month first, and the other "
        "dates do not settle it. Set day_first to true or false under [input], or write dates as 2024-01-31."
    )


def _parse_dates(text: pd.Series) -> Array:
    """ISO 8601, and then the notations that pandas sees in a sample of the rest."""
    seconds = np.full(len(text), np.nan)
    left = text[text.str.contains(r"\d{4}") & (text.str.len() < 64)]
    notations, tried = ["ISO8601"], set()
    while notations and len(left):
        tried.add(notation := notations.pop(0))
        with suppress(ValueError):
            dates = pd.to_datetime(left, format=notation, utc=True, errors="coerce").dropna()
            seconds[dates.index] = _since_1970(pa.array(dates))
            left = left.drop(dates.index)
        if not notations and len(tried) < 8:
            notations = sorted(_guess_notations(left.iloc[:: len(left) // 20 + 1]) - tried)
    return seconds


def _guess_notations(sample: pd.Series) -> set[str]:
    found = set()
    # pandas sees a 12-hour clock only where the hour reads the same on a 24-hour one.
    for value in sample.str.replace(r"(?i)\b\d\d?(:[\d:]+ ?)[AP]M", r"11\1AM", regex=True):
        with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
            found.add(guess_datetime_format(value) or "")
    # Day and month in figures are safe only after the year: other orders were decided over the whole column.
    return {one for one in found if one.startswith("%Y-%m-%d") or ("%Y" in one and "%b" in one.lower())}
