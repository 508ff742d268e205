"""Reading each row's time and rating, and deciding what the rating column means.

It may hold ratings, words for good and bad, codes for "not rated", outliers, or counts under another name.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from recsys.arrays import Floats, Indices, Mask
from recsys.core.columns import Column, as_text, factorize, is_text
from recsys.core.statistics import MAX_LEVELS, TAIL, rating_range
from recsys.data.io.name_hints import date_parts, is_value, key, seconds_per_unit
from recsys.data.io.numerals import decimal_mark, parse_durations, parse_numbers
from recsys.data.io.table import Table, listed
from recsys.data.io.times import parse_times, shows_order
from recsys.data.io.value_hints import sample
from recsys.data.schema.roles import date_from_fields, of_rating_events, time_parts
from recsys.data.schema.rows import EventRows, Roles, RowFilter
from recsys.data.schema.weights import DISLIKES
from recsys.data.settings import Layout, Schema
from recsys.errors import RecsysError

MAX_RATING = 1e15  # a larger number is unreadable
MIN_NEW_SCALE = 15  # fewer ratings off the scale are never the start of a new one
FAR_CODES = (-9999, -999, -99, -9, 99, 999, 9999)  # these mean "not rated" where they lie far off the scale

_UP = {"true", "yes", "y", "t", "up", "thumbup", "thumbsup", "upvote", "like", "liked", "positive", "recommended"}
_DOWN = {"false", "no", "n", "f", "down", "negative", "notrecommended"} | DISLIKES
_THUMBS = {"\N{THUMBS UP SIGN}": "thumbsup", "\N{THUMBS DOWN SIGN}": "thumbsdown"}


def read_values(rows: EventRows, usual: Layout) -> None:
    """Leave out the rows that lack an id, and parse the ratings and the times.

    The `usual` decimal mark and order of day and month apply where neither the settings nor the table settle them.
    """
    table, roles, settings = rows.table, rows.roles, rows.settings
    for role, column in (("user", rows.user), ("item", rows.item)):
        rows.drop(column.missing(), f"no {role} id")
    if name := roles.get("watch_time"):
        table.columns[name] = parse_durations(table.columns[name], seconds_per_unit(name))
    if "kind" in roles and is_value(roles.get("rating", "")) and not settings.columns.rating:
        table.columns[roles["rating"]] = of_rating_events(table, roles, roles["rating"])  # not prices or hours
    if not settings.decimal and usual.decimal and not shown_decimal_mark(rows, whole=True):
        rows.decimal = usual.decimal
    if "rating" in roles:
        _read_ratings(rows)
    if "time" in roles:
        rows.time, rows.time_formats = read_times(rows, roles, settings.day_first, usual.day_first)


def read_times(rows: RowFilter, roles: Roles, day_first: bool | None, usual: bool | None) -> tuple[Floats, list[str]]:
    """Each row's time in seconds, and the names of their formats. Rows with an unreadable time are set aside.

    If `day_first` is None, the dates show their own order, or failing that have the `usual` one.
    """
    if day_first is None and usual is not None and not shows_day_order(rows.table.columns[roles["time"]]):
        day_first = usual
    seconds, unreadable, formats = parse_times(_joined_time(rows.table, roles), day_first)
    rows.set_aside(unreadable, "unreadable time", roles["time"])
    return seconds, formats


def shows_day_order(dates: Column) -> bool:
    """Whether dates settle the order of day, month and year. A sample mostly does, and is quicker to ask."""
    return shows_order(sample(dates)) or shows_order(dates)


def shown_decimal_mark(rows: EventRows, whole: bool) -> Literal[".", ","] | None:
    """The mark that the numbers show beyond doubt: in a sample, or failing that and if asked, in the `whole` table."""
    numeric = [rows.column(role) for role in ("rating", "count", "watch_time") if role in rows.roles]
    texts = [column for column in numeric if is_text(column)]
    evidence = [sample(column) for column in texts]
    if whole:
        evidence += texts
    return next(filter(None, map(decimal_mark, evidence)), None)


def _joined_time(table: Table, roles: Roles) -> Column:
    """The time's column, joined with those that complete it."""
    if not (parts := time_parts(table, roles)):
        return table.columns[roles["time"]]
    text = [pc.utf8_trim_whitespace(as_text(table.columns[name])) for name in (roles["time"], *parts)]
    if count := len(date_parts(roles["time"], parts)):
        text = [date_from_fields(text[: count + 1]), *text[count + 1 :]]
    text[0] = pc.replace_substring_regex(text[0], r"[ T]00:00:00[.0]*$", "")
    return pc.binary_join_element_wise(*text, " ", null_handling="replace")


def _read_ratings(rows: EventRows) -> None:
    """Parse numbers, or in a column with none but 0 and 1, words such as `up` and `down` as 1 and 0."""
    values, unreadable, rows.rating_format = parse_numbers(rows.column("rating"), rows.decimal, in_doubt=",")
    if unreadable.any() and (np.isnan(values) | (values == 0) | (values == 1)).all():
        indices, texts = factorize(rows.column("rating"))
        words = [_THUMBS.get(text[0], key(text)) if text else "" for text in texts.to_pylist()]
        up, down, disliked = (np.array([word in one for word in words])[indices] for one in (_UP, _DOWN, DISLIKES))
        if up.any() or down.any():
            values[up], values[down] = 1, 0
            unreadable = unreadable & ~up & ~down
            rows.rating_format = "words for good and bad, as 1 and 0"
            rows.disliked = disliked if disliked.any() else None
    if (huge := (values > MAX_RATING) | (values < -MAX_RATING)).any():
        values[huge] = np.nan
    rows.rating = values.astype(np.float32)
    rows.set_aside(unreadable | huge, "rating is not a number", rows.roles["rating"])


class Histogram(NamedTuple):
    """The distinct values of a column, ascending, and how often each occurs."""

    values: Floats
    counts: Indices

    @classmethod
    def of(cls, ratings: Floats, kept: Mask) -> Self:
        """The histogram of the kept rows, without NaN."""
        counts = pd.Series(ratings if kept.all() else ratings[kept], copy=False).value_counts(sort=False).sort_index()
        return cls(counts.index.to_numpy(np.float32), counts.to_numpy())

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    def where(self, kept: Mask) -> Self:
        return type(self)(self.values[kept], self.counts[kept])

    def without(self, values: Sequence[float]) -> Self:
        return self.where(~np.isin(self.values, np.array(values, np.float32)))

    def count_of(self, value: float) -> int:
        return int(self.counts[self.values == value].sum())

    def quantiles(self, *shares: float) -> list[float]:
        indices = np.searchsorted(np.cumsum(self.counts), np.array(shares) * (self.total - 1), side="right")
        return self.values[indices].tolist()


def infer_scale(rows: EventRows, remembered: Schema | None) -> None:
    """Decide what the rating column means: by the settings, else as it was read before, else by its values.

    Raises:
        RecsysError: It is not clear whether 0 or -1 is a rating.
    """
    if rows.rating is None:
        return
    settings, column = rows.settings, listed([rows.roles["rating"]])
    ratings = Histogram.of(rows.rating, rows.kept)
    if remembered and remembered.columns.get("rating") != rows.roles["rating"]:
        remembered = None
    earlier_scale = remembered.scale if remembered else None
    if _are_counts(rows, ratings, remembered):
        rows.rating, rows.rating_is_count = None, True
        rows.rating_remark = (
            f"none: {column} is read as a count, since most of its values are small and they have no fixed top. "
            f'If they are ratings, set rating = "{column}" under [input.columns]'
        )
        return
    if settings.unrated is None:
        known = remembered.unrated if remembered else []
        rows.unrated = known + _unrated_codes(ratings.without(known), settings.scale or earlier_scale, column)
    rows.rating_remark = _unrated_remark(rows, ratings, column)
    ratings = ratings.without(rows.unrated)
    if not settings.scale and ratings.total:
        rows.scale = _ends_of_scale(rows, ratings, earlier_scale)
    _apply_scale(rows)


def apply_configured_scale(rows: EventRows) -> None:
    """Apply the settings' scale to rows that may be too few for `infer_scale`. At most `unrated` is inferred."""
    if rows.rating is not None and rows.settings.unrated is None:
        rows.unrated = _unrated_codes(Histogram.of(rows.rating, rows.kept), rows.scale, listed([rows.roles["rating"]]))
    _apply_scale(rows)


def _apply_scale(rows: EventRows) -> None:
    """Turn the codes for "not rated" into NaN, and set aside the ratings that are off the scale."""
    if rows.rating is not None and rows.unrated:
        rows.rating[np.isin(rows.rating, np.array(rows.unrated, np.float32))] = np.nan
    if rows.rating is not None and rows.scale:
        low, high = np.array(sorted(rows.scale), np.float32)
        off = (rows.rating < low) | (rows.rating > high)
        rows.set_aside(off, "rating is off the scale ([input] scale sets it)", rows.roles["rating"])


def _ends_of_scale(rows: EventRows, ratings: Histogram, earlier: tuple[float, float] | None) -> tuple[float, float]:
    """The lowest and the highest rating that is no outlier. A value on the earlier scale never is one."""
    low, high = rating_range(*ratings)
    on_scale = (ratings.values >= low) & (ratings.values <= high)
    if earlier:
        on_scale |= (ratings.values >= earlier[0]) & (ratings.values <= earlier[1])
    values = ratings.values if _is_new_scale(rows, ratings.where(~on_scale)) else ratings.values[on_scale]
    return float(values[0]), float(values[-1])


def _is_new_scale(rows: EventRows, outliers: Histogram) -> bool:
    """Whether outliers are over a tenth of the rows since their median time. Setting them aside would hide drift."""
    if len(outliers.values) < 3 or outliers.total < MIN_NEW_SCALE or rows.rating is None:
        return False
    order = np.arange(len(rows.rating)) if rows.time is None else np.nan_to_num(rows.time)
    since = np.median(order[rows.kept & np.isin(rows.rating, outliers.values)])
    return bool(outliers.total / 2 > np.count_nonzero(rows.kept & (order >= since)) / 10)


def _are_counts(rows: EventRows, ratings: Histogram, remembered: Schema | None) -> bool:
    if "count" in rows.roles or rows.settings.columns.rating or rows.settings.scale or rows.settings.unrated:
        return False
    if remembered and (remembered.rating_is_count or remembered.scale):
        return remembered.rating_is_count
    return _look_like_counts(ratings)


def _look_like_counts(ratings: Histogram) -> bool:
    """Whether the values are amounts, such as plays: most are small, and they thin out toward no fixed end."""
    positive = ratings.where(ratings.values > 0).without(FAR_CODES)
    if len(positive.values) < 7 or ratings.where(ratings.values < 0).total > ratings.total / 10:
        return False
    q1, q10, median, q90, q99 = positive.quantiles(0.01, 0.1, 0.5, 0.9, 0.99)
    if (positive.values % 1).any():
        return q99 > 10 * max(median, 1) and q90 > 3 * median and q99 > 100
    passes_five = q99 > 5 or (positive.count_of(6) > 0 and positive.count_of(7) > 0)
    has_tail = passes_five and np.count_nonzero(positive.values > q90) >= 2
    skewed = q90 - median >= median - q10 and q99 - median > 1.5 * (median - q1)
    return bool(has_tail and skewed and not _ends_like_a_scale(positive))


def _ends_like_a_scale(ratings: Histogram) -> bool:
    """Whether a usual top rating is common, with few values above it. A small table need only stay within 10."""
    if ratings.total < 200 and ratings.values[-1] <= 10:
        return True
    return any(
        ratings.count_of(top) > max(TAIL * ratings.total, 10 * ratings.where(ratings.values > top).total)
        for top in (5, 7, 10, 20, 100)
    )


def _unrated_remark(rows: EventRows, ratings: Histogram, column: str) -> str:
    if found := [code for code in rows.unrated if ratings.count_of(code)]:
        codes, count = " or ".join(f"{code:g}" for code in found), sum(map(ratings.count_of, found))
        remark = f'{count:,} rows have {codes} in {column}, which means "not rated": they are unrated events'
        return remark if rows.settings.unrated else f"{remark}. If it is a rating, set unrated = [] under [input]"
    if rows.settings.unrated is None and len(ratings.values) > 3 and ratings.values[0] == 0:
        return '0 is the lowest rating. If it means "not rated", set unrated = [0] under [input]'
    return ""


def _unrated_codes(ratings: Histogram, scale: tuple[float, float] | None, column: str) -> list[float]:
    """The values that stand for "not rated". Those on the `scale` are known to be ratings."""
    codes: list[float] = []
    for code in (*FAR_CODES, -1, 0):
        count, rest = ratings.count_of(code), ratings.without([*codes, code])
        if count < max(2, ratings.total / 1000) or len(rest.values) < 2 or (scale and scale[0] <= code <= scale[1]):
            continue
        if code in FAR_CODES:
            is_unrated: bool | None = _lies_far_off(code, rest.without(FAR_CODES))
        elif code == -1:
            is_unrated = _minus_one_is_unrated(rest)
        else:
            is_unrated = _zero_is_unrated(count, rest)
        if is_unrated is None:
            raise RecsysError(
                f"{count:,} of the {ratings.total:,} values in {column} are {code}, which may be the lowest rating or "
                f'may mean "not rated". Under [input], set unrated = [{code}] if it means "not rated", '
                "or unrated = [] if it is a rating."
            )
        if is_unrated:
            codes.append(float(code))
    return codes


def _lies_far_off(code: float, rest: Histogram) -> bool:
    if not rest.total:
        return False
    low, high = rest.quantiles(0.005, 0.995)
    return code < 0 <= low or abs(code) > 2 * max(-low, high)


def _minus_one_is_unrated(rest: Histogram) -> bool | None:
    """Whether -1 is a code, or None if in doubt. No scale runs from -1 to 5 or more, or has a gap above -1."""
    low, high = rest.quantiles(0.001, 0.995)
    if low < 0:
        return False
    if high >= 5 or len(rest.values) > MAX_LEVELS or (low > 0 and high >= 3):
        return True
    return None if high >= 3 else False


def _zero_is_unrated(zeros: int, rest: Histogram) -> bool | None:
    """Whether 0 is a code, or None if in doubt. As a rating, it is about as common as those just above it."""
    low, high = rest.quantiles(0.001, 0.995)
    if low < 0 or high < 3 or len(rest.values) < 3:
        return False
    step = 1 if len(rest.values) <= MAX_LEVELS and not rest.count_of(0.5) else 0.5
    lowest = rest.where(rest.values <= max(high / 10, step)).total
    if zeros <= 1.5 * lowest + 3 * np.sqrt(lowest + 1):
        return False
    falling = rest.where(rest.values <= high / 3).total > 2 * rest.where(rest.values > high * 2 / 3).total
    certain = zeros > 20 * (lowest + 1) or (zeros > 3 * lowest and zeros > 0.4 * (zeros + rest.total))
    return True if certain and not falling else None
