"""Events that come with a request. A file, a DataFrame and an HTTP body are all interpreted here, as training's are."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from recsys.arrays import Array
from recsys.data.interpret import interpret
from recsys.data.names import key
from recsys.data.roles import choices, event_roles, standardise
from recsys.data.settings import InputSettings
from recsys.data.table import Request, Table, from_frame
from recsys.data.times import shows_order
from recsys.errors import RecsysError
from recsys.events import Events

MAX_UNREADABLE = 0.1

logger = logging.getLogger(__name__)


class EventFrame(pd.DataFrame):
    """Events that have been interpreted: user_id and item_id as text, and the other columns of `Events`.

    The type is what keeps them from being interpreted twice. Selecting rows preserves it.
    """

    @property
    def _constructor(self) -> type["EventFrame"]:
        return EventFrame

    @classmethod
    def of(cls, user_ids: pd.Series, item_ids: pd.Series, events: Events) -> "EventFrame":
        """From events, and the ids of each one's user and item."""
        columns = {"rating": events.rating, "weight": events.weight, "timestamp": events.time}
        if events.units is not None:
            columns["units"] = events.units
        return cls({"user_id": user_ids, "item_id": item_ids, **columns})

    def events(self, user: Array, item: Array) -> Events:
        """With these codes for the users and the items. An event with no time has NaN."""
        rating, weight, time = (self[name].to_numpy() for name in ("rating", "weight", "timestamp"))
        return Events.of(user, item, rating, weight, time, units=self["units"].to_numpy() if "units" in self else None)


def history_settings(about: Mapping[str, Any], config: InputSettings | None = None) -> InputSettings:
    """The settings by which a model's fresh events are read.

    Args:
        about: The model's `about`, whose `input` says how its own events were read.
        config: Today's `[input]` table. What it sets wins.
    """
    conventions = about.get("input", {})
    own = config.model_dump(exclude_defaults=True) if config else {}
    merged = {name: conventions.get(name, {}) | own.get(name, {}) for name in ("columns", "kinds")}
    return InputSettings.model_validate({"unrated": [], **conventions, **own, **merged})


def interpret_frame(frame: pd.DataFrame, settings: InputSettings, name: str = "the history") -> EventFrame:
    """`interpret_history` for a DataFrame, which messages call `name`. An `EventFrame` is returned as it is."""
    if isinstance(frame, EventFrame):
        return frame
    if not isinstance(frame, pd.DataFrame):
        raise RecsysError(f"Give {name} as a DataFrame with user_id and item_id, not as a {type(frame).__name__}.")
    names = {role: one for role, one in choices(settings).items() if isinstance(one, str)}
    table = from_frame(frame, Request(names=[one for one in names.values() if one]))
    present = {"", *map(key, table.names)}
    given = {role: one for role, one in names.items() if key(one) in present}
    return interpret_history(replace(table, name=name), given, settings)


def interpret_history(table: Table, given: Mapping[str, str | int], settings: InputSettings) -> EventFrame:
    """Sift and weigh a table's rows as training does. Each reason for leaving rows out is logged.

    Args:
        table: The events.
        given: The columns whose roles are set.
        settings: How to read their values.

    Raises:
        RecsysError: The user or the item has no column, or more than a tenth of the rows cannot be read.
    """
    roles = event_roles(table, settings, given)
    if "rank" in table.names and roles.get("rating") == "score" and "rating" not in given:
        del roles["rating"]  # the rows of a recommended list, whose score is no rating
    standardise(table, roles, settings)
    if settings.day_first is not None and "time" in roles and shows_order(table.columns[roles["time"]]):
        settings = settings.model_copy(update={"day_first": None})  # another program may have written these dates
    rows = interpret(table, roles, settings)
    rows.sieve.refuse(MAX_UNREADABLE)
    for reason, count in rows.sieve.dropped.items():
        logger.warning("Left out %s of the rows of %s: %s", f"{count:,}", table.name, reason)
    time = np.full(len(table), np.nan) if rows.time is None else rows.time
    events = Events.of(rows.user.places, rows.item.places, rows.rating, rows.weight, time, units=rows.units)
    events = events[rows.sieve.kept]
    user_ids, item_ids = rows.user.ids.take(events.user), rows.item.ids.take(events.item)
    return EventFrame.of(pd.Series(user_ids, dtype="str"), pd.Series(item_ids, dtype="str"), events)
