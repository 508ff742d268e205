"""The roles of columns that have no names. The usual order is a guess, and is checked against what they hold."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Array
from recsys.columns import Column, flags
from recsys.data import contents
from recsys.data.table import Table, listed
from recsys.data.weights import kind_weights
from recsys.errors import RecsysError

MIN_ROWS = 20  # with fewer, how the values are spread says little

SHAPE = (
    "recsys needs a row for each event: a user, an item and, if you have them, a rating and a time. "
    "Reshape the table, for example with pandas' melt or explode."
)


def event_positions(
    table: Table, found: Mapping[str, str], open_roles: Sequence[str], kinds: Mapping[str, float]
) -> dict[str, str]:
    """Give roles to the columns of a table with no header: user, item, rating and time, as far as the values agree.

    Args:
        table: The table.
        found: The columns that the settings give a role.
        open_roles: The roles that are still to be given.
        kinds: The user's own kinds of event.

    Raises:
        RecsysError: The table has another shape, or its values contradict the usual order and show no other.
    """
    roles, columns = dict(found), table.columns
    if "item" in open_roles:
        refuse_other_shapes(table)

    def free() -> list[str]:
        return [name for name in table.names if name not in roles.values()]

    dated = next((name for name in free() if contents.holds_dates(columns[name])), None)
    if dated and "time" in open_roles:
        roles["time"] = dated
    clock = clock_after(table, roles["time"]) if "time" in roles else []
    sides = [role for role in ("user", "item") if role in open_roles]
    roles |= dict(zip(sides, (name for name in free() if name not in clock), strict=False))
    if not {"user", "item"} <= roles.keys():
        return roles
    rest = [name for name in free() if name not in clock]
    if "kind" in open_roles and (name := next((one for one in rest if _holds_kinds(columns[one], kinds)), None)):
        roles["kind"] = name
    if "time" in open_roles and "time" not in roles and (name := _time_among(table, roles, rest)):
        roles["time"] = name
    rest = [name for name in rest if name not in roles.values()]
    _check_ids(table, roles, sides, rest)
    if rest and "rating" in open_roles and _is_rating(table, roles, rest[0]):
        roles["rating"] = rest[0]
    return roles


def clock_after(table: Table, date: str) -> list[str]:
    """The columns right after a date that hold its time of day and zone, as where spaces separate the fields."""
    parts: list[str] = []
    for name in table.names[table.names.index(date) + 1 :]:
        if name not in table.columns:
            break
        if not contents.mostly_match(table.columns[name], r"^(\d\d?:\d\d|[AP]M$|[-+]\d\d:?[03]0\]?$|UTC$|GMT$)"):
            break
        parts.append(name)
    return parts


def refuse_other_shapes(table: Table) -> None:
    """Refuse a table with a row for each user, be it a matrix or lists of items.

    Raises:
        RecsysError: It has such a shape.
    """
    lists = [] if table.headed else list(table.columns.values())[:2]
    if len(table.misfits) > len(table) / 2:
        lists.append(pa.array([one.text for one in table.misfits[:1000]]))
    if any(map(holds_lists, lists)):
        raise RecsysError(f"Each row of {table.name} looks like a user and then a list of items. {SHAPE}")
    if _is_matrix(table):
        raise RecsysError(
            f"{table.name} looks like a matrix, with a row for each user and a column for each item. {SHAPE} "
            "If its rows are events, set user and item under [input.columns]."
        )


def holds_lists(column: Column) -> bool:
    """Whether the values are lists: by their notation, or as runs of numbers of many lengths."""
    if contents.mostly_match(column, r"^\[.*\]$"):
        return bool(flags(pc.match_substring(contents.present(column), ",")).any())
    if not contents.mostly_match(column, r"^([A-Za-z_]*\d+[,;:|\s]*)+$"):
        return False
    lengths = pc.count_substring_regex(contents.present(column), r"\d+").to_numpy()
    return len(np.unique(lengths)) > 2 and bool(np.median(lengths) > 1)


def _is_matrix(table: Table) -> bool:
    """Whether the columns after the first hold numbers of one size. An item, a rating and a time do not."""
    names = [name for name in table.names[1:] if name in table.columns][:50]
    if len(table.names) < 4 or len(names) < 3 or len(table) < 3:
        return False
    tops = []
    for name in names:
        if (values := contents.numbers(table.columns[name])) is None or contents.holds_times(table.columns[name]):
            return False
        if len(values):
            tops.append(np.abs(values).max())
    if len(table.names) < 6:
        users = contents.present(table.columns[table.names[0]])
        if len(table) < 8 or len(pc.unique(users)) < len(users):
            return False
    usual = np.median(tops) if tops else 0
    if not usual or tops[0] > 20 * usual:  # the second column holds ids
        return False
    alike = (np.array(tops) >= usual / 3) & (np.array(tops) <= usual * 3)
    first = contents.present(table.columns[names[0]])
    sparse = len(first) == 0 or flags(pc.equal(first, "0")).mean() > 0.5
    return bool(sparse or (alike[0] and alike.mean() >= 0.7))


def _time_among(table: Table, roles: Mapping[str, str], names: list[str]) -> str | None:
    """A column of times, or else a counter in the fourth column, the time's usual place."""
    if name := next((one for one in names if contents.holds_times(table.columns[one])), None):
        return name
    if len(table.names) < 4 or (name := table.names[3]) not in names:
        return None
    if (values := contents.numbers(table.columns[name])) is None or not len(values) or values.min() < 0:
        return None
    if np.median(values) > 1e4:
        return name
    if "kind" in roles or (values % 1).any():  # the amount that goes with a kind of event, or a price
        return None
    mostly_distinct, rising = len(np.unique(values)) > len(values) / 2, (np.diff(values) >= 0).all()
    return name if len(values) < MIN_ROWS or mostly_distinct or (rising and values[-1] > values[0]) else None


def _holds_kinds(column: Column, own: Mapping[str, float]) -> bool:
    values = contents.present(column)
    if not len(values) or len(kinds := pc.unique(values)) > MIN_ROWS or contents.numbers(column) is not None:
        return False
    return bool(np.isfinite(kind_weights(kinds, own))[pc.index_in(values, kinds).to_numpy()].mean() > 0.5)


def _check_ids(table: Table, roles: Mapping[str, str], guessed: list[str], rest: list[str]) -> None:
    for role in guessed:
        column = table.columns[roles[role]]
        values = contents.numbers(column)
        if contents.holds_dates(column):
            held = "dates"
        elif values is None or not len(values):
            continue
        elif len(table) >= MIN_ROWS and (values % 1 != 0).mean() > 0.3:
            held = "fractions"
        elif rest and "time" not in roles and _are_moments(column, values):
            held = "times"
        elif rest and _are_ratings(values) and _are_ids(contents.numbers(table.columns[rest[0]]), values):
            held = "ratings"
        else:
            continue
        position = table.names.index(roles[role]) + 1
        raise RecsysError(
            f"{table.name} has no header, so column {position} would be the {role}, but it seems to hold {held}, such "
            f"as {listed(contents.present(column)[:3].to_pylist())}. Add a header, or give the position of each role "
            f"under [input.columns], as in {role} = {position + 1}."
        )


def _are_moments(column: Column, values: Array) -> bool:
    return len(values) >= MIN_ROWS and len(np.unique(values)) > len(values) / 2 and contents.holds_times(column)


def _are_ratings(values: Array) -> bool:
    return len(values) >= MIN_ROWS and contents.on_scale(values, 0.5, 5) and len(np.unique(values)) > 2


def _are_ids(values: Array | None, ratings: Array) -> bool:
    """Whether the column after some supposed ratings is a better fit for an id than they are."""
    return values is None or (len(np.unique(values)) > 2 * len(np.unique(ratings)) and not (values % 1).any())


def _is_rating(table: Table, roles: Mapping[str, str], name: str) -> bool:
    """The third column is the rating unless it is a code. Any other must look like stars, with no amount beside it."""
    column = table.columns[name]
    values = contents.numbers(column)
    if roles.keys() & {"kind", "count", "watch_time"}:
        return "kind" not in roles and contents.on_scale(values, 0.5, 5)
    if table.names.index(name) != 2:
        return contents.on_scale(values, 0.5, 5) and not contents.describes(column, table.columns[roles["item"]])
    if values is None or len(values) < MIN_ROWS or np.median(values) <= 100:
        return True
    return np.median(values) < 1e6 and not contents.describes(column, table.columns[roles["item"]])
