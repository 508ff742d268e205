"""Which column has which role."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.columns import Column, as_text, distinct, flags
from recsys.data.names import candidates, key
from recsys.data.numerals import missing, parse_numbers
from recsys.data.schema import Schema
from recsys.data.settings import InputSettings
from recsys.data.table import Table, listed
from recsys.data.weights import kind_weights
from recsys.errors import RecsysError

EVENT_ROLES = ("user", "item", "rating", "time", "count", "watch_time", "kind", "basket", "title")
SAMPLE = 1000

Choices = Mapping[str, str | int]


def choices(settings: InputSettings) -> dict[str, str | int]:
    return settings.columns.model_dump(exclude_none=True)


def find_roles(table: Table, roles: Sequence[str], given: Choices, order: Sequence[str]) -> dict[str, str]:
    """The column for each role that has one. Without a header, the columns have the roles in `order`."""
    found = {role: _given(table, role, given[role]) for role in roles if given.get(role)}
    if not table.headed:
        return _by_position(table, [role for role in order if role not in given], found)
    for role in roles:
        if role not in given and (
            best := candidates(role, (one for one in table.columns if one not in found.values()))
        ):
            if len(best) > 1 and role not in ("title", "basket"):
                raise RecsysError(
                    f"In {table.name}, any of {listed(best)} could be the {role}. "
                    f'Choose under [input.columns], as in {role} = "{listed(best[:1])}", or rename the others.'
                )
            found[role] = best[0]
    return found


def event_roles(table: Table, settings: InputSettings, given: Choices) -> dict[str, str]:
    roles = find_roles(table, EVENT_ROLES, given, EVENT_ROLES[:4])
    if "item" not in roles and "title" in roles and "item" not in given:
        roles["item"] = roles.pop("title")
    if "watch_time" in roles and "watch_time" not in given and _holds_times(table.columns[roles["watch_time"]]):
        roles.setdefault("time", roles.pop("watch_time"))  # when they watched, not for how long
    if "kind" in roles and "kind" not in given and key(roles["kind"]) in ("kind", "type"):
        # So bare a name may as well tell films from series.
        kinds = distinct(table.columns[roles["kind"]])[1].drop_null()
        if np.isnan(kind_weights(kinds, settings.kinds)).all():
            del roles["kind"]
    require(table, roles, ("user", "item"))
    return roles


def recall_roles(
    table: Table, settings: InputSettings, given: Choices, remembered: Schema
) -> tuple[dict[str, str], list[str]]:
    """The roles that the columns had before, and a sentence for each role whose column is gone."""
    gone = {role: name for role, name in remembered.columns.items() if role not in given and name not in table.columns}
    kept = {role: remembered.columns.get(role, "") for role in EVENT_ROLES if role not in gone}
    changes = [f"The {role} column, {listed([name])}, is gone." for role, name in gone.items()]
    return event_roles(table, settings, {**kept, **given}), changes


def time_parts(table: Table, roles: Mapping[str, str]) -> list[str]:
    """The columns that complete the time's own."""
    return [clock] if (clock := clock_column(table, roles)) else []


def require(table: Table, roles: Mapping[str, str], needed: Sequence[str]) -> None:
    for role in needed:
        if role not in roles:
            found = f"Its columns are: {listed(table.names)}" if table.headed else f"It was read as {table.form}"
            raise RecsysError(
                f"{table.name} has no {role} column. {found}. Name one {role}_id, or choose it under [input.columns], "
                f'as in {role} = "NAME". If the layout was misread, set header or delimiter under [input].'
            )


def clock_column(table: Table, roles: Mapping[str, str]) -> str | None:
    """A column with the time of day, where the time's own column holds only the date."""
    twin = key(roles.get("time", "")).replace("date", "time")
    name = next((one for one in table.columns if key(one) == twin and one not in roles.values()), None)
    if name is None or "time" not in roles:
        return None
    clocks = pc.match_substring_regex(as_text(table.columns[name][:SAMPLE]), r"^\s*\d\d?:\d\d")
    return name if flags(clocks).any() else None


def moments(table: Table, roles: Mapping[str, str]) -> Column:
    dates = table.columns[roles["time"]]
    if (clock := clock_column(table, roles)) is None:
        return dates
    days = pc.replace_substring_regex(as_text(dates), r"[ T]00:00:00[.0]*$", "")
    return pc.binary_join_element_wise(days, as_text(table.columns[clock]), " ", null_handling="replace")


def _given(table: Table, role: str, choice: str | int) -> str:
    if isinstance(choice, int):
        found = table.names[choice - 1 : choice]
    else:
        found = [choice] if choice in table.names else [name for name in table.names if key(name) == key(choice)]
    if len(found) != 1:
        raise RecsysError(
            f"[input.columns] sets {role} = {choice!r}, but the columns of {table.name} are: {listed(table.names)}. "
            "Use one of these names, or a position from 1."
        )
    return found[0]


def _by_position(table: Table, order: list[str], found: dict[str, str]) -> dict[str, str]:
    free = [name for name in table.names if name not in found.values()]
    roles = found | dict(zip(order, free, strict=False))
    if "rating" in order and "rating" in roles and "time" in order and _holds_times(table.columns[roles["rating"]]):
        roles["time"] = roles.pop("rating")
    return roles


def _holds_times(column: Column) -> bool:
    """No rating or duration runs to tens of millions, or is a date."""
    if pa.types.is_temporal(column.type):
        return True
    text = distinct(column[:SAMPLE])[1]
    text = text.filter(~missing(text))
    dates = flags(pc.match_substring_regex(text, r"\d[-/. ]\w+[-/. ]\d"))
    return bool((dates | (parse_numbers(text).values > 1e7)).sum() > len(text) / 2)
