"""The event log, with users and items as dense integer codes, and the users' histories that are drawn from it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from recsys.arrays import Array, Arrays, Floats, Indices, Mask, offsets
from recsys.kernels.grouping import group
from recsys.kernels.parallel import in_parallel, kernel

DAY = 86_400.0  # seconds

_ENTRY_COLUMNS = ("item", "rating", "weight", "count", "time")


@dataclass(frozen=True)
class Events:
    """The event log: one entry per row of the source, in the source's order. Repeats are not merged."""

    user: Indices  # int32
    item: Indices  # int32
    rating: Floats  # float32; NaN marks an unrated event
    weight: Floats  # float32; 1 for a bare event, and -1 for negative feedback: a dislike or a return
    time: Floats  # float64 seconds since 1970; all 0 where the data has no time
    row: Indices  # int32 row number in the source
    units: Floats | None = None  # float32, where there are returns: those bought, less than 0 if returned, or else 0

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
        """Events from columns of any numeric type. By default they are unrated, weigh 1, and have no time."""
        n = len(user)
        return cls(
            _for_kernels(user, np.int32),
            _for_kernels(item, np.int32),
            np.full(n, np.nan, np.float32) if rating is None else _for_kernels(rating, np.float32),
            np.ones(n, np.float32) if weight is None else _for_kernels(weight, np.float32),
            np.zeros(n) if time is None else _for_kernels(time, np.float64),
            np.arange(1, n + 1, dtype=np.int32) if row is None else _for_kernels(row, np.int32),
            None if units is None else _for_kernels(units, np.float32),
        )

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Mask | Indices | slice) -> Self:
        return type(self)(**{name: column[rows] for name, column in self.arrays().items()})

    @property
    def rated(self) -> Mask:
        return ~np.isnan(self.rating)

    @property
    def negative(self) -> Mask:
        """The dislikes and the returns."""
        return self.weight < 0

    @property
    def learnable(self) -> Mask:
        """The events that a member can learn from: all but the dislikes and returns that have no rating."""
        return ~self.negative | self.rated

    def arrays(self) -> Arrays:
        return {field.name: column for field in fields(self) if (column := getattr(self, field.name)) is not None}


@dataclass(frozen=True)
class History:
    """What each user did, oldest first, with one entry per item. User u has the entries `indptr[u]:indptr[u + 1]`."""

    indptr: Indices  # int64
    item: Indices  # int32
    rating: Floats  # float32: the latest one given, or NaN
    weight: Floats  # float32: the sum over repeats
    count: Floats  # float32: the number of repeats
    time: Floats  # float64: that of the latest repeat
    n_items: int

    @classmethod
    def of(cls, events: Events, n_users: int, n_items: int, count: Floats | None = None) -> Self:
        """Group events by user and merge each pair's repeats. Of events at one moment, the later row is the newer.

        An event stands for one repeat, or for as many as `count` says.
        """
        count = np.ones(len(events), np.float32) if count is None else count
        starts, order = group(events.user, n_users)
        sizes = np.empty(n_users, np.int64)
        in_parallel(_sort_and_count, n_users, starts, order, events.item, events.time, n_items, sizes)
        indptr = offsets(sizes)
        given = (events.item, events.rating, events.weight, count, events.time)
        merged = tuple(np.empty(indptr[-1], column.dtype) for column in given)
        in_parallel(_merge, n_users, starts, order, given, n_items, indptr, merged)
        item, rating, weight, count, time = merged
        return cls(indptr, item, rating, weight, count, time, n_items)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(**{name: arrays[name] for name in ("indptr", *_ENTRY_COLUMNS)}, n_items=int(arrays["n_items"]))

    def arrays(self) -> Arrays:
        return {name: np.asarray(getattr(self, name)) for name in ("indptr", *_ENTRY_COLUMNS, "n_items")}

    def __len__(self) -> int:
        """The number of entries."""
        return len(self.item)

    @property
    def n_users(self) -> int:
        return len(self.indptr) - 1

    @cached_property
    def sizes(self) -> Indices:
        """The number of entries of each user."""
        return np.diff(self.indptr)

    @cached_property
    def user(self) -> Indices:
        """The user of each entry."""
        return np.repeat(np.arange(self.n_users, dtype=np.int32), self.sizes)

    @cached_property
    def rated(self) -> "History":
        """The entries that have a rating."""
        return self.where(~np.isnan(self.rating))

    def where(self, kept: Mask) -> "History":
        """The same users, with only the entries that a mask keeps."""
        return self if kept.all() else self._select(offsets(kept)[self.indptr], kept)

    def take(self, users: Indices) -> "History":
        """The histories of these users, in this order."""
        starts = self.indptr[users]
        sizes = self.indptr[users + 1] - starts
        indptr = offsets(sizes)
        return self._select(indptr, np.repeat(starts - indptr[:-1], sizes) + np.arange(indptr[-1]))

    def extended(self, fresh: Events) -> "History":
        """These histories with more events merged in. The `user` of a fresh event is a row of this history."""
        names = ("user", "item", "rating", "weight", "time")
        both = Events.of(*(np.concatenate([getattr(self, name), getattr(fresh, name)]) for name in names))
        count = np.concatenate([self.count, np.ones(len(fresh), np.float32)])
        return History.of(both, self.n_users, self.n_items, count)

    def matrix(self, values: Floats | Mask | None = None) -> sparse.csr_array:
        """Users by items, holding one value per entry, or ones. It owns its arrays; its indices are not sorted."""
        values = np.ones(len(self), np.float32) if values is None else values.astype(np.float32)
        return sparse.csr_array((values, self.item.copy(), self.indptr.astype(np.int32)), (self.n_users, self.n_items))

    def _select(self, indptr: Indices, entries: Mask | Indices) -> "History":
        return History(indptr, **{name: getattr(self, name)[entries] for name in _ENTRY_COLUMNS}, n_items=self.n_items)


def _for_kernels(column: Array, dtype: type) -> Array:
    """Numba compiles a kernel again for each type of array, and for strided or read-only ones."""
    return np.require(column, dtype, ["C_CONTIGUOUS", "WRITEABLE"])


@kernel
def _sort_and_count(
    start: int, stop: int, starts: Array, order: Array, item: Array, time: Array, n_items: int, sizes: Array
) -> None:
    """Sort each user's part of `order` by time, and count their distinct items into `sizes`."""
    last_user = np.full(n_items, -1, np.int32)
    for user in range(start, stop):
        rows = order[starts[user] : starts[user + 1]]
        unsorted = rows.copy()
        sizes[user] = 0
        for place, source in enumerate(np.argsort(time[unsorted], kind="mergesort")):
            row = unsorted[source]
            rows[place] = row
            if last_user[item[row]] != user:
                last_user[item[row]] = user
                sizes[user] += 1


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
    """Merge the `given` columns into `merged`. A user's entries fill from the end, starting at their newest event."""
    item, rating, weight, count, time = given
    items, ratings, weights, counts, times = merged
    entry_of = np.full(n_items, -1, np.int64)
    for user in range(start, stop):
        free = indptr[user + 1]
        for event in range(starts[user + 1] - 1, starts[user] - 1, -1):
            row = order[event]
            if entry_of[item[row]] < indptr[user]:  # an earlier user's, or none
                free -= 1
                entry_of[item[row]] = free
                items[free], times[free] = item[row], time[row]
                ratings[free], weights[free], counts[free] = np.nan, 0, 0
            entry = entry_of[item[row]]
            weights[entry] += weight[row]
            counts[entry] += count[row]
            if np.isnan(ratings[entry]):
                ratings[entry] = rating[row]
