"""From a table's rows to events: ids, ratings, times and weights."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Array
from recsys.columns import Column, distinct, flags
from recsys.data.numerals import parse_counts, parse_numbers
from recsys.data.roles import moments
from recsys.data.settings import InputSettings
from recsys.data.sieve import IdFilter, Sieve, nobody
from recsys.data.table import Table, listed
from recsys.data.times import parse_times
from recsys.data.weights import after_returns, damped, kind_weights, watch_weights
from recsys.ids import as_ids, distinct_ids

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
    normalised = as_ids(pd.Series(listed_ids, dtype="str")).drop_null()
    return lambda ids: flags(pc.is_in(ids, normalised)) | others(ids)


@dataclass
class Rows:
    """Every row of the table, of which the sieve keeps some. What the table lacks is None."""

    user: Ids
    item: Ids
    rating: Array | None
    time: Array | None
    weight: Array | None
    sieve: Sieve
    notes: dict[str, str]  # by role: what was assumed


def interpret(table: Table, roles: dict[str, str], settings: InputSettings, forgotten: IdFilter = nobody) -> Rows:
    users, items = excluding(settings.exclude_users, forgotten), excluding(settings.exclude_items)
    sieve = Sieve(table, [name for role, name in roles.items() if role != "title"], users)
    user, item = (Ids.of(table.columns[roles[role]]) for role in ("user", "item"))
    rows = Rows(user, item, None, None, None, sieve, {})
    for role, ids, excluded in (("user", user, users), ("item", item, items)):
        sieve.drop(ids.rows(pa.array(excluded(ids.ids))), f"excluded {role}")
        sieve.drop(ids.rows(ids.ids.is_null()), f"no {role} id")
    for role, ids in (("user", user), ("item", item)):
        rounded = pc.match_substring_regex(ids.ids, r"^\d([.,]\d+)?E\+\d\d$")
        sieve.set_aside(ids.rows(rounded), f"{role} id rounded by a spreadsheet (export ids as text)")
        sieve.set_aside(ids.rows(pc.greater(pc.binary_length(ids.ids), MAX_ID)), f"{role} id over {MAX_ID} bytes")
    if "rating" in roles:
        _read_ratings(rows, table.columns[roles["rating"]], settings)
    if "time" in roles:
        rows.time, unreadable, rows.notes["time"] = parse_times(moments(table, roles), settings.day_first)
        sieve.set_aside(unreadable, "unreadable time")
    if roles.keys() & {"count", "watch_time", "kind"}:
        _read_weights(rows, table, roles, settings)
    return rows


def _read_ratings(rows: Rows, column: Column, settings: InputSettings) -> None:
    ratings, unreadable, rows.notes["rating"] = parse_numbers(column, settings.decimal, in_doubt=",")
    rows.sieve.set_aside(unreadable, "rating is not a number")
    low, high = sorted(settings.scale) if settings.scale else _plausible(ratings)
    rows.sieve.set_aside((ratings < low) | (ratings > high), "rating is off the scale ([input] scale sets it)")
    rows.rating = ratings.clip(low, high, out=ratings).astype(np.float32)


def _plausible(ratings: Array) -> tuple[float, float]:
    """A rare 55 or -99 beside a few levels, such as 1 to 5, is a slip or a code. It would stretch the whole scale."""
    sample = ratings[:: len(ratings) // 100_000 + 1]
    sample = np.sort(sample[~np.isnan(sample)])
    rare = len(sample) // 200 + 1
    if len(sample) < 20 or not 1 < len(np.unique(usual := sample[rare:-rare])) <= 21:
        return -1e15, 1e15
    reach = min(max(10, 2 * np.abs(usual).max()), 1e15)
    return -reach, reach


def _read_weights(rows: Rows, table: Table, roles: dict[str, str], settings: InputSettings) -> None:
    sieve, weight, units = rows.sieve, np.ones(len(table), np.float32), np.ones(len(table))
    rated = np.zeros(len(table), bool) if rows.rating is None else ~np.isnan(rows.rating)
    if "kind" in roles:
        weight = _weigh_kinds(table.columns[roles["kind"]], sieve, settings)
    if "count" in roles:
        units, unreadable, rows.notes["count"] = parse_counts(table.columns[roles["count"]], settings.decimal)
        sieve.set_aside(unreadable, "count is not a number")
        units[np.isnan(units) | ((units == 0) & (rated | ("kind" in roles)))] = 1
        sieve.drop(units == 0, "count of zero")
    units = np.where(weight < 0, -np.abs(units), units)
    if "watch_time" in roles:
        watched, unreadable, _ = parse_numbers(table.columns[roles["watch_time"]], settings.decimal)
        sieve.set_aside(unreadable | (watched < 0), "watch time is not a duration")
        sieve.drop((watched == 0) & ~rated & ("kind" not in roles), "not watched")
        weight *= np.where(watched > 0, watch_weights(watched, roles["watch_time"]), 1)
    if (returns := sieve.kept & (units < 0)).any():
        # A return undoes a purchase, not the views that led to it.
        bought = sieve.kept & (weight == weight[sieve.kept].max()) if "kind" in roles else sieve.kept
        at = np.flatnonzero(bought | returns)
        pair = rows.user.places[at].astype(np.int64) << 32 | rows.item.places[at]
        units[at] = after_returns(pair, at if rows.time is None else rows.time[at], units[at])
        sieve.drop(returns, "return")
        sieve.drop(units == 0, "purchase that was returned")
    rows.weight = weight * damped(units).astype(np.float32)


def _weigh_kinds(column: Column, sieve: Sieve, settings: InputSettings) -> Array:
    places, kinds = distinct(column)
    weights = kind_weights(kinds, settings.kinds)
    for place in np.flatnonzero(np.isnan(weights))[:MAX_UNKNOWN_KINDS]:
        sieve.set_aside(places == place, f"unknown kind '{listed([kinds[place]])}' (weigh it under [input.kinds])")
    sieve.set_aside(np.isnan(weights)[places], "other unknown kinds")
    sieve.drop((weights == 0)[places], "kind that weighs 0")
    return weights[places]
