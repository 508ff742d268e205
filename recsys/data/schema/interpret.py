"""From a table's rows to events, in three steps: `read_ids`, `read_values` and `weigh`."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Array
from recsys.core.columns import Column, distinct, flags
from recsys.core.feedback import count_weights
from recsys.core.ids import as_ids, distinct_ids
from recsys.data.io.numerals import parse_counts, parse_numbers
from recsys.data.io.table import Table, listed
from recsys.data.io.times import parse_times
from recsys.data.schema.ratings import Histogram, parse_ratings, unrated_codes
from recsys.data.schema.roles import moments
from recsys.data.schema.row_filter import IdFilter, RowFilter, nobody
from recsys.data.schema.weights import Effect, look_up_kinds, watch_weights
from recsys.data.settings import InputSettings

MAX_ID = 2048
MAX_UNKNOWN_KINDS = 20


class Ids(NamedTuple):
    places: Array  # for each row, a place in `ids`
    ids: pa.Array  # distinct and sorted, with a null last if some row has no id

    @classmethod
    def of(cls, column: Column) -> Self:
        places, found = distinct_ids(column)
        ids = pc.unique(found).sort()
        return cls(pc.index_in(found, value_set=ids).to_numpy()[places], ids)

    def rows(self, chosen: Column) -> Array:
        """The rows of the ids that a Boolean array picks."""
        picked = flags(chosen)
        return picked[self.places] if picked.any() else np.zeros(len(self.places), bool)


def excluding(listed_ids: list[str], others: IdFilter = nobody) -> IdFilter:
    """The filter that picks the ids that a setting lists, and those that `others` picks."""
    if not listed_ids:
        return others
    normalised = as_ids(pd.Series(listed_ids, dtype="str")).drop_null()
    return lambda ids: flags(pc.is_in(ids, normalised)) | others(ids)


@dataclass
class Rows:
    """Every row of the table, of which the sieve keeps some. What the table lacks is None."""

    user: Ids
    item: Ids
    row_filter: RowFilter
    rating: Array | None = None
    disliked: Array | None = None  # a mask of the rows whose rating is a word for a dislike
    time: Array | None = None
    weight: Array | None = None
    units: Array | None = None  # those bought, less than 0 if returned, or else 0
    notes: dict[str, str] = field(default_factory=dict)  # by role: what was assumed


def interpret(table: Table, roles: dict[str, str], settings: InputSettings) -> Rows:
    """All three steps. Of the settings that are left open, only `unrated` is inferred from the rows."""
    rows = read_ids(table, roles, settings)
    read_values(rows, roles, settings)
    if rows.rating is not None and settings.unrated is None:
        unrated = unrated_codes(
            Histogram.of(rows.rating[rows.row_filter.kept]), settings.scale, listed([roles["rating"]])
        )
        settings = settings.model_copy(update={"unrated": unrated})
    weigh(rows, roles, settings)
    return rows


def read_ids(table: Table, roles: dict[str, str], settings: InputSettings, forgotten: IdFilter = nobody) -> Rows:
    """The rows with their users and items, less the excluded ones and those whose ids are damaged."""
    users, items = excluding(settings.exclude_users, forgotten), excluding(settings.exclude_items)
    row_filter = RowFilter(table, [name for role, name in roles.items() if role != "title"], users)
    user, item = (Ids.of(table.columns[roles[role]]) for role in ("user", "item"))
    for role, ids, excluded in (("user", user, users), ("item", item, items)):
        if (chosen := excluded(ids.ids)).any():
            row_filter.drop(chosen[ids.places], f"excluded {role}")
    for role, ids in (("user", user), ("item", item)):
        rounded = ids.rows(pc.match_substring_regex(ids.ids, r"^\d([.,]\d+)?E\+\d\d$"))
        row_filter.set_aside(rounded, f"{role} id rounded by a spreadsheet (export ids as text)", roles[role])
        too_long = ids.rows(pc.greater(pc.binary_length(ids.ids), MAX_ID))
        row_filter.set_aside(too_long, f"{role} id over {MAX_ID} bytes", roles[role])
    return Rows(user, item, row_filter)


def read_values(rows: Rows, roles: dict[str, str], settings: InputSettings) -> None:
    """Leave out the rows that lack an id, and parse the ratings and the times."""
    row_filter, table = rows.row_filter, rows.row_filter.table
    for role, ids in (("user", rows.user), ("item", rows.item)):
        if ids.ids.null_count:
            row_filter.drop(ids.rows(ids.ids.is_null()), f"no {role} id")
    if "rating" in roles:
        parsed = parse_ratings(table.columns[roles["rating"]], settings.decimal)
        rows.rating, rows.disliked, rows.notes["rating"] = parsed.values, parsed.disliked, parsed.how
        row_filter.set_aside(parsed.unreadable, "rating is not a number", roles["rating"])
    if "time" in roles:
        rows.time, unreadable, rows.notes["time"] = parse_times(moments(table, roles), settings.day_first)
        row_filter.set_aside(unreadable, "unreadable time", roles["time"])


def weigh(rows: Rows, roles: dict[str, str], settings: InputSettings) -> None:
    """Apply the `unrated` and `scale` settings, and turn kinds, counts and watch times into weights."""
    if rows.rating is not None:
        if settings.unrated:
            rows.rating[np.isin(rows.rating, np.array(settings.unrated, np.float32))] = np.nan
        if settings.scale:
            low, high = np.array(sorted(settings.scale), np.float32)
            off = (rows.rating < low) | (rows.rating > high)
            rows.row_filter.set_aside(off, "rating is off the scale ([input] scale sets it)", roles["rating"])
    if roles.keys() & {"count", "watch_time", "kind"}:
        _read_weights(rows, roles, settings)
    if rows.disliked is not None:
        rows.weight = np.where(rows.disliked, np.float32(-1), np.float32(1) if rows.weight is None else rows.weight)


def _read_weights(rows: Rows, roles: dict[str, str], settings: InputSettings) -> None:
    row_filter, table = rows.row_filter, rows.row_filter.table
    weight, units = np.ones(len(table), np.float32), np.ones(len(table))
    effect = np.full(len(table), Effect.PURCHASE, np.int8)
    rated = np.zeros(len(table), bool) if rows.rating is None else ~np.isnan(rows.rating)
    if "kind" in roles:
        weight, effect = _read_kinds(roles["kind"], row_filter, settings)
    if "count" in roles:
        units, unreadable, rows.notes["count"] = parse_counts(table.columns[roles["count"]], settings.decimal)
        row_filter.set_aside(unreadable, "count is not a number", roles["count"])
        units[np.isnan(units) | ((units == 0) & (rated | ("kind" in roles)))] = 1
        row_filter.drop(units == 0, "count of zero")
    if "watch_time" in roles:
        watched, unreadable, _ = parse_numbers(table.columns[roles["watch_time"]], settings.decimal)
        row_filter.set_aside(unreadable | (watched < 0), "watch time is not a duration", roles["watch_time"])
        row_filter.drop((watched == 0) & ~rated & ("kind" not in roles), "not watched")
        weight *= np.where(watched > 0, watch_weights(watched, roles["watch_time"]), 1)
    # Fewer of something in a cart is neither an interest nor a return.
    row_filter.drop(
        (units < 0) & (effect == Effect.NONE) & (weight > 0), "negative count of a kind that is no purchase"
    )
    returned = (effect == Effect.RETURN) | ((effect == Effect.PURCHASE) & (units < 0))
    rows.weight = weight * count_weights(units).astype(np.float32)
    rows.weight[returned | (weight < 0)] = -1
    if roles.keys() & {"count", "kind"}:
        rows.units = np.where(returned, -np.abs(units), units * effect).astype(np.float32)


def _read_kinds(column: str, row_filter: RowFilter, settings: InputSettings) -> tuple[Array, Array]:
    """Each row's weight and `Effect`."""
    places, names = distinct(row_filter.table.columns[column])
    kinds = look_up_kinds(names, settings.kinds)
    weights = np.array([kind.weight for kind in kinds], np.float32)
    for place in np.flatnonzero(np.isnan(weights))[:MAX_UNKNOWN_KINDS]:
        reason = f"unknown kind '{listed([names[place]])}' (weigh it under [input.kinds])"
        row_filter.set_aside(places == place, reason, column)
    row_filter.set_aside(np.isnan(weights)[places], "other unknown kinds", column)
    row_filter.drop((weights == 0)[places], "kind that weighs 0")
    return weights[places], np.array([kind.effect for kind in kinds], np.int8)[places]
