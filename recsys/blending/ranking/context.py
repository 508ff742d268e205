"""What a blend knows of a user and an item beside the members' scores.

Time is told by the share of all events that came earlier, so that a feature means the same in every fold, whether
the data spans days or decades.
"""

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.blending.fitted import FittedMembers
from recsys.blending.ranking.catalogue import catalogue
from recsys.core.events import History
from recsys.members.inputs import Query, Training, liked
from recsys.members.parts.recency import MAX_PROBES, steps_back
from recsys.members.signals import Sparse

TICKS, PERIODS = 1024, 16
HOUR = 3600
TIMES = " × "
TYPICAL = 1000  # the users against whom one is measured
MIN_SPREAD, MAX_DEVIATION = 0.05, 3
DOUBT = 10  # an item's averages start from so many users' worth of the overall one


def habits(history: History) -> Sparse:
    """How often each user took each item; of equals, the later is the higher."""
    return Sparse(history.matrix(history.count + 1 / (2 + steps_back(history))))


def user_context(fitted: FittedMembers, query: Query) -> Arrays:
    """Features of each row of the query."""
    return _describe_users(fitted.derive("context", _statistics), query)


def _describe_users(known: Arrays, query: Query) -> Arrays:
    history, clock, last = query.history, known["clock"], _last_time(query)
    since = last[history.user] - history.time

    def total(values: Array) -> Array:
        return np.bincount(history.user, values, len(query))

    def mean(values: Array) -> Array:
        return total(values) / history.sizes.clip(min=1)

    return {
        "activity": np.log1p(history.sizes),
        "absence": _age(clock, last),
        "last moment": np.log1p(total(since == 0)),
        "last hour": np.log1p(total(since < HOUR)),
        "loyalty": mean(np.log(history.count)),
        "mainstream": mean(known["users"][history.item]),
        "fashion": mean(known["surge"][history.item, _period(clock, history.time)]),
        "taste": mean(known["quality"][history.item]),
    }


def item_context(fitted: FittedMembers, query: Query, users: Arrays, indptr: Array, item: Array) -> Arrays:
    """Features of each row's candidates, given the `user_context`."""
    known, items, history = fitted.derive("context", _statistics), catalogue(fitted), query.history
    row = np.repeat(np.arange(len(query)), np.diff(indptr))
    last_visit = item * np.int64(PERIODS) + _period(known["clock"], _last_time(query))[row]
    features = {name: known[name][item] for name in ("users", "quality", "habit", "audience", "age")}
    features |= {
        "trending": items["trending"][item],
        "new": items["new"][item],
        "surge at last visit": known["surge"].ravel()[last_visit],
        "share since last visit": known["later"].ravel()[last_visit],
        "off mainstream": np.abs(features["users"] - users["mainstream"][row]),
        "off audience": np.abs(features["audience"] - users["activity"][row]),
    }
    if fitted.training.repeats:
        own = {
            "seen": np.ones(len(history)),
            "times": np.log(history.count),
            "weight": np.log1p(history.weight.clip(min=0)),
            "liked": liked(history.rating, query.scale),
            "steps back": np.log1p(steps_back(history)),
            "seen ago": _age(known["clock"], history.time),
        }
        features |= {name: Sparse(history.matrix(values)).at(indptr, item) for name, values in own.items()}
    return features


def affinities(fitted: FittedMembers, users: Arrays, items: Arrays, indptr: Array) -> Arrays:
    """Each trait of the user times some of the item, so that a linear ranker can learn who follows the crowd."""
    known = fitted.derive("context", _statistics)
    features: Arrays = {}
    for (trait, values), centre, spread in zip(users.items(), known["centres"], known["spreads"], strict=True):
        standard = ((values - centre) / spread).clip(-MAX_DEVIATION, MAX_DEVIATION).astype(np.float32)
        standard = np.repeat(standard, np.diff(indptr))
        features |= {f"{trait}{TIMES}{name}": standard * items[name] for name in ("trending", "users", "quality")}
    return features


def _statistics(data: Training) -> Arrays:
    history, sizes = data.history, data.item_sizes
    clock = np.quantile(history.time[:: len(history) // MAX_PROBES + 1], np.arange(1, TICKS) / TICKS)
    cells = history.item * np.int64(PERIODS) + _period(clock, history.time)
    counts = np.bincount(cells, minlength=data.n_items * PERIODS).reshape(data.n_items, PERIODS)
    first = np.full(data.n_items, np.inf)
    np.minimum.at(first, history.item, history.time)

    def average(values: Array) -> Array:
        return (np.bincount(history.item, values, data.n_items) + DOUBT * values.mean()) / (sizes + DOUBT)

    items = {
        "users": np.log1p(sizes),
        "quality": average(liked(history.rating, data.scale)),
        "habit": average(np.log(history.count)),
        "audience": average(np.repeat(np.log1p(history.sizes), history.sizes)),
        "age": _age(clock, first),
        "surge": np.log((counts + 2) / (sizes[:, None] / PERIODS + 2)),
        "later": (sizes[:, None] - counts.cumsum(axis=1) + counts / 2 + 1) / (sizes[:, None] + 1),
    }
    known = {"clock": clock} | {name: values.astype(np.float32) for name, values in items.items()}
    users = np.flatnonzero(history.sizes).astype(np.int32)
    typical = np.array([*_describe_users(known, data.query(users[:: len(users) // TYPICAL + 1])).values()])
    return known | {"centres": typical.mean(axis=1), "spreads": np.hypot(typical.std(axis=1), MIN_SPREAD)}


def _last_time(query: Query) -> Array:
    history, last = query.history, np.full(len(query), query.now)
    last[history.sizes > 0] = history.time[history.indptr[1:][history.sizes > 0] - 1]
    return last


def _age(clock: Array, time: Array) -> Array:
    """The logarithm of the share of events that are newer."""
    return np.log((TICKS - np.searchsorted(clock, time)) / TICKS)


def _period(clock: Array, time: Array) -> Array:
    return np.searchsorted(clock[TICKS // PERIODS - 1 :: TICKS // PERIODS], time)
