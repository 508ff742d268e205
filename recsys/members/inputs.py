"""What a member is given: rows to fit on, and questions to answer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from recsys.arrays import Array, Arrays, nest, pack, unnest, unpack
from recsys.events import Events, History
from recsys.kernels.grouping import group

MAX_LEVELS = 21


@dataclass(frozen=True)
class Scale:
    """The ratings that occur."""

    low: float
    high: float
    mean: float
    spread: float  # their standard deviation; never 0
    liked_from: float  # the lowest rating that counts as liking an item
    levels: Array  # the distinct ratings, ascending; on a continuous scale, the middles of ten equally full bins

    @classmethod
    def of(cls, ratings: Array, liked_from: float | None = None) -> Self:
        """By default the top third of a scale is liked (from 4 of 1–5, 7 of 0–10), or the top half if continuous."""
        levels = np.unique(ratings)
        low, high = float(levels[0]), float(levels[-1])
        usual = low + (high - low) * 2 / 3 - 1e-6 * (high - low)
        if len(levels) > MAX_LEVELS:
            levels = np.unique(np.quantile(ratings, np.arange(0.05, 1, 0.1)).astype(np.float32))
            usual = max(float(np.median(ratings)), low + 1e-6 * (high - low))
        mean, spread = float(ratings.mean(dtype=np.float64)), float(ratings.std(dtype=np.float64)) or 1.0
        return cls(low, high, mean, spread, usual if liked_from is None else liked_from, levels)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        low, high, mean, spread, liked_from = arrays["numbers"].tolist()
        return cls(low, high, mean, spread, liked_from, arrays["levels"])

    def arrays(self) -> Arrays:
        numbers = np.array([self.low, self.high, self.mean, self.spread, self.liked_from])
        return {"numbers": numbers, "levels": self.levels}

    def standard(self, ratings: Array) -> Array:
        """In standard units: less the mean, over the spread."""
        return (ratings - self.mean) / self.spread

    def level(self, ratings: Array) -> Array:
        """The index of the nearest level."""
        return np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, ratings).astype(np.int32)


@dataclass(frozen=True)
class Shape:
    """The size of a job: all that a cost estimate may depend on."""

    events: int
    users: int
    items: int
    ratings: int = 0
    levels: int = 0
    timed: bool = False
    user_features: int = 0
    item_features: int = 0
    user_overlap: float = 0  # Σ over items of their number of users, squared: the work of comparing all users
    item_overlap: float = 0  # Σ over users of their number of items, squared: the work of comparing all items


@dataclass(frozen=True)
class Training:
    """A fold's fit rows. Codes are the same in every fold, so some users and items have no events: they are unknown."""

    history: History
    scale: Scale | None  # None where nothing is rated
    now: float  # the time of the newest event; 0 where the data has no time
    user_features: sparse.csr_array
    item_features: sparse.csr_array
    repeats: bool = False  # whether lists may hold items that the user has seen

    @classmethod
    def of(
        cls,
        events: Events,
        user_features: sparse.csr_array,
        item_features: sparse.csr_array,
        repeats: bool = False,
        liked_from: float | None = None,
    ) -> Self:
        history = History.of(events, user_features.shape[0], item_features.shape[0])
        ratings = history.rated.rating
        scale = Scale.of(ratings, liked_from) if len(ratings) else None
        return cls(history, scale, float(events.time.max()), user_features, item_features, repeats)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        scale = unnest("scale", arrays)
        return cls(
            History.from_arrays(unnest("history", arrays)),
            Scale.from_arrays(scale) if scale else None,
            float(arrays["now"]),
            unpack("user_features", arrays),
            unpack("item_features", arrays),
            bool(arrays["repeats"]),
        )

    def arrays(self) -> Arrays:
        return {
            **nest("history", self.history.arrays()),
            **nest("scale", self.scale.arrays() if self.scale else {}),
            **pack("user_features", self.user_features),
            **pack("item_features", self.item_features),
            "now": np.array(self.now),
            "repeats": np.array(self.repeats),
        }

    def take_users(self, users: Array) -> Self:
        """With only these users, renumbered in this order. Erasure relies on it to cover every per-user field."""
        return replace(self, history=self.history.take(users), user_features=self.user_features[users])

    @property
    def n_users(self) -> int:
        return self.history.n_users

    @property
    def n_items(self) -> int:
        return self.history.n_items

    @property
    def timed(self) -> bool:
        return self.now != 0

    @property
    def rating_scale(self) -> Scale:
        """The scale, for code that runs only where there are ratings."""
        assert self.scale is not None
        return self.scale

    @cached_property
    def item_sizes(self) -> Array:
        """The number of users of each item."""
        return np.bincount(self.history.item, minlength=self.n_items)

    @cached_property
    def shape(self) -> Shape:
        return Shape(
            events=len(self.history),
            users=self.n_users,
            items=self.n_items,
            ratings=len(self.history.rated),
            levels=len(self.scale.levels) if self.scale else 0,
            timed=self.timed,
            user_features=self.user_features.shape[1],
            item_features=self.item_features.shape[1],
            user_overlap=float(np.square(self.item_sizes, dtype=float).sum()),
            item_overlap=float(np.square(self.history.sizes, dtype=float).sum()),
        )

    def query(self, users: Array, fresh: Events | None = None) -> "Query":
        """Ask about these user codes. `fresh` has events newer than the fit; their `user` is a place in `users`."""
        history = self.history.take(users)
        trained = _trained(users, history)
        if fresh is not None and len(fresh):
            history = history.extended(fresh)
            trained[fresh.user] = -1
        return Query(history, trained, self.user_features[users], self.now, self.scale)

    @cached_property
    def everyone(self) -> "Query":
        """The query with a row for each user code. It copies no history."""
        trained = _trained(np.arange(self.n_users), self.history)
        return Query(self.history, trained, self.user_features, self.now, self.scale)


def _trained(users: Array, history: History) -> Array:
    """A user with no events was not fitted on, even if they have a code."""
    return np.where(history.sizes > 0, users, -1).astype(np.int32)


def liked(ratings: Array, scale: Scale | None) -> Array:
    """Which events show a liking: those rated highly, and those with no rating to say otherwise."""
    return ~(ratings < (scale.liked_from if scale else -np.inf))


@dataclass(frozen=True)
class Query:
    """Some users, one row each, with all that is known of them."""

    history: History  # may hold events that are newer than `now`
    trained: Array  # the user's code if this very history was fitted on; else -1, and the member folds it in
    features: sparse.csr_array
    now: float  # the end of training
    scale: Scale | None

    def __len__(self) -> int:
        return len(self.trained)

    @property
    def timed(self) -> bool:
        return self.now != 0

    @property
    def rating_scale(self) -> Scale:
        """The scale, for code that runs only where there are ratings."""
        assert self.scale is not None
        return self.scale

    def take(self, rows: Array) -> "Query":
        return Query(self.history.take(rows), self.trained[rows], self.features[rows], self.now, self.scale)


@dataclass(frozen=True)
class Pairs:
    """Ratings to predict, in any order."""

    row: Array  # int32: a row of the query
    item: Array  # int32
    time: Array  # float64: the moment asked about

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, kept: Array | slice) -> "Pairs":
        return Pairs(self.row[kept], self.item[kept], self.time[kept])

    def by_row(self, query: Query) -> tuple[Array, Array]:
        """`indptr` and `order`, for kernels that prepare a user once and then answer all of their pairs."""
        return group(self.row, len(query))
