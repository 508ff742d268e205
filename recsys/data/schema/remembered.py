"""Reading a table as an earlier export of it was read, and saying what has changed since.

A setting wins over the remembered `Schema`. What cannot be read as remembered is read as it would be the first time,
and is reported as a change: a sentence that fails validation until it is accepted.
"""

from recsys.data.io.name_hints import best_names, key, seconds_per_unit
from recsys.data.io.table import Table, TableRequest, listed
from recsys.data.io.times import DAY_FIRST, ISO, MONTH_FIRST, TYPED, YEAR_FIRST
from recsys.data.io.value_hints import has_values, holds_dates, holds_times
from recsys.data.schema.roles import EVENT_ROLES, Choices, choices, chosen_roles, find_roles, spoken, time_parts
from recsys.data.schema.rows import EventRows, Roles
from recsys.data.schema.values import shown_decimal_mark, shows_day_order
from recsys.data.settings import InputSettings, Layout, Schema
from recsys.errors import RecsysError

_ORDERED_FORMATS = {DAY_FIRST, MONTH_FIRST, YEAR_FIRST}


def earlier_layout(remembered: Schema | None) -> Layout:
    """The encoding, sheet, decimal mark and order of day and month that are remembered, if any are."""
    if remembered is None:
        return Layout()
    return Layout(**remembered.model_dump(include={"encoding", "sheet", "decimal", "day_first"}))


def table_request(settings: InputSettings, remembered: Schema | None) -> TableRequest:
    """What to tell `read_table`, so that it loads every column that is configured or remembered."""
    names = [name for name in settings.columns.by_name().values() if name]
    by_position = any(isinstance(choice, int) for choice in choices(settings).values())
    if remembered is None:
        return TableRequest(settings, names, by_position)
    needed = [*remembered.columns.values(), *remembered.time_parts, *names] if remembered.headed else []
    return TableRequest(
        settings, needed or names, by_position or not remembered.headed, needed, earlier_layout(remembered)
    )


def schema_of(rows: EventRows, remembered: Schema | None) -> Schema:
    """How the rows were read. A decimal mark or an order of day and month that they do not show stays as remembered."""
    table, earlier = rows.table, earlier_layout(remembered)
    day_first = earlier.day_first
    if _ORDERED_FORMATS.intersection(rows.time_formats):
        # Dates such as 01/01/2024 can be read without showing an order to remember.
        imposed = rows.settings.day_first is not None or day_first is not None
        if imposed or shows_day_order(rows.column("time")):
            day_first = DAY_FIRST in rows.time_formats
    return Schema(
        columns=rows.roles,
        positions={role: table.names.index(name) + 1 for role, name in rows.roles.items()},
        width=len(table.names),
        headed=table.headed,
        time_parts=time_parts(table, rows.roles),
        time_formats=[ISO if one == TYPED else one for one in rows.time_formats],
        day_first=day_first,
        decimal=rows.decimal or shown_decimal_mark(rows, whole=bool(earlier.decimal)),
        encoding=table.found.encoding,
        sheet=table.found.sheet,
        scale=None if rows.rating is None else rows.scale,
        unrated=[] if rows.rating is None else rows.unrated,
        rating_is_count=rows.rating_is_count,
    )


def recall_roles(table: Table, settings: InputSettings, earlier: Schema) -> tuple[Roles, list[str]]:
    """The roles that the columns had before, as far as they can be found, and a sentence for each change."""
    recall = _recall_by_name if table.headed and earlier.headed else _recall_by_position
    configured = choices(settings)
    roles, changes = recall(table, settings, configured, earlier)
    for role, name in list(roles.items()):
        if role in earlier.columns or role in configured or role == "title":  # titles change no event
            continue
        if not has_values(table.columns[name]):
            del roles[role]
        elif name not in earlier.columns.values():
            changes.append(
                f"There was no {spoken(role)} column, and {listed([name])} would be taken as one "
                f'(to leave it unused, set {role} = "" under [input.columns]).'
            )
    return roles, changes


def _recall_by_name(
    table: Table, settings: InputSettings, configured: Choices, earlier: Schema
) -> tuple[Roles, list[str]]:
    taken = chosen_roles(table, EVENT_ROLES, configured).values()
    kept, gone = {}, {}
    for role, name in earlier.columns.items():
        if role in configured:
            continue
        if (found := _same_column(table, name)) is None:
            gone[role] = f"The {spoken(role)} column, {listed([name])}, is gone"
        elif found not in taken:
            kept[role] = found
    try:
        roles = find_roles(table, settings, {**kept, **configured})
    except RecsysError as error:
        raise RecsysError("".join(f"{words}. " for words in gone.values()) + str(error)) from None
    return roles, [
        f"{words}, and {listed([roles[role]])} would take its place." if role in roles else f"{words}."
        for role, words in gone.items()
    ]


def _same_column(table: Table, name: str) -> str | None:
    """The column of that name, or the only one that differs from it in no more than case and punctuation."""
    if name in table.columns:
        return name
    # A unit in brackets is part of the meaning of a duration.
    alike = [one for one in table.columns if key(one) == key(name) and seconds_per_unit(one) == seconds_per_unit(name)]
    return alike[0] if len(alike) == 1 else None


def _recall_by_position(
    table: Table, settings: InputSettings, configured: Choices, earlier: Schema
) -> tuple[Roles, list[str]]:
    """Recall roles where this table or the earlier one has no header, so that only positions can be compared."""
    taken = chosen_roles(table, EVENT_ROLES, configured).values()
    same_width = len(table.names) == earlier.width
    before = {role: position for role, position in earlier.positions.items() if role not in configured}
    named = table.headed and best_names("user", table.names) and best_names("item", table.names)
    if same_width and not named:
        kept = {role: table.names[at - 1] for role, at in before.items() if table.names[at - 1] not in taken}
        if {"user", "item"} <= {*kept, *configured} and not _times_have_moved(table, kept):
            roles = find_roles(table, settings, {**dict.fromkeys(EVENT_ROLES, ""), **kept, **configured})
            # Once the names are gone, only the usual order shows that the columns are still where they were.
            if earlier.headed and (before.get("user", 0) > before.get("item", len(table.names))):
                return roles, ["The header is gone, so the columns were taken to be in their earlier order."]
            return roles, []
    roles = find_roles(table, settings, configured)
    changes = []
    if not (same_width or table.headed):
        changes.append(f"The table has no header, and now has {len(table.names)} columns in place of {earlier.width}.")
    for role, position in before.items():
        if role not in roles:
            changes.append(f"The {spoken(role)} was column {position}, and is gone.")
        elif (now := table.names.index(roles[role]) + 1) != position:
            changes.append(f"The {spoken(role)} was column {position}, and now seems to be column {now}.")
    return roles, changes


def _times_have_moved(table: Table, roles: Roles) -> bool:
    """Whether the times are now in the column of another role."""
    others = [table.columns[name] for role, name in roles.items() if role != "time"]
    if "time" in roles and not holds_times(table.columns[roles["time"]]):
        return any(map(holds_times, others))
    return any(map(holds_dates, others))


def value_changes(rows: EventRows, now: Schema, earlier: Schema) -> list[str]:
    """A sentence for each change in the columns that complete the time, in its format, and in the ratings' scale."""
    changes, settings = [], rows.settings
    time, earlier_time = now.columns.get("time", ""), earlier.columns.get("time", "")
    if now.headed and earlier.headed and key(time) == key(earlier_time):
        lost = [name for name in earlier.time_parts if key(name) not in map(key, now.time_parts)]
        gained = [name for name in now.time_parts if key(name) not in map(key, earlier.time_parts)]
        changes += [f"The column {listed([name])}, a part of the time, is gone." for name in lost]
        changes += [f"The column {listed([name])} would now be a part of the time." for name in gained]
    if time and earlier.time_formats and (time == earlier_time or not settings.columns.time):
        expected = {TYPED, *earlier.time_formats}  # a column with a type of its own needs no guess
        if settings.day_first is not None:
            expected |= _ORDERED_FORMATS
        if not rows.time_formats:
            changes.append(f"The time column, {listed([time])}, is now empty.")
        elif not expected.issuperset(rows.time_formats):
            were, are = " and ".join(earlier.time_formats), " and ".join(rows.time_formats)
            changes.append(f"The times in {listed([time])} were {were}, and are now {are}.")
    if now.scale and earlier.scale and not settings.scale and now.columns["rating"] == earlier.columns.get("rating"):
        (low, high), (old_low, old_high) = now.scale, earlier.scale
        if min(high, old_high) > 0 and not 2 / 3 < high / old_high < 3 / 2:
            changes.append(f"The ratings ran from {old_low:g} to {old_high:g}, and now run from {low:g} to {high:g}.")
    return changes
