"""The event log, in dense integer ids, and users' histories drawn from it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from recsys.arrays import Array, Arrays, offsets
from recsys.kernels.grouping import group
from recsys.kernels.parallel import in_parallel, kernel

DAY = 86_400.0


@dataclass(frozen=True)
class Events:
    """One entry per row of the source, in the source's order. Repeats are not merged."""

    user: Array  # int32
    item: Array  # int32
    rating: Array  # float32; NaN marks an unrated event
    weight: Array  # float32; 1 for a bare event, and -1 for negative feedback: a dislike or a return
    time: Array  # float64 seconds since 1970; all 0 where the data has no time
    row: Array  # int32 row number in the source
    units: Array | None = None  # float32, where there are returns: those bought, less than 0 if returned, or else 0

    @classmethod
    def of(
        cls,
        user: Array,
        item: Array,
        rating: Array | None = None,
        weight: Array | None = None,
        time: Array | None = None,
        row: Array | None = None,
        units: Array | None = None,
    ) -> Self:
        n = len(user)
        return cls(
            np.require(user, np.int32, ["C", "W"]),
            np.require(item, np.int32, ["C", "W"]),
            np.require(np.full(n, np.nan, np.float32) if rating is None else rating, np.float32, ["C", "W"]),
            np.require(np.ones(n, np.float32) if weight is None else weight, np.float32, ["C", "W"]),
            np.require(np.zeros(n) if time is None else time, np.float64, ["C", "W"]),
            np.require(np.arange(1, n + 1, dtype=np.int32) if row is None else row, np.int32, ["C", "W"]),
            None if units is None else np.require(units, np.float32, ["C", "W"]),
        )

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in self.arrays().items()})

    @property
    def rated(self) -> Array:
        return ~np.isnan(self.rating)

    @property
    def negative(self) -> Array:
        """A mask of the dislikes and the returns."""
        return self.weight < 0

    def arrays(self) -> Arrays:
        return {field.name: column for field in fields(self) if (column := getattr(self, field.name)) is not None}


@dataclass(frozen=True)
class History:
    """What each user did, oldest first, with one entry per item. User u has the entries `indptr[u]:indptr[u + 1]`."""

    indptr: Array  # int64
    item: Array  # int32
    rating: Array  # float32: the latest one given, or NaN
    weight: Array  # float32: the sum over repeats
    count: Array  # float32: the number of repeats
    time: Array  # float64: that of the latest repeat
    n_items: int

    @classmethod
    def of(cls, events: Events, n_users: int, n_items: int, count: Array | None = None) -> Self:
        """Merge repeats. Of events at one moment, the later row is the newer."""
        count = np.ones(len(events), np.float32) if count is None else count
        starts, order = group(events.user, n_users)
        sizes = np.empty(n_users, np.int64)
        in_parallel(_sort_and_count, n_users, starts, order, events.item, events.time, n_items, sizes)
        indptr = offsets(sizes)
        given = (events.item, events.rating, events.weight, count, events.time)
        item, rating, weight, count, time = merged = tuple(np.empty(indptr[-1], column.dtype) for column in given)
        in_parallel(_merge, n_users, starts, order, given, n_items, indptr, merged)
        return cls(indptr, item, rating, weight, count, time, n_items)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(**{name: arrays[name] for name in ("indptr", *_COLUMNS)}, n_items=int(arrays["n_items"]))

    def arrays(self) -> Arrays:
        return {name: getattr(self, name) for name in ("indptr", *_COLUMNS)} | {"n_items": np.array(self.n_items)}

    def __len__(self) -> int:
        """The number of entries."""
        return len(self.item)

    @property
    def n_users(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def sizes(self) -> Array:
        """The number of entries of each user."""
        return np.diff(self.indptr)

    @cached_property
    def user(self) -> Array:
        """The user of each entry."""
        return np.repeat(np.arange(self.n_users, dtype=np.int32), self.sizes)

    @cached_property
    def rated(self) -> "History":
        """The entries that have a rating."""
        return self.where(~np.isnan(self.rating))

    def where(self, kept: Array) -> "History":
        """The same users, with only the entries that a mask keeps."""
        return self if kept.all() else self._select(offsets(kept)[self.indptr], kept)

    def take(self, users: Array) -> "History":
        """The histories of these users, in this order."""
        starts = self.indptr[users]
        sizes = self.indptr[users + 1] - starts
        indptr = offsets(sizes)
        return self._select(indptr, np.repeat(starts - indptr[:-1], sizes) + np.arange(indptr[-1]))

    def extended(self, fresh: Events) -> "History":
        """With more events, whose `user` is a row of this history."""
        names = ("user", "item", "rating", "weight", "time")
        both = Events.of(*(np.concatenate([getattr(self, name), getattr(fresh, name)]) for name in names))
        count = np.concatenate([self.count, np.ones(len(fresh), np.float32)])
        return History.of(both, self.n_users, self.n_items, count)

    def matrix(self, values: Array | None = None) -> sparse.csr_array:
        """Users by items, holding one value per entry, or ones. It owns its arrays; its indices are not sorted."""
        values = np.ones(len(self), np.float32) if values is None else values.astype(np.float32)
        return sparse.csr_array((values, self.item.copy(), self.indptr.astype(np.int32)), (self.n_users, self.n_items))

    def _select(self, indptr: Array, entries: Array) -> "History":
        return History(indptr, **{name: getattr(self, name)[entries] for name in _COLUMNS}, n_items=self.n_items)


_COLUMNS = ("item", "rating", "weight", "count", "time")


@kernel
def _sort_and_count(
    start: int, stop: int, starts: Array, order: Array, item: Array, time: Array, n_items: int, sizes: Array
) -> None:
    last_user = np.full(n_items, -1, np.int32)
    for user in range(start, stop):
        rows = order[starts[user] : starts[user + 1]]
        unsorted = rows.copy()
        sizes[user] = 0
        for place, source in enumerate(np.argsort(time[unsorted], kind="mergesort")):
            row = rows[place] = unsorted[source]
            sizes[user] += last_user[item[row]] != user
            last_user[item[row]] = user


@kernel
def _merge(
    start: int,
    stop: int,
    starts: Array,
    order: Array,
    given: tuple[Array, ...],
    n_items: int,
    indptr: Array,
    merged: tuple[Array, ...],
) -> None:
    """Walk each user's events from the newest, so that the first sight of an item places it."""
    item, rating, weight, count, time = given
    items, ratings, weights, counts, times = merged
    place = np.full(n_items, -1, np.int64)
    for user in range(start, stop):
        free = indptr[user + 1]
        for event in range(starts[user + 1] - 1, starts[user] - 1, -1):
            row = order[event]
            at = place[item[row]]
            if at < indptr[user]:
                at = free = place[item[row]] = free - 1
                items[at], ratings[at], weights[at], counts[at], times[at] = item[row], np.nan, 0, 0, time[row]
            weights[at] += weight[row]
            counts[at] += count[row]
            if np.isnan(ratings[at]):
                ratings[at] = rating[row]
