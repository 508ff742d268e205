"""Times in any usual notation, as seconds since 1970. A time with no zone is in UTC.

pandas parses the dates, once their order and zone are dealt with here. Alone, it and dateutil choose the order value
by value, reverse the sign of GMT+1, and reject zones such as Europe/Paris.
"""

import warnings
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from recsys.arrays import Floats, Indices, Mask
from recsys.core.columns import Column, as_column, factorize, flags, is_text
from recsys.core.events import DAY
from recsys.data.io.numerals import parse_numbers, plain_numbers, try_cast, unreadable_among
from recsys.errors import RecsysError

EARLIEST, LATEST = -9e9, 9e9  # 1684 to 2255; beyond lie only placeholders, such as 9999-12-31

# The names of formats, which are shown to users and stored in a `Schema`.
TYPED, ISO, NAMED_MONTHS = "dates", "ISO dates", "dates with the month's name"
DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day-first dates", "month-first dates", "year-first dates"
COMPACT, DAY_NUMBERS = "dates without separators", "a spreadsheet's day numbers"
_UNITS = ("seconds", "milliseconds", "microseconds", "nanoseconds")

_UNIT_BOUNDS = np.array([1e11, 1e14, 1e17])  # a number past each is in the next unit
_SPREADSHEET_1970, _SPREADSHEET_2100 = 25_569, 73_051
_COMPACT_DIGITS = (8, 14, 12, 10, 17, 6)  # from the year down to the day, second, minute, hour, millisecond or month
_THREE_FIELDS = (
    r"^(?P<first>\d\d?)(?P<mark>[-/. ])(?P<second>\d\d?|[A-Za-z]{3})[-/. ](?P<third>\d{4}|\d\d),?(?P<clock>[ T].*|)$"
)
_MONTH_AND_CLOCK = r"(?i)(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec).*\d:\d\d"
_CLOCK = r"\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
_ZONE = r"[A-Z]{3,5}|[ECMP]T|utc|(?:[A-Z][a-z]+ )+Time|[A-Z][A-Za-z]+(?:/[A-Za-z][\w+-]*){1,2}"
# The year follows the zone in the output of date(1) and of Java.
_TIME_AND_ZONE = rf"^(?P<local>.*{_CLOCK}|\d{{4}}-\d\d-\d\d) ?[\[(]?(?P<zone>{_ZONE})[\])]?(?P<year> \d{{4}}|)$"
_PUNCTUATION_REWRITES = {
    r"^\[([^\]]*)\]?$": r"\1",  # a web server's brackets
    r"^(\d\d?/\w+/\d{4}):": r"\1 ",  # and its colon after the date
    r"^(\d{4})[/.年](\d\d?)[/.月](\d\d?)日?": r"\1-\2-\3",
    r"(:\d\d:\d\d),(\d)": r"\1.\2",  # a decimal comma in the seconds
}
_ZONE_REWRITES = {
    r" (?:GMT|UTC)([-+])(\d)(:\d\d|$| )": r" UTC\10\2\3",  # these three make +01:00 of GMT+1
    r" (?:GMT|UTC)([-+]\d\d)($| )": r" \1:00\2",
    r" (?:GMT|UTC)([-+])": r" \1",
    rf"({_CLOCK} ?(?:[-+]\d\d:?\d\d|[-+]\d\d|Z))(?: (?:{_ZONE})| ?\(.*\)| ?\[.*\])$": r"\1",  # a name after an offset
}

# The zones whose abbreviations are read. The later wins, so CST is American, BST British and IST Indian.
_ABBREVIATED_ZONES = """
    Pacific/Honolulu America/Anchorage America/Los_Angeles America/Denver America/Chicago America/New_York
    America/Halifax America/St_Johns Europe/London Europe/Lisbon Europe/Paris Europe/Athens Europe/Moscow Africa/Lagos
    Africa/Johannesburg Africa/Maputo Africa/Nairobi Asia/Jerusalem Asia/Karachi Asia/Kolkata Asia/Jakarta
    Asia/Hong_Kong Asia/Tokyo Asia/Seoul Australia/Perth Australia/Adelaide Australia/Sydney Pacific/Auckland"""
# Hours ahead of UTC, for the names that the time zone database lacks.
_HOURS = dict.fromkeys(["UTC", "utc", "Coordinated Universal Time", "Greenwich Mean Time"], 0)
_HOURS |= {"MEZ": 1, "Central European Time": 1, "MESZ": 2, "Central European Summer Time": 2}
_HOURS |= {"BRT": -3, "ART": -3, "ICT": 7, "SGT": 8}
# Windows says "Eastern Standard Time" all year, so these stand for the zone and not for an offset.
_AMERICAN_ZONES = {
    name: f"US/{zone}"
    for zone in ("Eastern", "Central", "Mountain", "Pacific")
    for name in (f"{zone[0]}T", f"{zone} Time", f"{zone} Standard Time", f"{zone} Daylight Time")
}


class ParsedTimes(NamedTuple):
    """A column read as times."""

    values: Floats  # seconds since 1970; NaN where a time is missing or unreadable
    unreadable: Mask
    formats: list[str]  # the commonest, and then any other that more than a few values have


class _Times(NamedTuple):
    seconds: Floats  # infinite for a number that does not fit its column's format
    formats: dict[str, Mask]  # for each format, the values that have it

    def common_formats(self) -> list[str]:
        readable = np.isfinite(self.seconds)
        counts = {name: np.count_nonzero(mask & readable) for name, mask in self.formats.items()}
        most = max(counts.values(), default=0)
        least = max(1, min(most, max(10, most // 1000)))
        return [name for name in sorted(counts, key=lambda name: -counts[name]) if counts[name] >= least]


def as_seconds(values: pd.Series, day_first: bool | None = None) -> Floats:
    """Seconds since 1970, as `parse_times` reads them, except that an unreadable time is a RecsysError."""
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

    Raises:
        RecsysError: The column does not show the order of day, month and year.
    """
    seconds, unreadable, formats = _parse(column, day_first)
    out_of_range = (seconds < EARLIEST) | (seconds > LATEST)
    if out_of_range.any():
        return ParsedTimes(np.where(out_of_range, np.nan, seconds), unreadable | out_of_range, formats)
    return ParsedTimes(seconds, unreadable, formats)


def shows_order(column: Column) -> bool:
    """Whether a column's own dates settle the order of day, month and year."""
    numbers = plain_numbers(column)
    text = column if numbers is None else _with_separators(numbers)
    if text is None:
        return False
    return _shown_order(*_as_numbers(pc.extract_regex(factorize(text)[1], _THREE_FIELDS).drop_null())) is not None


def _parse(column: Column, day_first: bool | None) -> ParsedTimes:
    none = np.zeros(len(column), bool)
    if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
        return ParsedTimes(_since_1970(column), none, [TYPED] if column.null_count < len(column) else [])
    if (numbers := plain_numbers(column)) is not None:
        times = _from_numbers(numbers, day_first)
        return ParsedTimes(times.seconds, none, times.common_formats())
    for zone in (None, "UTC"):
        if is_text(column) and (stamps := try_cast(column, pa.timestamp("us", zone))) is not None:
            return ParsedTimes(_since_1970(stamps), none, [ISO])
    positions, text = factorize(column)
    like_dates = pc.match_substring_regex(text, r"\d[-/:]\w")
    seconds, formats = _from_numbers(parse_numbers(pc.if_else(like_dates, None, text)).values, day_first)
    rest = unreadable_among(text, seconds)
    if rest.any():
        dates = _from_text(text.filter(rest), day_first)
        if np.isfinite(dates.seconds).sum() > np.isfinite(seconds).sum():
            seconds[seconds < 1e8] = np.nan  # among dates, a small number is a mistake
        seconds[rest] = dates.seconds
        for name, mask in dates.formats.items():
            formats.setdefault(name, np.zeros(len(text), bool))[rest] = mask
    times = _Times(seconds[positions], {name: mask[positions] for name, mask in formats.items() if mask.any()})
    return ParsedTimes(times.seconds, unreadable_among(text, seconds)[positions], times.common_formats())


def _since_1970(column: Column) -> Floats:
    ticks = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return ticks.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) / 1e6


def _from_numbers(numbers: Floats, day_first: bool | None) -> _Times:
    """Read numbers as dates without separators, as a spreadsheet's day numbers, or else as times since 1970."""
    present = ~np.isnan(numbers)
    sample = _sample(numbers)
    if not len(sample):
        return _Times(numbers, {})

    def in_format(seconds: Floats, *names: str) -> _Times:
        return _Times(np.where(present & np.isnan(seconds), np.inf, seconds), dict.fromkeys(names, present))

    for digits in _COMPACT_DIGITS:
        if np.isfinite(_from_compact(sample, digits)).mean() >= (0.6 if digits > 6 else 0.95):
            return in_format(_from_compact(numbers, digits), COMPACT)
    for digits, least in ((12, 1e11), (10, 2e9)):  # with a two-digit year; below the least, they are times since 1970
        century = 20 * 10**digits
        if sample.min() > least and np.isfinite(_from_compact(sample + century, digits + 2)).mean() >= 0.95:
            return in_format(_from_compact(numbers + century, digits + 2), COMPACT)
    if (separated := _with_separators(numbers)) is not None:
        positions, text = factorize(separated)
        dates = _from_text(text, day_first)
        return in_format(dates.seconds[positions], *dates.common_formats())
    if _is_day_number(sample).mean() >= 0.95:
        seconds = np.round((numbers - _SPREADSHEET_1970) * DAY)
        return in_format(np.where(_is_day_number(numbers), seconds, np.nan), DAY_NUMBERS)
    if np.fmax.reduce(numbers) < _UNIT_BOUNDS[0]:
        return _Times(numbers, {_UNITS[0]: present})
    own_unit = np.searchsorted(_UNIT_BOUNDS, numbers, side="right").astype(np.int8)
    usual_unit = np.int8(np.bincount(own_unit[present]).argmax())
    seconds = numbers / 1000.0**own_unit
    # A log may change its unit part-way: a value keeps its own if that puts it between 1985 and 2096.
    unit = np.where((seconds > 5e8) & (seconds < 4e9), own_unit, usual_unit)
    return _Times(numbers / 1000.0**unit, {name: present & (unit == power) for power, name in enumerate(_UNITS)})


def _sample(numbers: Floats) -> Floats:
    """About a thousand of the numbers, with none of the zeros that stand for no date."""
    sample = numbers[:: len(numbers) // 1000 + 1]
    usable = np.isfinite(sample) & (sample != 0)
    return sample[usable] if usable.any() else numbers[np.isfinite(numbers)][:1000]


def _is_day_number(numbers: Floats) -> Mask:
    return (numbers > _SPREADSHEET_1970) & (numbers < _SPREADSHEET_2100)


def _from_compact(numbers: Floats, digits: int) -> Floats:
    """Read numbers such as 202403011030, which have so many digits and start with the year. NaN for any other."""
    scale = 10.0 ** (digits - 4)
    fits = (numbers >= 1900 * scale) & (numbers < 2100 * scale) & (numbers == np.floor(numbers))
    full = np.where(fits, numbers, 0).astype(np.int64) * 10 ** (17 - digits)
    if digits == 17:
        full[full % 100_000 == 60_000] -= 1  # a float rounds 59.999 seconds up
    year, millisecond = full // 10**13, full % 100_000
    month, day, hour, minute = (full // 10**power % 100 for power in (11, 9, 7, 5))
    if digits == 6:
        day += 1
    start = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    date = start.astype("M8[D]") + (day - 1).astype("m8[D]")
    fits &= (month >= 1) & (month <= 12) & (date.astype("M8[M]") == start)
    fits &= (hour < 24) & (minute < 60) & (millisecond < 60_000)
    return np.where(fits, date.astype(np.int64) * DAY + hour * 3600 + minute * 60 + millisecond / 1000, np.nan)


def _with_separators(numbers: Floats) -> pa.Array | None:
    """Numbers such as 31012024 or 240131 as the text 31/01/2024 or 24/01/31. None if they are not of this kind."""
    sample = _sample(numbers)
    if not len(sample) or sample.max() >= 1e8 or (sample != np.floor(sample)).any():
        return None
    for digits, third in ((8, sample % 10_000), (6, sample % 100)):
        first, second = sample // 10 ** (digits - 2), sample // 10 ** (digits - 4) % 100
        month, day = np.sort([first, second], axis=0)
        year_last = (month >= 1) & (month <= 12) & (day <= 31)
        if digits == 8:
            is_date = year_last & (third >= 1970) & (third < 2100)
        else:  # a short run of counters or of a spreadsheet's day numbers could pass for these
            is_date = (year_last | ((second >= 1) & (second <= 12))) & (third >= 1) & (third <= 31)
            is_date &= (sample.max() > _SPREADSHEET_2100) & (len(np.unique(sample)) >= 7)
        if is_date.mean() >= 0.95:
            whole = pa.array(np.where(np.abs(numbers) < 1e8, numbers, 0).astype(np.int64), mask=np.isnan(numbers))
            padded = pc.utf8_lpad(whole.cast(pa.string()), digits, "0")
            return pc.replace_substring_regex(padded, r"^(\d\d)(\d\d)", r"\1/\2/")
    return None


def _from_text(text: pa.Array, day_first: bool | None) -> _Times:
    """Read dates that are written out: rewrite them in a form that pandas reads safely, and then apply their zones."""
    text = pc.utf8_normalize(text, "NFKC")
    # One search is far quicker than a pass for each rewrite, and most columns need none.
    if pc.any(pc.match_substring_regex(text, "|".join(_PUNCTUATION_REWRITES))).as_py():
        text = _rewrite(text, _PUNCTUATION_REWRITES)
    zones = pd.Series([], dtype="str")
    if pc.any(pc.match_substring_regex(text, r"[-:]\d\d.*([A-Z][A-Za-z]{2}|[ECMP]T|utc)")).as_py():
        text = _rewrite(text, _ZONE_REWRITES)
        zones = pc.struct_field(pc.extract_regex(text, _TIME_AND_ZONE), "zone").to_pandas().dropna()
        text = pc.replace_substring_regex(text, _TIME_AND_ZONE, r"\1\3")
    named = flags(pc.match_substring_regex(text, "[A-Za-z]{3}"))
    fields = pc.extract_regex(text, _THREE_FIELDS)
    ordered = flags(fields.is_valid()) & ~named
    formats = {ISO: ~named & ~ordered, NAMED_MONTHS: named}
    if fields.null_count < len(fields):
        order = DAY_FIRST if day_first else _choose_order(fields.drop_null(), day_first)
        formats[order] = ordered
        text = pc.coalesce(_unambiguous(fields, order), text)
    seconds = _parse_dates(text.to_pandas())
    for zone, rows in zones.groupby(zones).groups.items():
        seconds[rows] = _to_utc(seconds[rows], str(zone))
    return _Times(seconds, formats)


def _rewrite(text: pa.Array, rewrites: dict[str, str]) -> pa.Array:
    for pattern, replacement in rewrites.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _choose_order(fields: pa.StructArray, day_first: bool | None) -> str:
    """The format of dates such as 01/02/03, where `day_first` is false or not set."""
    first, second, third = _as_numbers(fields)
    shown = _shown_order(first, second, third)
    may_start_with_year = (third < 100) & (first > 12)
    if day_first is False:
        cannot_start_with_month = (may_start_with_year & (second > 0)).mean() > 0.5
        return YEAR_FIRST if shown == YEAR_FIRST or (shown is None and cannot_start_with_month) else MONTH_FIRST
    day_first_by_custom = (second == 0) | flags(pc.equal(fields.field("mark"), "."))  # 01-Feb-24 and 01.02.24
    doubtful = ~day_first_by_custom & ((first != second) | (third < 100))
    if shown or not doubtful.any():
        return shown or DAY_FIRST
    example = "{first}{mark}{second}{mark}{third}".format(**fields[int(doubtful.argmax())].as_py())
    if may_start_with_year.any():
        doubt, remedy = "the day or the year", "true for the day or false for the year"
    else:
        doubt, remedy = "the day or the month", "true or false"
    raise RecsysError(
        f"The date {example!r} may have {doubt} first, and the other dates do not settle it. "
        f"Set day_first to {remedy} under [input], or write dates as 2024-01-31."
    )


def _shown_order(first: Indices, second: Indices, third: Indices) -> str | None:
    """The format that dates of three fields show by their own values, if any."""
    day_first_votes, month_first_votes = (first > 12).sum(), (second > 12).sum()
    if month_first_votes > day_first_votes:
        return MONTH_FIRST
    if (third < 100).sum() > len(third) / 2 and (third > 31).sum() <= (first > 31).sum():
        # Either end could be the year. In a log, the year takes fewer values than the day does.
        firsts, thirds = len(np.unique(first)), len(np.unique(third))
        if (first > 31).mean() > 0.1 or (thirds >= max(7, 2 * firsts) and first.max() > 1):
            return YEAR_FIRST
        if firsts <= thirds:
            return None
    return DAY_FIRST if day_first_votes > month_first_votes else None


def _as_numbers(fields: pa.StructArray) -> list[Indices]:
    """The three fields of each date as numbers, with 0 for a month's name."""
    second = pc.if_else(pc.utf8_is_alpha(fields.field("second")), "0", fields.field("second"))
    return [one.cast(pa.int16()).to_numpy() for one in (fields.field("first"), second, fields.field("third"))]


def _unambiguous(fields: pa.StructArray, order: str) -> pa.Array:
    """Dates of three fields as 2024-01-31, or with a month's name as 31 Jan 2024. Null where there is none."""
    first, _, second, third, clock = fields.flatten()
    year, day = third, first
    if order == YEAR_FIRST:
        short = pc.equal(pc.binary_length(third), 2)
        year, day = pc.if_else(short, first, third), pc.if_else(short, third, first)
    century = pc.if_else(pc.less(year, "70"), "20", "19")
    year = pc.if_else(pc.equal(pc.binary_length(year), 2), pc.binary_join_element_wise(century, year, ""), year)
    month_and_day = (first, second) if order == MONTH_FIRST else (second, day)
    date = pc.binary_join_element_wise(year, *month_and_day, "-")
    named = pc.utf8_is_alpha(second)
    if pc.any(named).as_py():
        date = pc.if_else(named, pc.binary_join_element_wise(day, pc.utf8_capitalize(second), year, " "), date)
    return pc.binary_join_element_wise(date, clock, "")


def _parse_dates(text: pd.Series) -> Floats:
    """Parse as ISO 8601, then in the notations that pandas sees in a sample of the rest, and last one by one."""
    seconds = np.full(len(text), np.nan)

    def parse(dates: pd.Series, notation: str) -> pd.Series:
        with suppress(ValueError):
            parsed = pd.to_datetime(dates, format=notation, utc=True, errors="coerce").dropna()
            seconds[parsed.index] = _since_1970(pa.array(parsed))
            return dates.drop(parsed.index)
        return dates

    left = parse(text[text.str.contains(r"\d{4}") & (text.str.len() < 64)], "ISO8601")
    tried: set[str] = set()
    while len(left) and len(tried) < 7 and (notations := _guess_notations(left) - tried):
        for notation in sorted(notations):
            left = parse(left, notation)
        tried |= notations
    if len(left):
        parse(left[left.str.contains(_MONTH_AND_CLOCK)], "mixed")  # slow, and safe only with the month's name
    return seconds


def _guess_notations(dates: pd.Series) -> set[str]:
    found = set()
    sample = dates.iloc[:: len(dates) // 20 + 1]
    # pandas sees a 12-hour clock only where the hour reads the same on a 24-hour one.
    for value in sample.str.replace(r"(?i)\b\d\d?(:[\d:]+ ?)[AP]M", r"11\1AM", regex=True):
        with warnings.catch_warnings(action="ignore"), suppress(ValueError, OverflowError):
            found.add(guess_datetime_format(value) or "")
    # Day and month in figures are safe only after the year: other orders were decided over the whole column.
    return {one for one in found if one.startswith("%Y-%m-%d") or ("%Y" in one and "%b" in one.lower())}


def _to_utc(local: Floats, zone: str) -> Floats:
    """Seconds since 1970 for readings of a zone's clock, which are given as if in UTC. NaN if the zone is unknown."""
    try:
        hours = _HOURS[zone] if zone in _HOURS else _abbreviations().get(zone)
        if hours is not None:
            return local - hours * 3600
        rules = ZoneInfo(_AMERICAN_ZONES.get(zone, zone))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return np.full(len(local), np.nan)
    clock = pd.to_datetime(np.floor(local), unit="s", errors="coerce")
    # The hour that occurs twice in autumn is taken as the first.
    zoned = clock.tz_localize(rules, ambiguous=np.ones(len(clock), bool), nonexistent="shift_forward")
    return local - (clock - zoned.tz_convert(None)).total_seconds().to_numpy()


@cache
def _abbreviations() -> dict[str, float]:
    """Hours ahead of UTC for names such as PST and PDT, from a winter's and a summer's day in each zone."""
    days = [datetime(2024, month, 1, tzinfo=ZoneInfo(zone)) for zone in _ABBREVIATED_ZONES.split() for month in (1, 7)]
    return {f"{day:%Z}": pd.Timedelta(day.utcoffset()).total_seconds() / 3600 for day in days}
