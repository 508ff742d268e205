"""Reading a user's events and feature files into a dataset."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Array
from recsys.columns import Column, distinct, flags
from recsys.data import movielens
from recsys.data.feature_columns import no_features
from recsys.data.features import FeatureFile, Features
from recsys.data.interpret import Ids, Rows, excluding, interpret
from recsys.data.reading import Reading, describe
from recsys.data.resolve import resolve
from recsys.data.schema import Schema
from recsys.data.settings import FeatureSettings, InputSettings
from recsys.data.sieve import IdFilter, nobody
from recsys.data.sources import Source
from recsys.dataset import Dataset
from recsys.errors import RecsysError
from recsys.events import DAY, Events
from recsys.ids import Vocabulary

_DEFAULTS = InputSettings()


class _Side(NamedTuple):
    """The users or the items."""

    vocabulary: Vocabulary
    codes: Array  # of the events
    features: Features
    facts: dict[str, str]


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
    events = Events.of(users.codes, items.codes, **columns)
    dataset = Dataset(
        events,
        users.vocabulary,
        items.vocabulary,
        users.features.matrix,
        items.features.matrix,
        _titles(log, items),
        items.features.attributes,
        basket,
    )
    weighed_by = [role.replace("_", " ") for role in ("kind", "count", "watch_time") if role in log.roles]
    facts = log.facts | describe(events, weighed_by, same_rating, untimed) | items.facts | users.facts
    report = items.features.report + users.features.report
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
    rows = interpret(table, roles, settings, forgotten)
    sieve = rows.sieve
    sieve.refuse(0.5)
    if settings.window_days:
        _apply_window(rows, settings.window_days, table.name)
    if not sieve.kept.any():
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in sieve.dropped.items()) or "it has no rows"
        raise RecsysError(f"{table.name} has no usable events: {reasons}. Check the export and the [input] settings.")
    kept = slice(None) if sieve.kept.all() else sieve.kept
    columns = {"rating": rows.rating, "weight": rows.weight, "time": rows.time, "row": table.rows}
    if "basket" in roles:
        columns["basket"] = _baskets(table.columns[roles["basket"]])
    titles = (
        _usual_titles(table.columns[roles["title"]], rows.item, bool(settings.columns.title))
        if "title" in roles
        else None
    )
    if titles is None:
        roles.pop("title", None)
    facts, rows_read, aside = resolved.facts(rows.notes), len(table) + len(table.misfits), sieve.aside()
    schema, changes = resolved.schema(rows.notes), resolved.changes(rows.notes)
    table.columns.clear()  # the text is several times the size of the events
    user, item = (Ids(ids.places[kept], ids.ids) for ids in (rows.user, rows.item))
    present = {name: column[kept] for name, column in columns.items() if column is not None}
    return _Log(rows_read, roles, facts, dict(sieve.dropped), aside, user, item, present, titles, schema, changes)


def _apply_window(rows: Rows, days: float, name: str) -> None:
    if rows.time is None:
        raise RecsysError(f"window_days needs a time column, and {name} has none. Remove it from [input].")
    newest = np.fmax.reduce(rows.time[rows.sieve.kept], initial=-np.inf)
    rows.sieve.drop(~(rows.time >= newest - days * DAY), f"older than the window of {days:g} days")


def _baskets(column: Column) -> Array:
    """An event that is in no basket is one of its own."""
    baskets = Ids.of(column)
    alone = baskets.rows(baskets.ids.is_null())
    return np.where(alone, len(baskets.ids) + np.cumsum(alone), baskets.places).astype(np.int32)


def _usual_titles(column: Column, item: Ids, chosen: bool) -> pa.Array | None:
    """Each item's most frequent title; None if they change from row to row, as the titles of reviews do."""
    places, titles = distinct(column)
    pairs = pd.DataFrame({"item": item.places, "title": places})[flags(titles.is_valid())[places]]
    counts = pairs.value_counts().reset_index()
    counts["title"] = pd.Series(pc.utf8_normalize(titles, "NFC").take(counts["title"].to_numpy()), dtype="str")
    counts = counts.groupby(["item", "title"], as_index=False).sum()
    best = counts.sort_values("count", ascending=False, kind="stable").drop_duplicates("item").set_index("item")
    if best.empty or (best["count"].sum() < len(pairs) / 2 and not chosen):
        return None
    return pa.array(best["title"].reindex(range(len(item.ids))).to_numpy(object), pa.string(), from_pandas=True)


def _side(side: str, seen: Ids, source: Source | None, settings: FeatureSettings, excluded: IdFilter) -> _Side:
    ids = seen.ids.filter(np.bincount(seen.places, minlength=len(seen.ids)) > 0)
    if source is None:
        vocabulary = Vocabulary(ids)
        return _Side(vocabulary, vocabulary.encode(seen.ids)[seen.places], Features(no_features(vocabulary.size)), {})
    try:
        file = FeatureFile.read(source, side, settings, seen.ids.drop_null(), excluded)
        vocabulary = Vocabulary(pc.unique(pa.concat_arrays([ids, file.ids.drop_null()])).sort())
        features = file.features(vocabulary)
    except RecsysError as error:  # a feature file has its own table of settings
        raise RecsysError(str(error).replace("[input]", f"[input.{side}s]")) from None
    facts = {f"{side.capitalize()} features": file.summary}
    return _Side(vocabulary, vocabulary.encode(seen.ids)[seen.places], features, facts)


def _titles(log: _Log, items: _Side) -> pa.Array | None:
    """The feature file's titles, and the events' where it has none."""
    if log.titles is None:
        return items.features.titles
    own = log.titles.take(pc.index_in(items.vocabulary.ids, value_set=log.item.ids))
    return own if items.features.titles is None else pc.coalesce(items.features.titles, own)


def _drop_same_ratings(columns: dict[str, Array]) -> float | None:
    """Ratings that are all alike say only that something happened."""
    if "rating" in columns and (low := np.fmin.reduce(columns["rating"])) == np.fmax.reduce(columns["rating"]):
        del columns["rating"]
        return float(low)
    return None


def _fill_times(columns: dict[str, Array]) -> int:
    """An event with no time counts as the oldest, so that it is learned from and never tested on."""
    if "time" not in columns or not (untimed := np.isnan(columns["time"])).any():
        return 0
    columns["time"] = np.where(untimed, np.nan_to_num(np.fmin.reduce(columns["time"])), columns["time"])
    return int(untimed.sum())
