"""Opening a table of events: its roles and formats come from the settings, else from memory, else from a guess."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from recsys.core.columns import is_text
from recsys.data.io.numerals import decimal_mark
from recsys.data.io.sources import Source, read_table
from recsys.data.io.table import Request, Table, listed
from recsys.data.io.times import DAY_FIRST, ISO, MONTH_FIRST, TYPED, YEAR_FIRST, formats_in, shows_order
from recsys.data.schema.contents import has_values, holds_dates, holds_times, sample
from recsys.data.schema.names import candidates, key, seconds_per_unit
from recsys.data.schema.remembered import Schema
from recsys.data.schema.roles import EVENT_ROLES, Choices, choices, event_roles, given_roles, standardise, time_parts
from recsys.data.settings import InputSettings, Layout
from recsys.errors import RecsysError

_NUMERIC_ROLES = ("rating", "count", "watch_time")
_ORDERED_FORMATS = {DAY_FIRST, MONTH_FIRST, YEAR_FIRST}


@dataclass(frozen=True)
class Resolved:
    """A table whose columns have their roles. Its methods take the `notes` that interpreting the table gives."""

    table: Table
    roles: dict[str, str]
    settings: InputSettings  # the user's, with the remembered day order and decimal mark where the table shows none
    explicit: InputSettings  # the user's alone
    remembered: Schema | None
    role_changes: list[str]
    decimal: Literal[".", ","] | None
    time_parts: list[str]

    def schema(self, notes: Mapping[str, str]) -> Schema:
        """How the table was read, but for the ratings' scale."""
        table, formats = self.table, formats_in(notes.get("time", ""))
        day_first = self.remembered.day_first if self.remembered else None
        # Dates such as 01/01/2024 can be read without showing an order to remember.
        if _ORDERED_FORMATS.intersection(formats) and (
            self.settings.day_first is not None or _shows_order(table, self.roles)
        ):
            day_first = DAY_FIRST in formats
        return Schema(
            columns=self.roles,
            positions={role: table.names.index(name) + 1 for role, name in self.roles.items()},
            width=len(table.names),
            headed=table.headed,
            time_parts=self.time_parts,
            time_formats=[ISO if one == TYPED else one for one in formats],
            day_first=day_first,
            decimal=self.decimal,
            encoding=table.found.encoding,
            sheet=table.found.sheet,
        )

    def changes(self, notes: Mapping[str, str]) -> list[str]:
        """A sentence for each way in which the table could not be read as the remembered one was."""
        earlier = self.remembered
        if earlier is None:
            return []
        changes = list(self.role_changes)
        if "time" not in self.roles or "time" not in earlier.columns:
            return changes
        if self.explicit.columns.time and self.roles["time"] != earlier.columns["time"]:
            return changes
        expected = {TYPED, *earlier.time_formats}  # a column with a type of its own needs no guess
        if self.explicit.day_first is not None:
            expected |= _ORDERED_FORMATS
        if earlier.time_formats and not notes.get("time"):
            changes.append(f"The time column, {listed([self.roles['time']])}, is now empty.")
        elif earlier.time_formats and not expected.issuperset(formats_in(notes.get("time", ""))):
            changes.append(
                f"The times in {listed([self.roles['time']])} were {' and '.join(earlier.time_formats)}, "
                f"and are now {notes['time']}."
            )
        return changes

    def facts(self, notes: Mapping[str, str]) -> dict[str, str]:
        """The source, and the role of each column, in words."""
        table, columns = self.table, []
        for role, name in self.roles.items():
            names = [name, *self.time_parts] if role == "time" else [name]
            note = f" ({notes[role]})" if notes.get(role) else ""
            columns.append(f"{_spoken(role)} = {' and '.join(listed([one]) for one in names)}{note}")
        if unused := [name for name in table.names if name not in (*self.roles.values(), *self.time_parts)]:
            columns.append(f"not used: {listed(unused)}")
        facts = {
            "Source": f"{table.name} ({table.form}{'' if table.headed else ', no header'})",
            "Columns": "; ".join(columns),
        }
        unusual = [
            f"{listed([name])} is taken as the {_spoken(role)} for what it holds"
            for role, name in self.roles.items()
            if role in ("rating", "time", "watch_time") and table.headed
            if role not in choices(self.explicit) and not candidates(role, [name])
        ]
        if unusual:
            facts["Roles"] = "; ".join(unusual)
        return facts


def resolve(source: Source, settings: InputSettings, remembered: Schema | None = None) -> Resolved:
    """Read a table of events and give its columns their roles.

    What cannot be read as remembered is read as it would be the first time, and is reported as a change.

    Args:
        source: A path, a URL or a DataFrame.
        settings: What the user set. It wins over what is remembered.
        remembered: How an earlier export of the same data was read.

    Raises:
        RecsysError: The source cannot be read, or it is not clear which columns hold the user and the item.
    """
    given = choices(settings)
    table = read_table(source, _request(settings, given, remembered))
    changes: list[str] = []
    if remembered is None:
        roles = event_roles(table, settings, given)
    else:
        roles, changes = _recall_roles(table, settings, given, remembered)
        changes += _new_roles(table, roles, given, remembered) + _changed_time_parts(table, roles, remembered)
    standardise(table, roles, settings)
    decimal = _shown_decimal_mark(table, roles, whole=bool(remembered and remembered.decimal))
    effective = with_remembered_order(settings, table, roles, remembered)
    if remembered and settings.decimal is None and decimal is None:
        decimal = remembered.decimal
        effective = effective.model_copy(update={"decimal": decimal})
    return Resolved(
        table=table,
        roles=roles,
        settings=effective,
        explicit=settings,
        remembered=remembered,
        role_changes=changes,
        decimal=settings.decimal or decimal,
        time_parts=time_parts(table, roles),
    )


def with_remembered_order(
    settings: InputSettings, table: Table, roles: Mapping[str, str], remembered: Schema | None
) -> InputSettings:
    """The settings with the remembered order of day and month, if neither they nor the table's dates settle it."""
    if remembered is None or remembered.day_first is None or settings.day_first is not None or "time" not in roles:
        return settings
    return settings if _shows_order(table, roles) else settings.model_copy(update={"day_first": remembered.day_first})


def _shows_order(table: Table, roles: Mapping[str, str]) -> bool:
    dates = table.columns[roles["time"]]
    return shows_order(sample(dates)) or shows_order(dates)


def _request(settings: InputSettings, given: Mapping[str, str | int], remembered: Schema | None) -> Request:
    names = [one for one in given.values() if isinstance(one, str) and one]
    by_position = any(isinstance(one, int) for one in given.values())
    if remembered is None:
        return Request(settings, names, by_position)
    needed = [*remembered.columns.values(), *remembered.time_parts, *names] if remembered.headed else []
    earlier = Layout(encoding=remembered.encoding, sheet=remembered.sheet)
    return Request(settings, needed or names, by_position or not remembered.headed, needed, earlier)


def _recall_roles(
    table: Table, settings: InputSettings, given: Choices, earlier: Schema
) -> tuple[dict[str, str], list[str]]:
    """The roles that the columns had before, as far as they can be found, and a sentence for each change."""
    if not (table.headed and earlier.headed):
        return _recall_positions(table, settings, given, earlier)
    taken = given_roles(table, EVENT_ROLES, given).values()
    kept, gone = {}, []
    for role, name in earlier.columns.items():
        if role in given:
            continue
        if (found := _same_column(table, name)) is None:
            gone.append(role)
        elif found not in taken:
            kept[role] = found
    was = {role: f"The {_spoken(role)} column, {listed([earlier.columns[role]])}, is gone" for role in gone}
    try:
        roles = event_roles(table, settings, {**kept, **given})
    except RecsysError as error:
        raise RecsysError("".join(f"{words}. " for words in was.values()) + str(error)) from None
    return roles, [
        f"{words}, and {listed([roles[role]])} would take its place." if role in roles else f"{words}."
        for role, words in was.items()
    ]


def _recall_positions(
    table: Table, settings: InputSettings, given: Choices, earlier: Schema
) -> tuple[dict[str, str], list[str]]:
    """The same where this table or the earlier one has no header, so that only positions can be compared."""
    taken = given_roles(table, EVENT_ROLES, given).values()
    same_width = len(table.names) == earlier.width
    before = {role: position for role, position in earlier.positions.items() if role not in given}
    named = table.headed and candidates("user", table.names) and candidates("item", table.names)
    if same_width and not named:
        kept = {role: name for role, position in before.items() if (name := table.names[position - 1]) not in taken}
        if {"user", "item"} <= {*kept, *given} and not _times_have_moved(table, kept):
            roles = event_roles(table, settings, {**dict.fromkeys(EVENT_ROLES, ""), **kept, **given})
            # Once the names are gone, only the usual order shows that the columns are still where they were.
            if earlier.headed and (before.get("user", 0) > before.get("item", len(table.names))):
                return roles, ["The header is gone, so the columns were taken to be in their earlier order."]
            return roles, []
    roles = event_roles(table, settings, given)
    changes = []
    if not (same_width or table.headed):
        changes.append(f"The table has no header, and now has {len(table.names)} columns in place of {earlier.width}.")
    for role, position in before.items():
        if role not in roles:
            changes.append(f"The {_spoken(role)} was column {position}, and is gone.")
        elif (now := table.names.index(roles[role]) + 1) != position:
            changes.append(f"The {_spoken(role)} was column {position}, and now seems to be column {now}.")
    return roles, changes


def _times_have_moved(table: Table, roles: Mapping[str, str]) -> bool:
    """Whether the times are now in the column of another role."""
    others = [table.columns[name] for role, name in roles.items() if role != "time"]
    if "time" in roles and not holds_times(table.columns[roles["time"]]):
        return any(map(holds_times, others))
    return any(map(holds_dates, others))


def _new_roles(table: Table, roles: dict[str, str], given: Choices, earlier: Schema) -> list[str]:
    """A sentence for each role that was empty and now has a column. A column with no values loses its role."""
    changes = []
    for role, name in list(roles.items()):
        if role in earlier.columns or role in given or role == "title":  # titles change no event
            continue
        if not has_values(table.columns[name]):
            del roles[role]
        elif name not in earlier.columns.values():
            changes.append(
                f"There was no {_spoken(role)} column, and {listed([name])} would be taken as one "
                f'(to leave it unused, set {role} = "" under [input.columns]).'
            )
    return changes


def _changed_time_parts(table: Table, roles: Mapping[str, str], earlier: Schema) -> list[str]:
    if not (table.headed and earlier.headed) or key(roles.get("time", "")) != key(earlier.columns.get("time", "")):
        return []
    now, before = ({key(name): name for name in parts} for parts in (time_parts(table, roles), earlier.time_parts))
    changes = [f"The column {listed([before[one]])}, a part of the time, is gone." for one in before if one not in now]
    return changes + [
        f"The column {listed([now[one]])} would now be a part of the time." for one in now if one not in before
    ]


def _same_column(table: Table, name: str) -> str | None:
    """The column of that name, or the only one that differs from it in no more than case and punctuation."""
    if name in table.columns:
        return name
    # A unit in brackets is part of the meaning of a duration.
    alike = [one for one in table.columns if key(one) == key(name) and seconds_per_unit(one) == seconds_per_unit(name)]
    return alike[0] if len(alike) == 1 else None


def _spoken(role: str) -> str:
    return role.replace("_", " ")


def _shown_decimal_mark(table: Table, roles: Mapping[str, str], whole: bool) -> Literal[".", ","] | None:
    """The mark that the numbers show beyond doubt: in a sample, or failing that and if asked, in the `whole` table."""
    columns = [table.columns[roles[role]] for role in _NUMERIC_ROLES if role in roles]
    columns = [column for column in columns if is_text(column)]
    evidence = [sample(column) for column in columns]
    if whole:
        evidence += columns
    return next((mark for column in evidence if (mark := decimal_mark(column))), None)
