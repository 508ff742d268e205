"""Moments in any usual notation, as seconds since 1970. A time with no zone is UTC."""

import warnings
from contextlib import suppress
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from recsys.arrays import Array
from recsys.core.columns import Column, as_column, distinct, flags, is_text
from recsys.core.events import DAY
from recsys.data.io.numerals import converted, parse_numbers, plain_numbers, unexplained
from recsys.errors import RecsysError

# Hours ahead of UTC. Of the names that several zones share, CST is American, BST British and IST Indian.
_ABBREVIATIONS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "CST MDT",
    -5: "EST CDT",
    -4: "AST EDT",
    -3.5: "NST",
    -3: "ADT BRT ART",
    -2.5: "NDT",
    0: "UTC GMT WET",
    1: "CET MEZ BST WEST WAT",
    2: "CEST MESZ EET SAST CAT",
    3: "EEST MSK EAT IDT",
    5: "PKT",
    5.5: "IST",
    7: "WIB ICT",
    8: "HKT SGT AWST",
    9: "JST KST",
    9.5: "ACST",
    10: "AEST",
    10.5: "ACDT",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
_HOURS = {name: hours for hours, names in _ABBREVIATIONS.items() for name in names.split()}

_HOURS |= {
    "Coordinated Universal Time": 0,
    "Greenwich Mean Time": 0,
    "Central European Time": 1,
    "Central European Summer Time": 2,
    "utc": 0,
}
# Windows says "Eastern Standard Time" all year, so these stand for the zone and not for an offset.
_AMERICAN = {"Eastern": "US/Eastern", "Central": "US/Central", "Mountain": "US/Mountain", "Pacific": "US/Pacific"}
_ZONES = {
    name: zone
    for word, zone in _AMERICAN.items()
    for name in (f"{word[0]}T", f"{word} Time", f"{word} Standard Time", f"{word} Daylight Time")
}

_CLOCK = r"\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
_NAME = r"[A-Z]{3,5}|[ECMP]T|utc|(?:[A-Z][a-z]+ )+Time|[A-Z][A-Za-z]+(?:/[A-Za-z][\w+-]*){1,2}"
# The year follows the zone in the output of date(1) and of Java.
_NAMED = rf"^(?P<local>.*{_CLOCK}|\d{{4}}-\d\d-\d\d) ?[\[(]?(?P<zone>{_NAME})[\])]?(?P<year> \d{{4}}|)$"
_ZONE_REWRITES = (
    # GMT+1 is +01:00.
    (r" (?:GMT|UTC)([-+])(\d)(:\d\d|$| )", r" UTC\10\2\3"),
    (r" (?:GMT|UTC)([-+]\d\d)($| )", r" \1:00\2"),
    (r" (?:GMT|UTC)([-+])", r" \1"),
    # Beside an offset, a name adds nothing.
    (rf"({_CLOCK} ?(?:[-+]\d\d:?\d\d|[-+]\d\d|Z))(?: (?:{_NAME})| ?\(.*\)| ?\[.*\])$", r"\1"),
)


def split_zones(text: pa.Array) -> tuple[pa.Array, pd.Series]:
    """Times without the names of their zones, and those names by position, for the times that had one."""
    if not pc.any(pc.match_substring_regex(text, r"[-:]\d\d.*([A-Z][A-Za-z]{2}|[ECMP]T|utc)")).as_py():
        return text, pd.Series([], dtype="str")
    for pattern, replacement in _ZONE_REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    zones = pc.struct_field(pc.extract_regex(text, _NAMED), "zone").to_pandas().dropna()
    return pc.replace_substring_regex(text, _NAMED, r"\1\3"), zones


def to_utc(local: Array, zone: str) -> Array:
    """Seconds since 1970 for readings of a zone's clock, which are given as if in UTC. NaN if the zone is unknown."""
    if zone in _HOURS:
        return local - _HOURS[zone] * 3600
    try:
        rules = ZoneInfo(_ZONES.get(zone, zone))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return np.full(len(local), np.nan)
    clock = pd.to_datetime(np.floor(local), unit="s", errors="coerce")
    # The hour that occurs twice in autumn is taken as the first.
    zoned = clock.tz_localize(rules, ambiguous=np.ones(len(clock), bool), nonexistent="shift_forward")
    return local - (clock - zoned.tz_convert(None)).total_seconds().to_numpy()


EARLIEST, LATEST = -9e9, 9e9  # 1684 to 2255; beyond lie only placeholders, such as 9999-12-31

# The names of formats, which are shown to users and stored in a `Schema`.
TYPED, ISO, NAMED_MONTHS = "dates", "ISO dates", "dates with the month's name"
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day-first dates", "month-first dates", "year-first dates"
COMPACT, DAY_NUMBERS = "dates without separators", "a spreadsheet's day numbers"
_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")

_UNIT_FROM = np.array([1e11, 1e14, 1e17])
_SPREADSHEET_1970, _SPREADSHEET_2100 = 25_569, 73_051
_COMPACT_DIGITS = (8, 14, 12, 10, 17, 6)  # from the year down to the day, second, minute, hour, millisecond or month
_THREE_FIELDS = (
    r"^(?P<first>\d\d?)(?P<mark>[-/. ])(?P<second>\d\d?|[A-Za-z]{3})[-/. ](?P<third>\d{4}|\d\d),?(?P<clock>[ T].*|)$"
)
_REWRITES = (
    (r"^\[([^\]]*)\]?$", r"\1"),  # a web server's brackets
    (r"^(\d\d?/\w+/\d{4}):", r"\1 "),  # and its colon after the date
    (r"^(\d{4})[/.年](\d\d?)[/.月](\d\d?)日?", r"\1-\2-\3"),
    (r"(:\d\d:\d\d),(\d)", r"\1.\2"),  # a decimal comma in the seconds
)
_MONTH_AND_CLOCK = r"(?i)(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d:\d\d"

Order = Literal["day", "month", "year"]  # which comes first in a date such as 01/02/03


class ParsedTimes(NamedTuple):
    """A column of times, and the formats that it has, the commonest first."""

    values: Array
    unreadable: Array
    formats: list[str]


class _Times(NamedTuple):
    seconds: Array
    formats: dict[str, Array]  # by the name of a format, a mask of the values that have it


def as_seconds(values: pd.Series, day_first: bool | None = None) -> Array:
    """NaN where a time is missing. One that cannot be read is an error."""
    times = parse_times(as_column(values), day_first)
    if times.unreadable.any():
        raise RecsysError(
            f"{values.iloc[times.unreadable.argmax()]!r} is not a time. "
            "Use seconds since 1970, or a date such as 2024-01-31 12:00:00."
        )
    return times.values


def parse_times(column: Column, day_first: bool | None = None) -> ParsedTimes:
    """Read times. Their unit, and the order of day, month and year, are decided over the whole column.

    Args:
        column: Numbers, text, dates or timestamps.
        day_first: Whether the day comes before the month; None to decide from the column.

    Returns:
        Seconds since 1970, the values that are no times, and the formats of the others.

    Raises:
        RecsysError: The column does not show the order of day, month and year.
    """
    seconds, unreadable, formats = _parse(column, day_first)
    if (absurd := (seconds < EARLIEST) | (seconds > LATEST)).any():
        return ParsedTimes(np.where(absurd, np.nan, seconds), unreadable | absurd, formats)
    return ParsedTimes(seconds, unreadable, formats)


def shows_order(column: Column) -> bool:
    """Whether a column's own dates settle the order of day, month and year."""
    if (numbers := plain_numbers(column)) is not None:
        if (text := _separated(numbers)) is None:
            return False
        column = text
    return _shown_order(*_fields(pc.extract_regex(distinct(column)[1], _THREE_FIELDS).drop_null())) is not None


def _parse(column: Column, day_first: bool | None) -> ParsedTimes:
    none = np.zeros(len(column), bool)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return ParsedTimes(_since_1970(column), none, [TYPED] if column.null_count < len(column) else [])
    if (numbers := plain_numbers(column)) is not None:
        times = _from_numbers(numbers, day_first)
        return ParsedTimes(times.seconds, none, _described(times))
    for zone in (None, "UTC") if is_text(column) else ():
        if (stamps := converted(column, pa.timestamp("us", zone))) is not None:
            return ParsedTimes(_since_1970(stamps), none, [ISO])
    places, text = distinct(column)
    dated = pc.match_substring_regex(text, r"\d[-/:]\w")
    seconds, formats = _from_numbers(parse_numbers(pc.if_else(dated, None, text)).values, day_first)
    if (written := unexplained(text, seconds)).any():
        dates = _from_text(text.filter(written), day_first)
        if np.isfinite(dates.seconds).sum() > np.isfinite(seconds).sum():
            seconds[seconds < 1e8] = np.nan  # among dates, a small number is a stray
        seconds[written] = dates.seconds
        for name, mask in dates.formats.items():
            formats.setdefault(name, np.zeros(len(text), bool))[written] = mask
    times = _Times(seconds[places], {name: mask[places] for name, mask in formats.items() if mask.any()})
    return ParsedTimes(times.seconds, unexplained(text, seconds)[places], _described(times))


def _described(times: _Times) -> list[str]:
    """The commonest format, and any other that more than a few strays have."""
    readable = np.isfinite(times.seconds)
    counts = {name: np.count_nonzero(mask & readable) for name, mask in times.formats.items()}
    most = max(counts.values(), default=0)
    least = max(1, min(most, max(10, most // 1000)))
    return [name for name in sorted(counts, key=lambda name: -counts[name]) if counts[name] >= least]


def _since_1970(column: Column) -> Array:
    ticks = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return ticks.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / 1e6


def _from_numbers(numbers: Array, day_first: bool | None) -> _Times:
    """A number that does not fit the column's format becomes infinite, and so unreadable."""
    present, some = ~np.isnan(numbers), _some(numbers)
    if not len(some):
        return _Times(numbers, {})

    def only(seconds: Array, name: str) -> _Times:
        return _Times(np.where(present & np.isnan(seconds), np.inf, seconds), {name: present})

    for digits in _COMPACT_DIGITS:
        if np.isfinite(_from_compact(some, digits)).mean() >= (0.6 if digits > 6 else 0.95):
            return only(_from_compact(numbers, digits), COMPACT)
    for digits, least in ((12, 1e11), (10, 2e9)):  # with a short year; below the least, they are times since 1970
        if some.min() > least and np.isfinite(_from_compact(some + 20 * 10**digits, digits + 2)).mean() >= 0.95:
            return only(_from_compact(numbers + 20 * 10**digits, digits + 2), COMPACT)
    if (text := _separated(numbers)) is not None:
        places, found = distinct(text)
        dates = _from_text(found, day_first)
        seconds = dates.seconds[places]
        return _Times(np.where(present & np.isnan(seconds), np.inf, seconds), dict.fromkeys(_described(dates), present))
    if _is_day_number(some).mean() >= 0.95:
        seconds = np.round((numbers - _SPREADSHEET_1970) * DAY)
        return only(np.where(_is_day_number(numbers), seconds, np.nan), DAY_NUMBERS)
    if np.fmax.reduce(numbers) < _UNIT_FROM[0]:
        return _Times(numbers, {_UNITS[0]: present})
    own = np.searchsorted(_UNIT_FROM, numbers, side="right").astype(np.int8)
    usual = np.bincount(own[present]).argmax()
    seconds = numbers / 1000.0**own
    # A log may change its unit part-way: a value keeps its own if that puts it between 1985 and 2096.
    unit = np.where((seconds > 5e8) & (seconds < 4e9), own, np.int8(usual))
    return _Times(numbers / 1000.0**unit, {name: present & (unit == power) for power, name in enumerate(_UNITS)})


def _some(numbers: Array) -> Array:
    """About a thousand of the numbers, with none of the zeros that stand for no date."""
    some = numbers[:: len(numbers) // 1000 + 1]
    if not (usable := np.isfinite(some) & (some != 0)).any():
        return numbers[np.isfinite(numbers)][:1000]
    return some[usable]


def _is_day_number(numbers: Array) -> Array:
    return (numbers > _SPREADSHEET_1970) & (numbers < _SPREADSHEET_2100)


def _from_compact(numbers: Array, digits: int) -> Array:
    """Numbers such as 202403011030, which have so many digits and start with the year. NaN for any other."""
    scale = 10.0 ** (digits - 4)
    fits = (numbers >= 1900 * scale) & (numbers < 2100 * scale) & (numbers == np.floor(numbers))
    full = np.where(fits, numbers, 0).astype(np.int64) * 10 ** (17 - digits)
    if digits == 17:
        full += np.where(full % 100_000 == 60_000, -1, 0)  # a float rounds 59.999 seconds up
    year, millisecond = full // 10**13, full % 100_000
    month, day, hour, minute = (full // 10**power % 100 for power in (11, 9, 7, 5))
    if digits == 6:
        day += 1
    start = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    date = start.astype("M8[D]") + (day - 1).astype("m8[D]")
    fits &= (month >= 1) & (month <= 12) & (date.astype("M8[M]") == start)
    fits &= (hour < 24) & (minute < 60) & (millisecond < 60_000)
    return np.where(fits, date.astype(np.int64) * DAY + hour * 3600 + minute * 60 + millisecond / 1000, np.nan)


def _separated(numbers: Array) -> pa.Array | None:
    """Numbers such as 31012024 or 240131 as the text 31/01/2024 or 24/01/31. None if they are not of this kind."""
    some = _some(numbers)
    if not len(some) or some.max() >= 1e8 or (some != np.floor(some)).any():
        return None
    for digits, third in ((8, some % 10_000), (6, some % 100)):
        first, second = some // 10 ** (digits - 2), some // 10 ** (digits - 4) % 100
        year_last = (np.minimum(first, second) >= 1) & (np.minimum(first, second) <= 12)
        year_last &= np.maximum(first, second) <= 31
        if digits == 8:
            is_date = year_last & (third >= 1970) & (third < 2100)
        else:  # a short run of counters or of a spreadsheet's day numbers may pass for these by chance
            is_date = (year_last | ((second >= 1) & (second <= 12))) & (third >= 1) & (third <= 31)
            is_date &= (some.max() > _SPREADSHEET_2100) & (len(np.unique(some)) >= 7)
        if is_date.mean() >= 0.95:
            whole = pa.array(np.where(np.abs(numbers) < 1e8, numbers, 0).astype(np.int64), mask=np.isnan(numbers))
            padded = pc.utf8_lpad(whole.cast(pa.string()), digits, "0")
            return pc.replace_substring_regex(padded, r"^(\d\d)(\d\d)", r"\1/\2/")
    return None


def _from_text(text: pa.Array, day_first: bool | None) -> _Times:
    text, zones = split_zones(_plainly_written(text))
    named = flags(pc.match_substring_regex(text, "[A-Za-z]{3}"))
    parts = pc.extract_regex(text, _THREE_FIELDS)
    ordered = flags(parts.is_valid()) & ~named
    formats = {ISO: ~named & ~ordered, NAMED_MONTHS: named}
    if parts.null_count < len(parts):
        order = _order(parts.drop_null(), day_first)
        formats[{"day": DAY_FIRST, "month": MONTH_FIRST, "year": YEAR_FIRST}[order]] = ordered
        text = pc.coalesce(_year_first(parts, order), text)
    seconds = _parse_dates(text.to_pandas())
    for zone, rows in zones.groupby(zones).groups.items():
        seconds[rows] = to_utc(seconds[rows], str(zone))
    return _Times(seconds, formats)


def _plainly_written(text: pa.Array) -> pa.Array:
    """Dates without the punctuation that pandas does not read."""
    text = pc.utf8_normalize(text, "NFKC")
    # One search is far quicker than a pass for each rewrite, and most columns need none.
    if pc.any(pc.match_substring_regex(text, "|".join(pattern for pattern, _ in _REWRITES))).as_py():
        for pattern, replacement in _REWRITES:
            text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _year_first(parts: pa.StructArray, order: Order) -> pa.Array:
    """Dates of three fields as 2024-01-31, or with a month's name as 31 Jan 2024. Null where there is none."""
    first, second, third, clock = (pc.struct_field(parts, name) for name in ("first", "second", "third", "clock"))
    named = pc.utf8_is_alpha(second)
    year, day = third, first
    if order == "year":
        short = pc.equal(pc.binary_length(third), 2)
        year, day = pc.if_else(short, first, third), pc.if_else(short, third, first)
    century = pc.if_else(pc.less(year, "70"), "20", "19")
    year = pc.if_else(pc.equal(pc.binary_length(year), 2), pc.binary_join_element_wise(century, year, ""), year)
    figures = (first, second) if order == "month" else (second, day)
    date = pc.binary_join_element_wise(year, *figures, "-")
    if pc.any(named).as_py():
        date = pc.if_else(named, pc.binary_join_element_wise(day, pc.utf8_capitalize(second), year, " "), date)
    return pc.binary_join_element_wise(date, clock, "")


def _order(parts: pa.StructArray, day_first: bool | None) -> Order:
    if day_first:
        return "day"
    first, second, third = _fields(parts)
    shown = _shown_order(first, second, third)
    short = third < 100
    if day_first is False:
        no_month_first = (short & (first > 12) & (second > 0)).mean() > 0.5
        return "year" if shown == "year" or (shown is None and no_month_first) else "month"
    if shown:
        return shown
    by_custom = (second == 0) | flags(pc.equal(parts.field("mark"), "."))  # 01-Feb-24 and 01.02.24
    if not (doubtful := ~by_custom & ((first != second) | short)).any():
        return "day"
    date = parts[int(doubtful.argmax())].as_py()
    example = date["mark"].join((date["first"], date["second"], date["third"]))
    if (short & (first > 12)).any():
        doubt, remedy = "the day or the year", "true for the day or false for the year"
    else:
        doubt, remedy = "the day or the month", "true or false"
    raise RecsysError(
        f"The date {example!r} may have {doubt} first, and the other dates do not settle it. "
        f"Set day_first to {remedy} under [input], or write dates as 2024-01-31."
    )


def _shown_order(first: Array, second: Array, third: Array) -> Order | None:
    days, months = (first > 12).sum(), (second > 12).sum()
    if months > days:
        return "month"
    if (third < 100).sum() > len(third) / 2 and (third > 31).sum() <= (first > 31).sum():
        # Either end could be the year. In a log, the year takes fewer values than the day does.
        firsts, thirds = len(np.unique(first)), len(np.unique(third))
        if (first > 31).mean() > 0.1 or (thirds >= max(7, 2 * firsts) and first.max() > 1):
            return "year"
        if firsts <= thirds:
            return None
    return "day" if days > months else None


def _fields(parts: pa.StructArray) -> tuple[Array, Array, Array]:
    """The three fields of each date as numbers, with 0 for a month's name."""
    second = pc.if_else(pc.utf8_is_alpha(parts.field("second")), "0", parts.field("second"))
    first, middle, third = (
        one.cast(pa.int16()).to_numpy() for one in (parts.field("first"), second, parts.field("third"))
    )
    return first, middle, third


def _parse_dates(text: pd.Series) -> Array:
    """ISO 8601, then the notations that pandas sees in a sample of the rest, and then whatever it can read."""
    seconds = np.full(len(text), np.nan)
    left = text[text.str.contains(r"\d{4}") & (text.str.len() < 64)]
    notations, tried = ["ISO8601"], set()
    while notations and len(left):
        tried.add(notation := notations.pop(0))
        with suppress(ValueError):
            dates = pd.to_datetime(left, format=notation, utc=True, errors="coerce").dropna()
            seconds[dates.index] = _since_1970(pa.array(dates))
            left = left.drop(dates.index)
        if not notations and len(tried) < 8 and "mixed" not in tried:
            notations = sorted(_guess_notations(left.iloc[:: len(left) // 20 + 1]) - tried)
        if not notations and "mixed" not in tried:  # one by one, which is slow, and safe only with the month's name
            left, notations = left[left.str.contains(_MONTH_AND_CLOCK)], ["mixed"]
    return seconds


def _guess_notations(sample: pd.Series) -> set[str]:
    found = set()
    # pandas sees a 12-hour clock only where the hour reads the same on a 24-hour one.
    for value in sample.str.replace(r"(?i)\b\d\d?(:[\d:]+ ?)[AP]M", r"11\1AM", regex=True):
        with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
            found.add(guess_datetime_format(value) or "")
    # Day and month in figures are safe only after the year: other orders were decided over the whole column.
    return {one for one in found if one.startswith("%Y-%m-%d") or ("%Y" in one and "%b" in one.lower())}
