"""Opening a table of events: its roles and formats come from the settings, else from memory, else from a guess."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from recsys.columns import is_text
from recsys.data.contents import sample
from recsys.data.numerals import decimal_mark
from recsys.data.roles import choices, event_roles, moments, recall_roles, time_parts
from recsys.data.schema import Schema
from recsys.data.settings import InputSettings, Layout
from recsys.data.sources import Source, read_table
from recsys.data.table import Request, Table, listed
from recsys.data.times import DAY_FIRST, ISO, MONTH_FIRST, TYPED, YEAR_FIRST, formats_in, shows_order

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
        if _ORDERED_FORMATS.intersection(formats):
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
        sheet = self.table.found.sheet
        if earlier.sheet and sheet and sheet != earlier.sheet and not self.explicit.sheet and changes:
            changes.append(f"The sheet {listed([earlier.sheet])} is gone, so {listed([sheet])} was read.")
        if "time" not in self.roles or "time" not in earlier.columns:
            return changes
        if self.explicit.columns.time and self.roles["time"] != earlier.columns["time"]:
            return changes
        expected = {TYPED, *earlier.time_formats}  # a column with a type of its own needs no guess
        if self.explicit.day_first is not None:
            expected |= _ORDERED_FORMATS
        if earlier.time_formats and not expected.issuperset(formats_in(notes.get("time", ""))):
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
            columns.append(f"{role.replace('_', ' ')} = {' and '.join(listed([one]) for one in names)}{note}")
        if unused := [name for name in table.names if name not in (*self.roles.values(), *self.time_parts)]:
            columns.append(f"not used: {listed(unused)}")
        return {
            "Source": f"{table.name} ({table.form}{'' if table.headed else ', no header'})",
            "Columns": "; ".join(columns),
        }


def resolve(source: Source, settings: InputSettings, remembered: Schema | None = None) -> Resolved:
    """Read a table of events and give its columns their roles.

    Args:
        source: A path, a URL or a DataFrame.
        settings: What the user set. It wins over what is remembered.
        remembered: How an earlier export of the same data was read.

    Raises:
        RecsysError: The source cannot be read, or it is not clear which columns hold the user and the item.
    """
    given = choices(settings)
    table = read_table(source, _request(settings, given, remembered))
    if remembered is None:
        roles, changes = event_roles(table, settings, given), []
    else:
        roles, changes = recall_roles(table, settings, given, remembered)
    decimal = _shown_decimal_mark(table, roles, whole=bool(remembered and remembered.decimal))
    recalled: dict[str, object] = {}
    if remembered and settings.decimal is None and decimal is None:
        decimal = recalled["decimal"] = remembered.decimal
    if remembered and remembered.day_first is not None and settings.day_first is None and "time" in roles:
        times = moments(table, roles)
        if not (shows_order(sample(times)) or shows_order(times)):
            recalled["day_first"] = remembered.day_first
    return Resolved(
        table=table,
        roles=roles,
        settings=settings.model_copy(update=recalled),
        explicit=settings,
        remembered=remembered,
        role_changes=changes,
        decimal=settings.decimal or decimal,
        time_parts=time_parts(table, roles),
    )


def _request(settings: InputSettings, given: Mapping[str, str | int], remembered: Schema | None) -> Request:
    names = [one for one in given.values() if isinstance(one, str) and one]
    by_position = any(isinstance(one, int) for one in given.values())
    if remembered is None:
        return Request(settings, names, by_position)
    if remembered.headed:
        names += [*remembered.columns.values(), *remembered.time_parts]
    earlier = Layout(encoding=remembered.encoding, sheet=remembered.sheet)
    return Request(settings, names, by_position or not remembered.headed, earlier)


def _shown_decimal_mark(table: Table, roles: Mapping[str, str], whole: bool) -> Literal[".", ","] | None:
    """The mark that the numbers show beyond doubt: in a sample, or failing that and if asked, in the `whole` table."""
    columns = [table.columns[roles[role]] for role in _NUMERIC_ROLES if role in roles]
    columns = [column for column in columns if is_text(column)]
    evidence = [sample(column) for column in columns]
    if whole:
        evidence += columns
    return next((mark for column in evidence if (mark := decimal_mark(column))), None)
