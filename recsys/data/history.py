"""Events that come with a request. A file, a DataFrame and an HTTP body are all interpreted here, as training's are."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys.arrays import Array
from recsys.core.columns import as_column
from recsys.core.events import Events
from recsys.data.io.table import Request, Table, from_frame
from recsys.data.io.times import shows_order
from recsys.data.schema.interpret import Ids, interpret
from recsys.data.schema.names import key
from recsys.data.schema.roles import choices, event_roles, standardise
from recsys.data.settings import InputSettings
from recsys.errors import RecsysError
from recsys.kernels.grouping import distinct

MAX_UNREADABLE = 0.1

_ID_COLUMNS = (("user", "user_id"), ("item", "item_id"))

logger = logging.getLogger(__name__)


class PassedEvents(NamedTuple):
    """Interpreted events, whose codes are places in ids of their own. An event with no time has NaN."""

    users: pa.Array
    items: pa.Array
    events: Events

    def recoded(self, users: Array, items: Array) -> Events:
        """The events with other codes, given one for each of `users` and of `items`."""
        return replace(self.events, user=users[self.events.user], item=items[self.events.item])


class EventFrame(pd.DataFrame):
    """Interpreted events as a table: user_id and item_id as text, rating, weight, timestamp and any units.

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

    def passed(self) -> PassedEvents:
        user, item = (Ids.of(as_column(self[name])) for name in ("user_id", "item_id"))
        rating, weight, time = (self[name].to_numpy() for name in ("rating", "weight", "timestamp"))
        units = self["units"].to_numpy() if "units" in self else None
        return PassedEvents(user.ids, item.ids, Events.of(user.places, item.places, rating, weight, time, units=units))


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


def interpret_frame(frame: pd.DataFrame, settings: InputSettings, name: str = "the history") -> PassedEvents:
    """Read a DataFrame of events, which messages call `name`, as `interpret_history` reads a table."""
    if isinstance(frame, EventFrame):
        return frame.passed()
    if not isinstance(frame, pd.DataFrame):
        raise RecsysError(f"Give {name} as a DataFrame with user_id and item_id, not as a {type(frame).__name__}.")
    names = [(role, one) for role, one in choices(settings).items() if isinstance(one, str)]
    table = from_frame(frame, Request(names=[one for _, one in names if one]))
    present = {"", *map(key, table.names)}
    given = {role: one for role, one in [*_ID_COLUMNS, *names] if key(one) in present}
    return _interpret(replace(table, name=name), given, settings)


def interpret_history(table: Table, given: Mapping[str, str | int], settings: InputSettings) -> EventFrame:
    """Sift and weigh a table's rows as training does. Each reason for leaving rows out is logged.

    Args:
        table: The events.
        given: The columns whose roles are set.
        settings: How to read their values.

    Raises:
        RecsysError: The user or the item has no column, or more than a tenth of the rows cannot be read.
    """
    users, items, events = _interpret(table, given, settings)
    user_ids, item_ids = (pd.Series(ids, dtype="str") for ids in (users.take(events.user), items.take(events.item)))
    return EventFrame.of(user_ids, item_ids, events)


def _interpret(table: Table, given: Mapping[str, str | int], settings: InputSettings) -> PassedEvents:
    roles = event_roles(table, settings, given)
    if "rank" in table.names and roles.get("rating") == "score" and "rating" not in given:
        del roles["rating"]  # the rows of a recommended list, whose score is no rating
    standardise(table, roles, settings)
    if settings.day_first is not None and "time" in roles and shows_order(table.columns[roles["time"]]):
        settings = settings.model_copy(update={"day_first": None})  # another program may have written these dates
    rows = interpret(table, roles, settings)
    rows.row_filter.refuse(MAX_UNREADABLE)
    for reason, count in rows.row_filter.dropped.items():
        logger.warning("Left out %s of the rows of %s: %s", f"{count:,}", table.name, reason)
    time = np.full(len(table), np.nan) if rows.time is None else rows.time
    events = Events.of(rows.user.places, rows.item.places, rows.rating, rows.weight, time, units=rows.units)
    events = events[rows.row_filter.kept]
    (user, users), (item, items) = _used(events.user, rows.user.ids), _used(events.item, rows.item.ids)
    return PassedEvents(users, items, replace(events, user=user, item=item))


def _used(places: Array, ids: pa.Array) -> tuple[Array, pa.Array]:
    """The same places and ids, less the ids that no row has."""
    present, places = distinct(places, len(ids))
    return places, ids.take(present)
