"""The tables that scoring and evaluation take: pairs, fresh events, lists of ids, and another system's answers.

They are read as the events are. The column names of the config and of the model's own events apply where a table has
them, and so do the encoding and the order of day and month. The rest of their layout does not.
"""

import logging

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.core.columns import Column, flags
from recsys.core.ids import as_ids
from recsys.data.history import EventFrame, interpret_history
from recsys.data.io.numerals import parse_numbers
from recsys.data.io.sources import Source, read_table
from recsys.data.io.table import EmptyFileError, Request, Table
from recsys.data.io.times import parse_times
from recsys.data.schema.contents import mostly_match, present
from recsys.data.schema.names import candidates, key
from recsys.data.schema.remembered import Schema
from recsys.data.schema.resolve import with_remembered_order
from recsys.data.schema.roles import choices, event_roles, moments, named_roles, require
from recsys.data.schema.row_filter import RowFilter
from recsys.data.settings import InputSettings, Layout
from recsys.errors import RecsysError

ANSWERS = ("prediction", "rank", "score")

logger = logging.getLogger(__name__)


def read_pairs(source: Source, settings: InputSettings, remembered: Schema | None = None) -> pd.DataFrame:
    """user_id, item_id and any timestamp, with a row for each row of the source.

    Args:
        source: A path, a URL or a DataFrame.
        settings: The config's `[input]` table.
        remembered: How the model's own events were read.

    Raises:
        RecsysError: The table lacks a user or an item column, or has a row that cannot be read.
    """
    table, given = _open(source, settings, remembered)
    roles = event_roles(table, settings, given, wanted=("user", "item", "time"))
    settings = with_remembered_order(settings, table, roles, remembered)
    pairs, row_filter = _id_frame(table, roles), RowFilter(table, ())
    if "time" in roles:
        pairs["timestamp"], unreadable, _ = parse_times(moments(table, roles), settings.day_first)
        row_filter.set_aside(unreadable, "unreadable time", roles["time"])
    row_filter.refuse()
    return pairs


def read_history(source: Source, settings: InputSettings, remembered: Schema | None = None) -> EventFrame:
    """user_id, item_id, rating, weight and timestamp, with NaN for none. Rows are sifted and weighed as in training.

    The arguments are those of `read_pairs`.

    Raises:
        RecsysError: The table lacks a user or an item column, or over a tenth of its rows cannot be read.
    """
    table, given = _open(source, settings, remembered)
    if not table.headed:
        given |= {role: one for role, one in choices(settings).items() if isinstance(one, int)}
    if remembered:
        settings = with_remembered_order(settings, table, event_roles(table, settings, given), remembered)
    return interpret_history(table, given, settings)


def read_ids(
    source: Source, settings: InputSettings, need: str | None = None, items: pa.Array | None = None
) -> pd.DataFrame:
    """A list of users, of items, or of pairs of them, as user_id, item_id or both.

    Args:
        source: A path, a URL or a DataFrame.
        settings: The config's `[input]` table.
        need: A column that must be there. Without one, a lone unnamed column holds items, and an empty file is an
            empty list.
        items: The model's item ids. In a file with no header, they show which column holds the items.

    Raises:
        RecsysError: The table lacks the needed column, or has a row that cannot be read.
    """
    try:
        table, given = _open(source, settings)
    except EmptyFileError:
        if need:
            raise
        return pd.DataFrame({"item_id": []}, dtype="str")
    needed = (need or "item_id").removesuffix("_id")
    if table.headed:
        roles = named_roles(table, ("user", "item"), given)
    elif len(table.names) == 1 or needed == "user":
        roles = {needed: table.names[0]}
    else:
        roles = _unnamed_ids(table, items)
    if needed not in roles and (bare := [name for name in table.columns if key(name) == "id"]):
        roles[needed] = bare[0]
    if need or not roles:
        require(table, roles, [needed])
    RowFilter(table, ()).refuse()
    return _id_frame(table, roles).dropna(how="all", subset=need, ignore_index=True)


def read_answers(source: Source, settings: InputSettings) -> pd.DataFrame:
    """user_id, item_id, and whichever there are of prediction, lower, upper, rank and score."""
    table, given = _open(source, settings)
    if table.headed:
        roles = named_roles(table, ("user", "item", *ANSWERS, "lower", "upper"), given)
    else:
        roles = dict(zip(("user", "item", "prediction"), table.names, strict=False))
    require(table, roles, ("user", "item"))
    if not roles.keys() & ANSWERS:
        if not (ratings := candidates("rating", table.columns)):
            raise RecsysError(
                f"{table.name} holds no answers. Add a prediction column, or for lists a rank or a score."
            )
        roles["prediction"] = ratings[0]
    answers, row_filter = _id_frame(table, roles), RowFilter(table, ())
    for role in (role for role in roles if role not in ("user", "item")):
        answers[role], unreadable, _ = parse_numbers(table.columns[roles[role]], in_doubt=",")
        row_filter.set_aside(unreadable, f"{role} is not a number", roles[role])
    row_filter.refuse()
    return answers


def _open(
    source: Source, settings: InputSettings, remembered: Schema | None = None
) -> tuple[Table, dict[str, str | int]]:
    """The table, and those of its columns to which the settings, or else the model's own events, give a role."""
    chosen = {role: one for role, one in choices(settings).items() if isinstance(one, str)}
    recalled = remembered.columns if remembered and remembered.headed else {}
    names = [one for one in (*chosen.values(), *recalled.values()) if one]
    table = read_table(source, Request(Layout(encoding=settings.encoding), names))
    found = {"", *map(key, table.names)}
    given: dict[str, str | int] = {role: one for role, one in chosen.items() if key(one) in found}
    taken = {key(one) for one in chosen.values()}
    return table, {role: one for role, one in recalled.items() if key(one) in found - taken} | given


def _unnamed_ids(table: Table, items: pa.Array | None) -> dict[str, str]:
    """The first two columns of a list with no header are a user and an item, or an item and a remark on it."""
    first, second = (table.columns[name] for name in table.names[:2])
    known = [0, 0] if items is None else [int(flags(pc.is_in(as_ids(one), items)).sum()) for one in (first, second)]
    if any(known):
        # Where all ids are numbers, a user's may well be an item's too.
        remarks = known[1] < known[0] / 2 and not mostly_match(second, r"^\d+$")
    else:
        words = flags(pc.match_substring_regex(present(second), r"\s|^\D+$"))
        remarks = not len(words) or (words.mean() >= 0.5 and mostly_match(first, r"\d"))
    if not remarks:
        return {"user": table.names[0], "item": table.names[1]}
    logger.info("%s has no header. Its first column is taken as the items, and the others are not used.", table.name)
    return {"item": table.names[0]}


def _id_frame(table: Table, roles: dict[str, str]) -> pd.DataFrame:
    sides = [role for role in ("user", "item") if role in roles]
    return pd.DataFrame({f"{role}_id": _series(as_ids(table.columns[roles[role]])) for role in sides})


def _series(ids: Column) -> pd.Series:
    return pd.Series(ids, dtype="str")
