"""Events that come with a request. A file, a DataFrame and an HTTP body all pass through the steps of training's."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from recsys.arrays import Indices
from recsys.core.columns import as_column
from recsys.core.events import Events
from recsys.data.io.table import Request, Table, from_frame
from recsys.data.schema.interpret import read_users_and_items
from recsys.data.schema.names import key
from recsys.data.schema.roles import Choices, find_roles
from recsys.data.schema.row_filter import IdColumn
from recsys.data.schema.values import apply_configured_scale, read_values
from recsys.data.schema.weights import weigh
from recsys.data.settings import InputSettings, Layout, Schema
from recsys.errors import RecsysError
from recsys.kernels.grouping import distinct

if TYPE_CHECKING:
    from recsys.data.io.sources import Source

MAX_UNREADABLE_SHARE = 0.1  # of a table of events

log = logging.getLogger(__name__)


class ParsedEvents(NamedTuple):
    """Events whose users and items are positions in ids of their own. An event with no time has NaN."""

    users: pa.Array
    items: pa.Array
    events: Events

    def recoded(self, users: Indices, items: Indices) -> Events:
        """The events with other codes, given one for each of `users` and of `items`."""
        return replace(self.events, user=users[self.events.user], item=items[self.events.item])


class EventFrame(pd.DataFrame):
    """Parsed events as a table: user_id and item_id as text, rating, weight, timestamp and any units.

    The type is what keeps them from being weighed twice. Selecting rows preserves it.
    """

    @property
    def _constructor(self) -> type["EventFrame"]:
        return EventFrame

    @classmethod
    def of(cls, user_ids: pd.Series, item_ids: pd.Series, events: Events) -> "EventFrame":
        """The table of some events, given the ids of each one's user and item."""
        columns = {"rating": events.rating, "weight": events.weight, "timestamp": events.time}
        if events.units is not None:
            columns["units"] = events.units
        return cls({"user_id": user_ids, "item_id": item_ids, **columns})

    def parsed(self) -> ParsedEvents:
        user, item = (IdColumn.of(as_column(self[name])) for name in ("user_id", "item_id"))
        rating, weight, time = (self[name].to_numpy() for name in ("rating", "weight", "timestamp"))
        units = self["units"].to_numpy() if "units" in self else None
        events = Events.of(user.indices, item.indices, rating, weight, time, units=units)
        return ParsedEvents(user.ids, item.ids, events)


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


def interpret_frame(frame: pd.DataFrame, settings: InputSettings, name: str = "the history") -> ParsedEvents:
    """Filter and weigh a DataFrame of events as training does. Each reason for leaving rows out is logged.

    Args:
        frame: The events, from Python or from an HTTP body.
        settings: How to read them, as `history_settings` gives.
        name: What messages call the table.

    Raises:
        RecsysError: It is no DataFrame, lacks a user or an item column, or over a tenth of its rows cannot be read.
    """
    if isinstance(frame, EventFrame):
        return frame.parsed()
    if not isinstance(frame, pd.DataFrame):
        raise RecsysError(f"Give {name} as a DataFrame with user_id and item_id, not as a {type(frame).__name__}.")
    table, chosen = _open(frame, settings)
    ids = {role: f"{role}_id" for role in ("user", "item") if key(f"{role}_id") in map(key, table.names)}
    return _parse_events(replace(table, name=name), {**ids, **chosen}, settings, day_first=None)


def _parse_events(table: Table, chosen: Choices, settings: InputSettings, day_first: bool | None) -> ParsedEvents:
    """The steps of `read_dataset`, without those that infer from a whole log. `day_first` is the remembered order."""
    roles = find_roles(table, settings, chosen)
    if "rank" in table.names and roles.get("rating") == "score" and "rating" not in chosen:
        del roles["rating"]  # the rows of a recommended list, whose score is no rating
    if settings.day_first is not None:  # another program may have written these dates, so their own order wins
        day_first = settings.day_first
        settings = settings.model_copy(update={"day_first": None})
    rows = read_users_and_items(table, roles, settings)
    read_values(rows, Layout(day_first=day_first))
    apply_configured_scale(rows)
    weigh(rows)
    rows.require_readable(MAX_UNREADABLE_SHARE)
    for reason, count in rows.dropped.items():
        log.warning("Left out %s of the rows of %s: %s", f"{count:,}", table.name, reason)
    if rows.time is None:
        rows.time = np.full(len(table), np.nan)
    events = rows.events()
    users, user = distinct(events.user, len(rows.user.ids))
    items, item = distinct(events.item, len(rows.item.ids))
    return ParsedEvents(rows.user.ids.take(users), rows.item.ids.take(items), replace(events, user=user, item=item))


def _open(source: "Source", settings: InputSettings, remembered: Schema | None = None) -> tuple[Table, Choices]:
    """The table, and those of its columns to which the settings, or else the model's own events, give a role."""
    configured = settings.columns.by_name()
    recalled = remembered.columns if remembered and remembered.headed else {}
    names = [name for name in (*configured.values(), *recalled.values()) if name]
    request = Request(Layout(encoding=settings.encoding), names)
    if isinstance(source, pd.DataFrame):
        table = from_frame(source, request)
    else:
        from recsys.data.io.sources import read_table  # an exported model reads no files, and ships without this

        table = read_table(source, request)
    found = {"", *map(key, table.names)}
    free = found - set(map(key, configured.values()))
    chosen = {role: name for role, name in recalled.items() if key(name) in free}
    return table, chosen | {role: name for role, name in configured.items() if key(name) in found}
