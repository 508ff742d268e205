"""The roles of columns that have no names. The usual order is a guess, and is checked against what they hold."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.core.columns import Column, flags
from recsys.core.events import DAY
from recsys.core.outliers import MAX_LEVELS
from recsys.data.io.table import Table, listed
from recsys.data.schema import contents
from recsys.data.schema.weights import OwnKinds, kind_weights
from recsys.errors import RecsysError

MIN_ROWS = 20  # with fewer, how the values are spread says little

SHAPE = (
    "recsys needs a row for each event: a user, an item and, if you have them, a rating and a time. "
    "Reshape the table, for example with pandas' melt or explode."
)


def event_positions(
    table: Table, found: Mapping[str, str], open_roles: Sequence[str], kinds: OwnKinds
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
    if "kind" in open_roles and len(table.names) > 2:
        of_kinds = [name for name in free() if _holds_kinds(columns[name], kinds)]
        if of_kinds:
            roles["kind"] = of_kinds[0]
    clock = clock_after(table, roles["time"]) if "time" in roles else []
    sides = [role for role in ("user", "item") if role in open_roles]
    roles |= dict(zip(sides, (name for name in free() if name not in clock), strict=False))
    if not {"user", "item"} <= roles.keys():
        return roles
    rest = [name for name in free() if name not in clock]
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
    if len(table.malformed) > len(table) / 2:
        lists.append(pa.array([one.text for one in table.malformed[:1000]]))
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
    if not contents.mostly_match(column, r"^[A-Za-z_]*\d+([,;:|\s]+[A-Za-z_]*\d+)*[,;\s]*$"):
        return False
    lengths = pc.count_substring_regex(contents.present(column), r"[^,;|\s]+").to_numpy()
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
    if timed := [name for name in names if contents.holds_times(table.columns[name])]:
        return timed[0]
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


def _holds_kinds(column: Column, own: OwnKinds) -> bool:
    values = contents.present(column)
    if not len(values) or len(kinds := pc.unique(values)) > MIN_ROWS or contents.numbers(column) is not None:
        return False
    return bool(np.isfinite(kind_weights(kinds, own))[pc.index_in(values, kinds).to_numpy()].mean() > 0.5)


def _check_ids(table: Table, roles: Mapping[str, str], guessed: list[str], rest: list[str]) -> None:
    for role in guessed:
        column = table.columns[roles[role]]
        time = table.columns[roles["time"]] if "time" in roles else None
        if held := _instead_of_ids(column, table.columns[rest[0]] if rest else None, time):
            position = table.names.index(roles[role]) + 1
            raise RecsysError(
                f"{table.name} has no header, so column {position} would be the {role}, but it seems to hold {held}, "
                f"such as {listed(contents.present(column)[:3].to_pylist())}. Add a header, or give the position of "
                f"each role under [input.columns], as in {role} = {position + 1}."
            )


def _instead_of_ids(column: Column, spare: Column | None, time: Column | None) -> str | None:
    """What a column of supposed ids seems to hold instead, given the first column with no role and that of the time."""
    if contents.holds_dates(column):
        return "dates"
    if (values := contents.numbers(column)) is None or len(values) < MIN_ROWS:
        return None
    levels = len(np.unique(values))
    if (values % 1 != 0).mean() > 0.3:
        return "fractions"
    if contents.holds_times(column) and (levels > len(values) / 2 or values.max() < 1e8):  # as 20240131, days repeat
        # Ids of ten digits can pass for times too, but then they span less than a day.
        others = None if time is None else contents.numbers(time)
        if (time is None and spare is not None) or (
            others is not None and len(others) and others.min() > 1e8 and np.ptp(others) < DAY
        ):
            return "times"
    if spare is not None and _could_be_ids(spare):
        if contents.on_scale(values, 0, 10) and 2 < levels < _levels(spare) / 2:
            return "ratings"
        if (np.diff(values) == 1).mean() > 0.99 and _levels(spare) > MAX_LEVELS:
            return "the numbers of the rows"
    return None


def _levels(column: Column) -> int:
    return len(pc.unique(contents.present(column)))


def _could_be_ids(column: Column) -> bool:
    values = contents.numbers(column)
    return values is None or not (values % 1).any()


def _is_rating(table: Table, roles: Mapping[str, str], name: str) -> bool:
    """The third column is the rating unless it is a code. Another must look like stars, and follow no kind or count."""
    column, items = table.columns[name], table.columns[roles["item"]]
    values = contents.numbers(column)
    if table.names.index(name) != 2:
        is_amount = roles.keys() & {"kind", "count", "watch_time"}
        return not is_amount and contents.on_scale(values, 0.5, 5) and not contents.describes(column, items)
    if "kind" in roles:
        return contents.on_scale(values, -1, 10) and not contents.describes(column, items)
    if values is None or len(values) < MIN_ROWS or np.median(values) <= 100:
        return True
    return np.median(values) < 1e6 and not contents.describes(column, items)
