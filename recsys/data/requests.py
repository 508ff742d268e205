"""The tables that scoring and evaluation take: pairs, fresh events, lists of ids, and another system's answers.

A file, a DataFrame and an HTTP body pass through the steps that read training's events. The column names of the config
and of the model's own events apply where a table has them, and so do the encoding and the order of day and month. The
rest of their layout does not.
"""

import logging
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.core.columns import flags
from recsys.core.ids import as_ids
from recsys.data.history import EventFrame, _open, _parse_events
from recsys.data.io.numerals import parse_numbers
from recsys.data.io.table import EmptyFileError, Table
from recsys.data.schema.contents import mostly_match, present
from recsys.data.schema.names import candidates, key
from recsys.data.schema.roles import choices, find_roles, named_roles, require_roles
from recsys.data.schema.row_filter import Roles, RowFilter
from recsys.data.schema.values import read_times
from recsys.data.settings import InputSettings, Schema
from recsys.errors import RecsysError

if TYPE_CHECKING:
    from recsys.data.io.sources import Source

ANSWER_ROLES = ("prediction", "rank", "score")

log = logging.getLogger(__name__)


def read_pairs(source: "Source", settings: InputSettings, remembered: Schema | None = None) -> pd.DataFrame:
    """Read user-item pairs as user_id, item_id and any timestamp, with a row for each row of the source.

    Args:
        source: A path, a URL or a DataFrame.
        settings: The config's `[input]` table.
        remembered: How the model's own events were read.

    Raises:
        RecsysError: The table lacks a user or an item column, or has a row that cannot be read.
    """
    table, chosen = _open(source, settings, remembered)
    roles = find_roles(table, settings, chosen, wanted=("user", "item", "time"))
    pairs, rows = _id_frame(table, roles), RowFilter(table)
    if "time" in roles:
        usual_order = remembered.day_first if remembered else None
        pairs["timestamp"], _ = read_times(rows, roles, settings.day_first, usual_order)
    rows.require_readable()
    return pairs


def read_history(source: "Source", settings: InputSettings, remembered: Schema | None = None) -> EventFrame:
    """Read events, filtered and weighed as in training. The arguments are those of `read_pairs`.

    Raises:
        RecsysError: The table lacks a user or an item column, or over a tenth of its rows cannot be read.
    """
    table, chosen = _open(source, settings, remembered)
    if not table.headed:
        chosen = {**chosen, **{role: at for role, at in choices(settings).items() if isinstance(at, int)}}
    users, items, events = _parse_events(table, chosen, settings, remembered.day_first if remembered else None)
    user_ids, item_ids = (pd.Series(ids, dtype="str") for ids in (users.take(events.user), items.take(events.item)))
    return EventFrame.of(user_ids, item_ids, events)


def read_ids(
    source: "Source", settings: InputSettings, need: str | None = None, items: pa.Array | None = None
) -> pd.DataFrame:
    """Read a list of users, of items, or of pairs of them, as user_id, item_id or both.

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
        table, chosen = _open(source, settings)
    except EmptyFileError:
        if need:
            raise
        return pd.DataFrame({"item_id": []}, dtype="str")
    needed = (need or "item_id").removesuffix("_id")
    if table.headed:
        roles = named_roles(table, ("user", "item"), chosen)
    elif len(table.names) == 1 or needed == "user":
        roles = {needed: table.names[0]}
    else:
        roles = _unnamed_ids(table, items)
    if needed not in roles and (bare := [name for name in table.columns if key(name) == "id"]):
        roles[needed] = bare[0]
    if need or not roles:
        require_roles(table, roles, [needed])
    RowFilter(table).require_readable()
    return _id_frame(table, roles).dropna(how="all", subset=need, ignore_index=True)


def read_answers(source: "Source", settings: InputSettings) -> pd.DataFrame:
    """Read another system's answers: user_id, item_id, and any of prediction, lower, upper, rank and score.

    Raises:
        RecsysError: The table lacks a user, an item or an answer column, or has a row that cannot be read.
    """
    table, chosen = _open(source, settings)
    if table.headed:
        roles = named_roles(table, ("user", "item", *ANSWER_ROLES, "lower", "upper"), chosen)
    else:
        roles = dict(zip(("user", "item", "prediction"), table.names, strict=False))
    require_roles(table, roles, ("user", "item"))
    if not roles.keys() & ANSWER_ROLES:
        if not (ratings := candidates("rating", table.columns)):
            raise RecsysError(
                f"{table.name} holds no answers. Add a prediction column, or for lists a rank or a score."
            )
        roles["prediction"] = ratings[0]
    answers, rows = _id_frame(table, roles), RowFilter(table)
    for role in (role for role in roles if role not in ("user", "item")):
        answers[role], unreadable, _ = parse_numbers(table.columns[roles[role]], in_doubt=",")
        rows.set_aside(unreadable, f"{role} is not a number", roles[role])
    rows.require_readable()
    return answers


def _unnamed_ids(table: Table, items: pa.Array | None) -> Roles:
    """The roles in a list with no header, whose first columns are a user and an item, or an item and a remark."""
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
    log.info("%s has no header. Its first column is taken as the items, and the others are not used.", table.name)
    return {"item": table.names[0]}


def _id_frame(table: Table, roles: Roles) -> pd.DataFrame:
    sides = [role for role in ("user", "item") if role in roles]
    return pd.DataFrame({f"{role}_id": pd.Series(as_ids(table.columns[roles[role]]), dtype="str") for role in sides})
