"""What a rating column means: ratings, thumbs, codes for "not rated", or counts under another name."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from recsys.arrays import Array
from recsys.core.columns import Column, distinct
from recsys.core.outliers import MAX_LEVELS, TAIL
from recsys.data.io.numerals import parse_numbers
from recsys.data.schema.names import key
from recsys.data.schema.weights import DISLIKES
from recsys.errors import RecsysError

MAX_RATING = 1e15
FAR_CODES = (-9999, -999, -99, -9, 99, 999, 9999)

_UP = {"true", "yes", "y", "t", "up", "thumbup", "thumbsup", "upvote", "like", "liked", "positive", "recommended"}
_DOWN = {"false", "no", "n", "f", "down", "negative", "notrecommended"} | DISLIKES
_THUMBS = {"\N{THUMBS UP SIGN}": "thumbsup", "\N{THUMBS DOWN SIGN}": "thumbsdown"}


class ParsedRatings(NamedTuple):
    values: Array  # float32; NaN where a rating is missing or unreadable
    unreadable: Array
    how: str  # what was assumed, in words
    disliked: Array | None = None  # the rows whose word is also a kind of dislike


def parse_ratings(column: Column, decimal: str | None) -> ParsedRatings:
    """Numbers; or 1 and 0 for words such as `up` and `down`, in a column that has no other numbers."""
    values, unreadable, how = parse_numbers(column, decimal, in_doubt=",")
    disliked = None
    if unreadable.any() and (np.isnan(values) | (values == 0) | (values == 1)).all():
        places, texts = distinct(column)
        words = [_THUMBS.get(text[0], key(text)) if text else "" for text in texts.to_pylist()]
        up, down, dislike = (np.array([word in one for word in words])[places] for one in (_UP, _DOWN, DISLIKES))
        if up.any() or down.any():
            values[up], values[down] = 1, 0
            unreadable, how = unreadable & ~up & ~down, "words for good and bad, as 1 and 0"
            disliked = dislike if dislike.any() else None
    if (huge := (values > MAX_RATING) | (values < -MAX_RATING)).any():
        values[huge], unreadable = np.nan, unreadable | huge
    return ParsedRatings(values.astype(np.float32), unreadable, how, disliked)


class Histogram(NamedTuple):
    """The distinct values of a column, ascending, and how often each occurs."""

    values: Array
    counts: Array

    @classmethod
    def of(cls, ratings: Array) -> Self:
        """NaN is left out."""
        counts = pd.Series(ratings, copy=False).value_counts(sort=False).sort_index()
        return cls(counts.index.to_numpy(np.float32), counts.to_numpy())

    @property
    def total(self) -> int:
        return int(self.counts.sum())

    def where(self, kept: Array) -> Self:
        return type(self)(self.values[kept], self.counts[kept])

    def without(self, values: Sequence[float]) -> Self:
        return self.where(~np.isin(self.values, np.array(values, np.float32)))

    def count_of(self, value: float) -> int:
        return int(self.counts[self.values == value].sum())

    def quantiles(self, *shares: float) -> list[float]:
        places = np.searchsorted(np.cumsum(self.counts), np.array(shares) * (self.total - 1), side="right")
        return self.values[places].tolist()


def holds_counts(ratings: Histogram) -> bool:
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
    """Whether a usual top rating is common, and followed by a few strays at most. Few values may just miss 10."""
    if ratings.total < 200 and ratings.values[-1] <= 10:
        return True
    return any(
        ratings.count_of(top) > max(TAIL * ratings.total, 10 * ratings.where(ratings.values > top).total)
        for top in (5, 7, 10, 20, 100)
    )


def unrated_codes(ratings: Histogram, scale: tuple[float, float] | None, column: str) -> list[float]:
    """The values that stand for "not rated".

    Args:
        ratings: The values of the column.
        scale: A range whose values are known to be ratings.
        column: The column's name, for messages.

    Raises:
        RecsysError: 0 or -1 may as well be the lowest rating.
    """
    codes: list[float] = []
    for code in (*FAR_CODES, -1, 0):
        count, rest = ratings.count_of(code), ratings.without([*codes, code])
        if count < max(2, ratings.total / 1000) or len(rest.values) < 2 or (scale and scale[0] <= code <= scale[1]):
            continue
        if code in FAR_CODES:
            verdict: bool | None = _lies_far_off(code, rest.without(FAR_CODES))
        else:
            verdict = _minus_one_is_unrated(rest) if code else _zero_is_unrated(count, rest)
        if verdict is None:
            raise RecsysError(
                f"{count:,} of the {ratings.total:,} values in {column} are {code}, which may be the lowest rating or "
                f'may mean "not rated". Under [input], set unrated = [{code}] if it means "not rated", '
                "or unrated = [] if it is a rating."
            )
        if verdict:
            codes.append(float(code))
    return codes


def _lies_far_off(code: float, rest: Histogram) -> bool:
    if not rest.total:
        return False
    low, high = rest.quantiles(0.005, 0.995)
    return code < 0 <= low or abs(code) > 2 * max(-low, high)


def _minus_one_is_unrated(rest: Histogram) -> bool | None:
    """No scale runs from -1 to 5 or more, or leaves out all between -1 and its other values. None if in doubt."""
    low, high = rest.quantiles(0.001, 0.995)
    if low < 0:
        return False
    if high >= 5 or len(rest.values) > MAX_LEVELS or (low > 0 and high >= 3):
        return True
    return None if high >= 3 else False


def _zero_is_unrated(zeros: int, rest: Histogram) -> bool | None:
    """A true zero is about as common as the ratings just above it, and a code far more so. None if in doubt."""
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
