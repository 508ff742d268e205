"""Reading a user's events and feature files into a dataset."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Array
from recsys.core.columns import Column, distinct, flags
from recsys.core.dataset import Dataset
from recsys.core.events import DAY, Events
from recsys.core.ids import Vocabulary
from recsys.core.outliers import end_of_period
from recsys.data.features.columns import no_features
from recsys.data.features.file import FeatureFile, Features
from recsys.data.features.leaks import LeakFinder
from recsys.data.io import movielens
from recsys.data.io.sources import Source
from recsys.data.io.table import listed
from recsys.data.reading import Reading, describe
from recsys.data.schema.anonymous import regroup_anonymous
from recsys.data.schema.interpret import Ids, Rows, excluding, read_ids, read_values, weigh
from recsys.data.schema.meaning import infer_meaning
from recsys.data.schema.remembered import Schema
from recsys.data.schema.resolve import resolve
from recsys.data.schema.roles import choices
from recsys.data.schema.row_filter import IdFilter, nobody
from recsys.data.settings import FeatureSettings, InputSettings
from recsys.errors import RecsysError

FEW_FUTURE = 5
MAX_FUTURE_SHARE = 0.002

_DEFAULTS = InputSettings()
_VALUE_ROLES = ("rating", "time", "count", "watch_time", "kind")


class _Side(NamedTuple):
    """The users or the items."""

    name: str
    vocabulary: Vocabulary
    codes: Array  # of the events
    file: FeatureFile | None

    def features(self, events: Events, units: Array | None) -> Features:
        if self.file is None:
            return Features(no_features(self.vocabulary.size))
        with _own_settings(self.name):
            return self.file.features(self.vocabulary, LeakFinder(events, self.codes, self.vocabulary.size, units))

    def facts(self, features: Features) -> dict[str, str]:
        if self.file is None:
            return {}
        facts = {f"{self.name.capitalize()} features": self.file.summary}
        if features.leaks:
            columns = "; ".join(f"{listed([name])} follows {statistic}" for name, statistic in features.leaks.items())
            facts[f"{self.name.capitalize()} features left out"] = (
                f"{columns}. A column that is computed from the events would carry the test's answers into training. "
                f"To keep one, give it a type under [input.{self.name}s]"
            )
        return facts


@dataclass(frozen=True)
class _Log:
    """What is still needed once the table's text is let go."""

    rows_read: int
    roles: dict[str, str]
    facts: dict[str, str]
    dropped: dict[str, int]
    set_aside: pd.DataFrame
    user: Ids
    item: Ids
    columns: dict[str, Array]  # the other columns of the events
    titles: pa.Array | None  # an entry for each of `item.ids`
    schema: Schema
    changes: list[str]


def read_dataset(
    source: Source,
    item_features: Source | None = None,
    user_features: Source | None = None,
    settings: InputSettings = _DEFAULTS,
    remembered: Schema | None = None,
    forgotten: IdFilter = nobody,
) -> tuple[Dataset, Reading]:
    """Read events and feature files. The dataset depends on the rows alone, not on their format.

    Args:
        source: The events: a path, a URL or a DataFrame.
        item_features: A table with a row for each item.
        user_features: A table with a row for each user.
        settings: The config's `[input]` table. It wins over what is remembered.
        remembered: The `schema` of an earlier reading of this source. The events are read the same way, and where
            they cannot be, the reading's `changes` say so.
        forgotten: Picks further users to leave out, as `exclude_users` does.

    Returns:
        The dataset, whose vocabularies are sorted, and an account of how it was read.

    Raises:
        RecsysError: A table cannot be read, or its meaning is ambiguous.
    """
    if isinstance(source, str) and source.startswith(movielens.PREFIX):
        return _read_movielens(source, item_features, user_features, settings, remembered, forgotten)
    log = _read_log(source, settings, remembered, forgotten)
    pa.default_memory_pool().release_unused()
    users = _side("user", log.user, user_features, settings.users, excluding(settings.exclude_users, forgotten))
    items = _side("item", log.item, item_features, settings.items, excluding(settings.exclude_items))
    columns = log.columns
    basket, same_rating, untimed = columns.pop("basket", None), _drop_same_ratings(columns), _fill_times(columns)
    units = columns.pop("units", None)
    has_returns = units is not None and (units < 0).any()
    events = Events.of(users.codes, items.codes, units=units if has_returns else None, **columns)
    of_users, of_items = users.features(events, units), items.features(events, units)
    dataset = Dataset(
        events,
        users.vocabulary,
        items.vocabulary,
        of_users.matrix,
        of_items.matrix,
        _titles(log, items.vocabulary, of_items.titles),
        of_items.attributes,
        basket,
        _conventions(log, settings),
    )
    weighed_by = [role.replace("_", " ") for role in ("kind", "count", "watch_time") if role in log.roles]
    facts = log.facts | describe(events, weighed_by, same_rating, untimed)
    facts |= items.facts(of_items) | users.facts(of_users)
    report = of_items.report + of_users.report
    return dataset, Reading(log.rows_read, log.dropped, log.set_aside, facts, report, log.schema, log.changes)


def _read_movielens(
    source: str,
    item_features: Source | None,
    user_features: Source | None,
    settings: InputSettings,
    remembered: Schema | None,
    forgotten: IdFilter,
) -> tuple[Dataset, Reading]:
    """A release brings its own feature files, unless the user does."""
    folder, release = movielens.fetch(source)
    sources = {"items": item_features, "users": user_features}
    for side, file in (("items", release.items), ("users", release.users)):
        if file and sources[side] is None:
            sources[side], own = folder / file.name, getattr(settings, side)
            settings = settings.model_copy(update={side: own.model_copy(update={"names": own.names or file.columns})})
    return read_dataset(
        folder / release.events.name, sources["items"], sources["users"], settings, remembered, forgotten
    )


def _read_log(source: Source, settings: InputSettings, remembered: Schema | None, forgotten: IdFilter) -> _Log:
    resolved = resolve(source, settings, remembered)
    table, roles, settings = resolved.table, resolved.roles, resolved.settings
    rows = read_ids(table, roles, settings, forgotten)
    row_filter, anonymous = rows.row_filter, regroup_anonymous(rows, roles, settings.anonymous_users)
    if anonymous:  # sessions have become users, and may be excluded or forgotten like any other
        row_filter.drop(excluding(settings.exclude_users, forgotten)(rows.user.ids)[rows.user.places], "excluded user")
    read_values(rows, roles, settings)
    meaning = infer_meaning(rows, roles, settings, remembered)
    used = dict(roles)
    if meaning.counts:
        used["count"], rows.rating = used.pop("rating"), None
    weigh(rows, used, settings.model_copy(update={"unrated": meaning.unrated, "scale": meaning.scale}))
    _set_aside_future(rows, roles)
    row_filter.refuse(0.5)
    if settings.window_days:
        _apply_window(rows, settings.window_days, table.name)
    if not row_filter.kept.any():
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in row_filter.dropped.items()) or "it has no rows"
        raise RecsysError(f"{table.name} has no usable events: {reasons}. Check the export and the [input] settings.")
    kept = slice(None) if row_filter.kept.all() else row_filter.kept
    columns = {"rating": rows.rating, "weight": rows.weight, "time": rows.time, "row": table.rows, "units": rows.units}
    if "basket" in roles:
        columns["basket"] = _baskets(table.columns[roles["basket"]])
    titles = _usual_titles(table.columns[roles["title"]], rows.item) if "title" in roles else None
    if titles is None:
        roles.pop("title", None)
    facts = resolved.facts(rows.notes) | {"Ratings": meaning.account, "Anonymous": anonymous}
    decided = {"scale": meaning.scale, "unrated": meaning.unrated, "rating_is_count": meaning.counts}
    schema, aside = resolved.schema(rows.notes).model_copy(update=decided), row_filter.aside()
    changes = resolved.changes(rows.notes) + meaning.changes
    table.columns.clear()  # the text is several times the size of the events
    return _Log(
        rows_read=len(table) + len(table.malformed),
        roles=used,
        facts={label: fact for label, fact in facts.items() if fact},
        dropped=dict(row_filter.dropped),
        set_aside=aside,
        user=Ids(rows.user.places[kept], rows.user.ids),
        item=Ids(rows.item.places[kept], rows.item.ids),
        columns={name: column[kept] for name, column in columns.items() if column is not None},
        titles=titles,
        schema=schema,
        changes=changes,
    )


def _set_aside_future(rows: Rows, roles: dict[str, str]) -> None:
    """A few events dated after tomorrow are slips. More are left for the data checks to refuse.

    A dislike or a return among the few loses only its time, since its item must still stay off the user's lists.
    """
    if rows.time is None:
        return
    future = rows.row_filter.kept & (rows.time > time.time() + DAY)
    total = np.count_nonzero(rows.row_filter.kept)
    if np.count_nonzero(future) <= max(min(FEW_FUTURE, total / 10), MAX_FUTURE_SHARE * total):
        if rows.weight is not None:
            rows.time = np.where(future & (rows.weight < 0), np.nan, rows.time)
            future &= rows.weight >= 0
        rows.row_filter.set_aside(future, "time lies in the future", roles["time"])


def _apply_window(rows: Rows, days: float, name: str) -> None:
    if rows.time is None:
        raise RecsysError(f"window_days needs a time column, and {name} has none. Remove it from [input].")
    times = rows.time[rows.row_filter.kept & ~np.isnan(rows.time)]
    start = end_of_period(times) - days * DAY if len(times) else np.inf
    older = ~(rows.time >= start)
    if rows.weight is not None:
        older &= ~(np.isnan(rows.time) & (rows.weight < 0))  # see `_fill_times`
    rows.row_filter.drop(older, f"older than the window of {days:g} days")


def _conventions(log: _Log, settings: InputSettings) -> dict[str, Any]:
    """The settings that read a few fresh events as the whole table was read. They hold no ids."""
    columns = {role: one for role, one in choices(settings).items() if isinstance(one, str)}
    if log.schema.headed:
        columns |= {role: name for role, name in log.roles.items() if role in _VALUE_ROLES}
    if log.schema.rating_is_count:
        columns |= {"rating": "", "count": log.roles["count"] if log.schema.headed else "rating"}
    found = {"columns": columns, "unrated": log.schema.unrated, "day_first": log.schema.day_first}
    return settings.model_dump(mode="json", include={"kinds", "scale", "decimal"}) | found


def _baskets(column: Column) -> Array:
    """An event that is in no basket is one of its own."""
    baskets = Ids.of(column)
    alone = baskets.rows(baskets.ids.is_null())
    return np.where(alone, len(baskets.ids) + np.cumsum(alone), baskets.places).astype(np.int32)


def _usual_titles(column: Column, item: Ids) -> pa.Array | None:
    """Each item's most frequent title; None if no row has one."""
    places, titles = distinct(column)
    pairs = pd.DataFrame({"item": item.places, "title": places})[flags(titles.is_valid())[places]]
    counts = pairs.value_counts().reset_index()
    counts["title"] = pd.Series(pc.utf8_normalize(titles, "NFC").take(counts["title"].to_numpy()), dtype="str")
    counts = counts.groupby(["item", "title"], as_index=False).sum()
    best = counts.sort_values("count", ascending=False, kind="stable").drop_duplicates("item").set_index("item")
    if best.empty:
        return None
    return pa.array(best["title"].reindex(range(len(item.ids))).to_numpy(object), pa.string(), from_pandas=True)


def _side(side: str, seen: Ids, source: Source | None, settings: FeatureSettings, excluded: IdFilter) -> _Side:
    ids = seen.ids.filter(np.bincount(seen.places, minlength=len(seen.ids)) > 0)
    file = None
    if source is not None:
        with _own_settings(side):
            file = FeatureFile.read(source, side, settings, seen.ids.drop_null(), excluded)
        ids = pc.unique(pa.concat_arrays([ids, file.ids.drop_null()])).sort()
    vocabulary = Vocabulary(ids)
    return _Side(side, vocabulary, vocabulary.encode(seen.ids)[seen.places], file)


@contextmanager
def _own_settings(side: str) -> Iterator[None]:
    """Make errors name a feature file's own table of settings."""
    try:
        yield
    except RecsysError as error:
        raise RecsysError(str(error).replace("[input]", f"[input.{side}s]")) from None


def _titles(log: _Log, items: Vocabulary, from_features: pa.Array | None) -> pa.Array | None:
    """The feature file's titles, and the events' where it has none."""
    if log.titles is None:
        return from_features
    own = log.titles.take(pc.index_in(items.ids, value_set=log.item.ids))
    return own if from_features is None else pc.coalesce(from_features, own)


def _drop_same_ratings(columns: dict[str, Array]) -> float | None:
    """Ratings that are all alike say only that something happened."""
    if "rating" in columns and (low := np.fmin.reduce(columns["rating"])) == np.fmax.reduce(columns["rating"]):
        del columns["rating"]
        return float(low)
    return None


def _fill_times(columns: dict[str, Array]) -> int:
    """An event with no time counts as the oldest, so that it is learned from and never tested on.

    A dislike or a return with no time counts as the newest, since it follows what it rejects.
    """
    if "time" not in columns or not (untimed := np.isnan(columns["time"])).any():
        return 0
    oldest, newest = np.nan_to_num([np.fmin.reduce(columns["time"]), np.fmax.reduce(columns["time"])])
    filler = np.where(columns["weight"] < 0, newest, oldest) if "weight" in columns else oldest
    columns["time"] = np.where(untimed, filler, columns["time"])
    return int(untimed.sum())
