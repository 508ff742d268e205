"""Which column has which role: the one that the settings name, else by its name, else by what it holds."""

import difflib
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Array
from recsys.core.columns import Column, as_text, distinct, flags
from recsys.data.io.numerals import parse_durations
from recsys.data.io.table import Table, listed
from recsys.data.schema import contents, names
from recsys.data.schema.headerless import SHAPE, clock_after, event_positions, holds_lists, refuse_other_shapes
from recsys.data.schema.names import candidates, key
from recsys.data.schema.weights import kind_weights
from recsys.data.settings import InputSettings
from recsys.errors import RecsysError

EVENT_ROLES = ("user", "item", "rating", "time", "count", "watch_time", "kind", "basket", "session", "title")
MAX_NAMES_SHOWN = 25

Choices = Mapping[str, str | int]


def choices(settings: InputSettings) -> dict[str, str | int]:
    """The columns that the settings choose, by role. An empty name says that no column has the role."""
    return settings.columns.model_dump(exclude_none=True)


def event_roles(
    table: Table, settings: InputSettings, given: Choices, wanted: Sequence[str] = EVENT_ROLES
) -> dict[str, str]:
    """The column for each role that has one, in a table of events or of pairs.

    Args:
        table: The table.
        settings: For the user's own kinds of event.
        given: The columns that are already chosen, by name or position. These are not checked.
        wanted: The roles to look for.

    Raises:
        RecsysError: There is no user or no item, or several columns fit one role.
    """
    open_roles = [role for role in wanted if role not in given]
    if table.headed:
        roles = named_roles(table, wanted, given)
        _drop_misnamed(table, roles, open_roles, settings)
        if "item" not in roles and "item" in open_roles:
            refuse_other_shapes(table)
        require(table, roles, ("user", "item"))
        for role, find in (("time", _unnamed_time), ("watch_time", _unnamed_duration), ("rating", _unnamed_rating)):
            if role in open_roles and role not in roles and len(found := find(table, roles)) == 1:
                roles[role] = found[0]
    else:
        # A rating that is not wanted still takes up its place.
        roles = event_positions(
            table, given_roles(table, wanted, given), _with_rating(open_roles, wanted), settings.kinds
        )
        require(table, roles, ("user", "item"))
    if "item" in open_roles and holds_lists(table.columns[roles["item"]]):
        raise RecsysError(f"In {table.name}, {listed([roles['item']])} holds a list of items in each row. {SHAPE}")
    return {role: roles[role] for role in wanted if role in roles}


def given_roles(table: Table, roles: Sequence[str], given: Choices) -> dict[str, str]:
    """The names of the columns that are chosen for some roles."""
    return {role: _given(table, role, given[role]) for role in roles if given.get(role)}


def named_roles(table: Table, roles: Sequence[str], given: Choices) -> dict[str, str]:
    """The column for each role that is given one, or that has one with a usual name."""
    found = given_roles(table, roles, given)
    for role in roles:
        if role not in given and (
            best := candidates(role, (one for one in table.columns if one not in found.values()))
        ):
            if len(best) > 1 and role not in ("title", "basket", "session"):
                raise RecsysError(
                    f"In {table.name}, any of {listed(best)} could be the {role}. "
                    f'Choose under [input.columns], as in {role} = "{listed(best[:1])}", or rename the others.'
                )
            found[role] = best[0]
    return found


def require(table: Table, roles: Mapping[str, str], needed: Sequence[str]) -> None:
    """Fail, with the likeliest columns named first, unless each of the `needed` roles has a column."""
    for role in needed:
        if role in roles:
            continue
        likely = names.resembling(role, [name for name in table.names if name not in roles.values()])
        found = f"Its columns are: {_shown(table, likely)}"
        if not table.headed:
            found = f"It was read as {table.form}, with no header and {len(table.names)} to a row"
        taken = "".join(f" The {side} is {listed([roles[side]])}." for side in ("user", "item") if side in roles)
        if role == "item" and "user" in roles:
            taken += " Each row must name its item: a column for each item will not do."
        raise RecsysError(
            f"{table.name} has no {role} column. {found}.{taken} Name one {role}_id, or choose it under "
            f'[input.columns], as in {role} = "{listed(likely[:1]) or "NAME"}". '
            "If the layout was misread, set header or delimiter under [input]."
        )


def time_parts(table: Table, roles: Mapping[str, str]) -> list[str]:
    """The columns that complete the time's own: a year's month and day, or a date's time of day."""
    if "time" not in roles:
        return []
    free = {key(name): name for name in table.columns if name not in roles.values()}
    if not table.headed:
        return [name for name in clock_after(table, roles["time"]) if name in free.values()]
    parts = names.date_parts(roles["time"], free)
    twin = key(roles["time"]).replace("year" if parts else "date", "time")
    if len(parts) in (0, 2) and twin in free and contents.holds_clocks(table.columns[free[twin]]):
        parts.append(free[twin])
    return parts


def moments(table: Table, roles: Mapping[str, str]) -> Column:
    """The time's column, joined with its parts."""
    dates, parts = table.columns[roles["time"]], time_parts(table, roles)
    if not parts:
        return dates
    text = [pc.utf8_trim_whitespace(as_text(table.columns[name])) for name in (roles["time"], *parts)]
    if count := len(names.date_parts(roles["time"], {key(name): name for name in parts})):
        text = [_date_from_fields(text[: count + 1]), *text[count + 1 :]]
    text[0] = pc.replace_substring_regex(text[0], r"[ T]00:00:00[.0]*$", "")
    return pc.binary_join_element_wise(*text, " ", null_handling="replace")


def standardise(table: Table, roles: Mapping[str, str], settings: InputSettings) -> None:
    """Change the table's columns in place, so that each holds what its role expects.

    Durations become numbers. A general `value` column keeps the values of rating events, and no prices or hours.
    """
    if name := roles.get("watch_time"):
        table.columns[name] = parse_durations(table.columns[name], names.seconds_per_unit(name))
    name = roles.get("rating")
    if name and "kind" in roles and not settings.columns.rating and names.is_value(name):
        table.columns[name] = _of_rating_events(table, roles, name)


def _with_rating(open_roles: list[str], wanted: Sequence[str]) -> list[str]:
    return open_roles if "rating" in wanted else [*open_roles, "rating"]


def _given(table: Table, role: str, choice: str | int) -> str:
    if isinstance(choice, int):
        found = table.names[choice - 1 : choice]
    else:
        found = [choice] if choice in table.names else [name for name in table.names if key(name) == key(choice)]
    if len(found) != 1:
        likely = difflib.get_close_matches(str(choice), table.names) + names.resembling(role, table.names)
        raise RecsysError(
            f"[input.columns] sets {role} = {choice!r}, but the columns of {table.name} are: {_shown(table, likely)}. "
            "Use one of these names, or a position from 1."
        )
    return found[0]


def _shown(table: Table, likely: list[str]) -> str:
    """The names of the columns. Where there are too many to show, the likely ones come first."""
    ordered = table.names if len(table.names) <= MAX_NAMES_SHOWN else list(dict.fromkeys([*likely, *table.names]))
    return listed(ordered, MAX_NAMES_SHOWN)


def _drop_misnamed(table: Table, roles: dict[str, str], guessed: list[str], settings: InputSettings) -> None:
    """Correct the roles of columns that hold something else than their names suggest."""
    columns = table.columns

    def has_guessed(role: str) -> bool:
        return role in roles and role in guessed

    if "item" in guessed and "title" in roles and not ("item" in roles and contents.has_values(columns[roles["item"]])):
        roles["item"] = roles.pop("title")
    if has_guessed("title") and "item" in roles and _holds_headlines(table, roles):
        del roles["title"]
    if has_guessed("watch_time") and contents.holds_times(columns[roles["watch_time"]]):
        when = roles.pop("watch_time")  # when they watched, not for how long
        if "time" in guessed:
            roles.setdefault("time", when)
    if has_guessed("time") and contents.holds_clocks(columns[roles["time"]]) and _unnamed_time(table, roles):
        del roles["time"]  # only the time of day: the date is elsewhere
    if has_guessed("kind") and key(roles["kind"]) in ("kind", "type"):
        # So bare a name may as well tell films from series.
        kinds = distinct(columns[roles["kind"]])[1].drop_null()
        if np.isnan(kind_weights(kinds, settings.kinds)).all():
            del roles["kind"]
    if "basket" in guessed and (order := names.order_name(table.names)) and order not in roles.values():
        roles["basket"] = order


def _holds_headlines(table: Table, roles: Mapping[str, str]) -> bool:
    """Whether the titles are those of reviews. An item's own title is the same in most of its rows."""
    agreement = contents.agreement_within(table.columns[roles["title"]], table.columns[roles["item"]])
    if key(roles["title"]) == "title" and names.has_review_text(table.names):
        return agreement is None or agreement < contents.NEARLY_ALL
    return agreement is not None and agreement < 0.25


def _unused(table: Table, roles: Mapping[str, str]) -> list[str]:
    taken = {*roles.values(), *time_parts(table, roles)}
    return [name for name in table.columns if name not in taken]


def _of_the_event(table: Table, roles: Mapping[str, str], column: Column) -> bool:
    """Whether a column varies from event to event, unlike a release date or a user's age."""
    return not any(contents.describes(column, table.columns[roles[side]]) for side in ("user", "item") if side in roles)


def _unnamed_time(table: Table, roles: Mapping[str, str]) -> list[str]:
    """The unused columns that hold the times of the events, or the year beside a month and a day."""
    unused = {key(name): name for name in _unused(table, roles) if names.may_be_time(name)}
    found = []
    for name in unused.values():
        if parts := names.date_parts(name, unused):
            fields = [as_text(contents.sample(table.columns[one])) for one in (name, *parts)]
            years = contents.numbers(table.columns[name])
            plain = contents.on_scale(years, 1900, 2100) or contents.on_scale(years, 0, 99)
            sampled = {side: contents.sample(table.columns[roles[side]]) for side in ("user", "item") if side in roles}
            if plain and not any(contents.describes(_date_from_fields(fields), ids) for ids in sampled.values()):
                found.append(name)
        elif contents.holds_times(table.columns[name]) and _of_the_event(table, roles, table.columns[name]):
            found.append(name)
    return found


def _unnamed_duration(table: Table, roles: Mapping[str, str]) -> list[str]:
    """The unused columns of durations, but for the item's own length."""
    columns = {name: table.columns[name] for name in _unused(table, roles)}
    return [
        name
        for name, column in columns.items()
        if (pa.types.is_duration(column.type) or (names.suggests_duration(name) and contents.holds_durations(column)))
        and _of_the_event(table, roles, column)
    ]


def _unnamed_rating(table: Table, roles: Mapping[str, str]) -> list[str]:
    """The unused columns that hold ratings. Under a name that does not suggest it, the evidence must be strong."""
    suggested, others = [], []
    for name in filter(names.may_be_rating, _unused(table, roles)):
        column = table.columns[name]
        if of_rating_events := "kind" in roles and names.is_value(name):
            column = _of_rating_events(table, roles, name)
        values = contents.numbers(column)
        if values is None or len(np.unique(values)) < 2 or not _of_the_event(table, roles, column):
            continue
        if of_rating_events or (names.suggests_rating(name) and _fits_a_scale(name, values)):
            suggested.append(name)
        elif _spread_like_stars(values) and not roles.keys() & {"count", "kind", "basket"}:
            others.append(name)
    return suggested or others


def _fits_a_scale(name: str, values: Array) -> bool:
    if "rating" in names.words(name):
        return bool(np.median(np.abs(values)) <= 100)
    return contents.on_scale(values, -1, 10)


def _spread_like_stars(values: Array) -> bool:
    """People mostly rate what they like, whereas counts and positions are mostly low, and codes are spread evenly."""
    if len(values) < 20 or not contents.on_scale(values, 0.5, 5) or len(np.unique(values)) <= 3:
        return False
    return bool(values.mean() - 2 * values.std() / np.sqrt(len(values)) > 3.1)


def _of_rating_events(table: Table, roles: Mapping[str, str], name: str) -> Column:
    """A column's values where the kind of event is a rating, and null elsewhere."""
    places, kinds = distinct(table.columns[roles["kind"]])
    rated = flags(pc.match_substring_regex(kinds, r"(?i)(^|[^a-z])(rat(e|ed|ing)|review(ed)?|stars?|score)($|[^a-z])"))
    return pc.if_else(rated[places], as_text(table.columns[name]), None)


def _date_from_fields(fields: list[Column]) -> Column:
    """The year, the month and any of day, hour, minute and second as text in ISO 8601, or with a month's name."""
    year, month, *rest = (pc.utf8_lpad(pc.replace_substring_regex(one, r"\.0$", ""), 2, "0") for one in fields)
    year = pc.replace_substring_regex(pc.replace_substring_regex(year, r"^([7-9]\d)$", r"19\1"), r"^(\d\d)$", r"20\1")
    day, *clock = rest or ["01"]
    if contents.numbers(month) is None:
        date = pc.binary_join_element_wise(day, month, year, " ")
    else:
        date = pc.binary_join_element_wise(year, month, day, "-")
    if clock:
        date = pc.binary_join_element_wise(date, pc.binary_join_element_wise(*[*clock, "00", "00"][:3], ":"), " ")
    return pc.if_else(pc.equal(fields[0], ""), None, date)
