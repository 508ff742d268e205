"""The tables that scoring and evaluation take: pairs, fresh events, lists of ids, and another system's answers.

They are read as the events are. The config's column names apply where a table has them, and so do its encoding and
its order of day and month. The rest of its layout does not.
"""

import logging

import numpy as np
import pandas as pd

from recsys.columns import Column
from recsys.data.interpret import interpret
from recsys.data.names import candidates, key
from recsys.data.numerals import parse_numbers
from recsys.data.roles import choices, event_roles, find_roles, moments, require
from recsys.data.settings import InputSettings, Layout
from recsys.data.sieve import Sieve
from recsys.data.sources import Source, read_table
from recsys.data.table import Request, Table
from recsys.data.times import parse_times
from recsys.errors import RecsysError
from recsys.ids import as_ids

ANSWERS = ("prediction", "rank", "score")

logger = logging.getLogger(__name__)


def read_pairs(source: Source, settings: InputSettings) -> pd.DataFrame:
    """user_id, item_id and any timestamp, with a row for each row of the source."""
    table, given = _open(source, settings)
    roles = find_roles(table, ("user", "item", "time"), given, ("user", "item", "rating", "time"))
    require(table, roles, ("user", "item"))
    pairs, sieve = _id_frame(table, roles), Sieve(table, ())
    if "time" in roles:
        pairs["timestamp"], unreadable, _ = parse_times(moments(table, roles), settings.day_first)
        sieve.set_aside(unreadable, "unreadable time")
    sieve.refuse()
    return pairs


def read_history(source: Source, settings: InputSettings) -> pd.DataFrame:
    """user_id, item_id, rating, weight and timestamp, with NaN for none. Rows are sifted and weighed as in training."""
    table, given = _open(source, settings)
    if not table.headed:
        given |= {role: one for role, one in choices(settings).items() if isinstance(one, int)}
    rows = interpret(table, event_roles(table, settings, given), settings)
    rows.sieve.refuse(0.1)
    for reason, count in rows.sieve.dropped.items():
        logger.warning("Left out %s of the rows of %s: %s", f"{count:,}", table.name, reason)
    history = pd.DataFrame(
        {
            "user_id": _series(rows.user.ids.take(rows.user.places)),
            "item_id": _series(rows.item.ids.take(rows.item.places)),
            "rating": np.float32("nan") if rows.rating is None else rows.rating,
            "weight": np.float32(1) if rows.weight is None else rows.weight,
            "timestamp": np.nan if rows.time is None else rows.time,
        }
    )
    return history[rows.sieve.kept].reset_index(drop=True)


def read_ids(source: Source, settings: InputSettings, need: str | None = None) -> pd.DataFrame:
    """user_id, item_id or both. `need` is one that must be there; a lone unnamed column is that, or else item_id."""
    table, given = _open(source, settings)
    needed = (need or "item_id").removesuffix("_id")
    roles = find_roles(table, ("user", "item"), given, [needed] if len(table.names) == 1 else ("user", "item"))
    if needed not in roles and (bare := [name for name in table.columns if key(name) == "id"]):
        roles[needed] = bare[0]
    if need or not roles:
        require(table, roles, [needed])
    Sieve(table, ()).refuse()
    return _id_frame(table, roles).dropna(how="all", subset=need, ignore_index=True)


def read_answers(source: Source, settings: InputSettings) -> pd.DataFrame:
    """user_id, item_id, and whichever there are of prediction, lower, upper, rank and score."""
    table, given = _open(source, settings)
    roles = find_roles(table, ("user", "item", *ANSWERS, "lower", "upper"), given, ("user", "item", "prediction"))
    require(table, roles, ("user", "item"))
    if not roles.keys() & ANSWERS:
        if not (ratings := candidates("rating", table.columns)):
            raise RecsysError(
                f"{table.name} holds no answers. Add a prediction column, or for lists a rank or a score."
            )
        roles["prediction"] = ratings[0]
    answers, sieve = _id_frame(table, roles), Sieve(table, ())
    for role in (role for role in roles if role not in ("user", "item")):
        answers[role], unreadable, _ = parse_numbers(table.columns[roles[role]], in_doubt=",")
        sieve.set_aside(unreadable, f"{role} is not a number")
    sieve.refuse()
    return answers


def _open(source: Source, settings: InputSettings) -> tuple[Table, dict[str, str | int]]:
    names = {role: one for role, one in choices(settings).items() if isinstance(one, str)}
    table = read_table(source, Request(Layout(encoding=settings.encoding), [one for one in names.values() if one]))
    present = {"", *map(key, table.names)}
    return table, {role: one for role, one in names.items() if key(one) in present}


def _id_frame(table: Table, roles: dict[str, str]) -> pd.DataFrame:
    sides = [role for role in ("user", "item") if role in roles]
    return pd.DataFrame({f"{role}_id": _series(as_ids(table.columns[roles[role]])) for role in sides})


def _series(ids: Column) -> pd.Series:
    return pd.Series(ids, dtype="str")
