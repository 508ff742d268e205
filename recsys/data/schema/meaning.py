"""Deciding what a table's rating column means: by the settings, else as it was read before, else by its values."""

from dataclasses import dataclass, field

import numpy as np

from recsys.arrays import Array
from recsys.core.outliers import rating_range
from recsys.data.io.table import listed
from recsys.data.schema.interpret import Rows
from recsys.data.schema.ratings import Histogram, holds_counts, unrated_codes
from recsys.data.schema.remembered import Schema
from recsys.data.settings import InputSettings

MIN_NEW_SCALE = 15  # ratings off the scale


@dataclass(frozen=True)
class Meaning:
    counts: bool = False  # whether the column holds counts, and no ratings
    unrated: list[float] = field(default_factory=list)
    scale: tuple[float, float] | None = None  # ratings outside are strays
    account: str = ""  # what was assumed, in words
    changes: list[str] = field(default_factory=list)  # sentences: how it differs from what is remembered


def infer_meaning(rows: Rows, roles: dict[str, str], settings: InputSettings, remembered: Schema | None) -> Meaning:
    """What the values of the rating column stand for.

    Args:
        rows: The rows, with their ratings and times parsed.
        roles: The column for each role.
        settings: What the user set.
        remembered: How an earlier export of the same data was read.

    Raises:
        RecsysError: It is not clear whether 0 or -1 is a rating.
    """
    if rows.rating is None:
        return Meaning()
    column, kept = listed([roles["rating"]]), rows.row_filter.kept
    ratings = Histogram.of(rows.rating if kept.all() else rows.rating[kept])
    if remembered and remembered.columns.get("rating") != roles["rating"]:
        remembered = None
    earlier = remembered.scale if remembered else None
    if _are_counts(ratings, roles, settings, remembered):
        account = (
            f"none: {column} is read as a count, since most of its values are small and they have no fixed top. "
            f'If they are ratings, set rating = "{column}" under [input.columns]'
        )
        return Meaning(counts=True, account=account)
    unrated = settings.unrated
    if unrated is None:
        unrated = list(remembered.unrated) if remembered else []
        unrated += unrated_codes(ratings.without(unrated), settings.scale or earlier, column)
    account, ratings = _account(ratings, unrated, column, settings), ratings.without(unrated)
    if settings.scale or not ratings.total:
        return Meaning(unrated=unrated, scale=settings.scale, account=account)
    low, high = _scale(ratings, rows, earlier)
    changes = []
    if earlier and min(high, earlier[1]) > 0 and not 2 / 3 < high / earlier[1] < 3 / 2:
        changes.append(f"The ratings ran from {earlier[0]:g} to {earlier[1]:g}, and now run from {low:g} to {high:g}.")
    return Meaning(unrated=unrated, scale=(low, high), account=account, changes=changes)


def _are_counts(ratings: Histogram, roles: dict[str, str], settings: InputSettings, remembered: Schema | None) -> bool:
    if "count" in roles or settings.columns.rating or settings.scale or settings.unrated:
        return False
    if remembered and (remembered.rating_is_count or remembered.scale):
        return remembered.rating_is_count
    return holds_counts(ratings)


def _account(ratings: Histogram, unrated: list[float], column: str, settings: InputSettings) -> str:
    if found := [code for code in unrated if ratings.count_of(code)]:
        codes, count = " or ".join(f"{code:g}" for code in found), sum(map(ratings.count_of, found))
        account = f'{count:,} rows have {codes} in {column}, which means "not rated": they are unrated events'
        return account if settings.unrated else f"{account}. If it is a rating, set unrated = [] under [input]"
    if settings.unrated is None and len(ratings.values) > 3 and ratings.values[0] == 0:
        return '0 is the lowest rating. If it means "not rated", set unrated = [0] under [input]'
    return ""


def _scale(ratings: Histogram, rows: Rows, earlier: tuple[float, float] | None) -> tuple[float, float]:
    """The ends of the scale. What was on the earlier scale is no stray."""
    low, high = rating_range(*ratings)
    sound = (ratings.values >= low) & (ratings.values <= high)
    if earlier:
        sound |= (ratings.values >= earlier[0]) & (ratings.values <= earlier[1])
    if _start_a_new_scale(ratings.where(~sound), rows):
        sound[:] = True
    return float(ratings.values[sound][0]), float(ratings.values[sound][-1])


def _start_a_new_scale(strays: Histogram, rows: Rows) -> bool:
    """Whether the strays crowd the newest rows. Setting them aside would then hide a change from the drift checks."""
    if len(strays.values) < 3 or strays.total < MIN_NEW_SCALE or rows.rating is None:
        return False
    order: Array = np.arange(len(rows.rating)) if rows.time is None else np.nan_to_num(rows.time)
    since = np.median(order[rows.row_filter.kept & np.isin(rows.rating, strays.values)])
    return bool(strays.total / 2 > np.count_nonzero(rows.row_filter.kept & (order >= since)) / 10)
