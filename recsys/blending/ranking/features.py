"""Stage 2, build features: the members' scores of each candidate, and the context of its user and its item.

A feature is called `member/signal`, or `/name` if it is context. Time is measured by the share of all events that
came earlier, so that a feature means the same in every fold, over days or over decades.

Models store the features' names and the `context_statistics`. So a new feature is built only if its statistic is there.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from recsys.arrays import Array, Arrays, Floats, Indices
from recsys.blending.fitted import FittedMembers
from recsys.blending.ranking.retrieval import Batch, Candidates
from recsys.kernels.parallel import in_parallel, kernel
from recsys.members.inputs import Query, Training, liked
from recsys.members.parts.recency import MAX_SAMPLED_EVENTS, steps_back
from recsys.members.signals import Shared, Sparse

TICKS = 1024  # the quantiles of event time that make the `clock`
PERIODS = 16  # spans of time with equally many events
HOUR = 3600
CROSS = " × "  # joins the names of a user feature and an item feature, to name their product
SAMPLED_USERS = 1000  # from whom the user features' centres and spreads are estimated
MIN_SPREAD, MAX_DEVIATION = 0.05, 3  # in standardising a user feature
SHRINKAGE = 10  # an item's averages start from so many users' worth of the overall one


class Features(NamedTuple):
    """Named float32 columns, with an entry for each candidate."""

    linear: Arrays  # comparable within a row, so that the linear ranker can weigh them
    trees_only: Arrays

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        def joined(tables: list[Arrays]) -> Arrays:
            return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}

        return cls(joined([part.linear for part in parts]), joined([part.trees_only for part in parts]))


def build_features(
    batch: Batch, members: Sequence[str], candidates: Candidates, users: Arrays | None = None
) -> Features:
    """The features of the batch's candidates. `users`, if given, stands in for the batch's own `user_features`."""
    statistics = context_statistics(batch.fitted)
    if users is None:
        users = user_features(statistics, batch.query)
    items = _item_features(statistics, batch, candidates, users)
    items |= _crossed_features(statistics, candidates, users, items)
    linear = {f"/{name}": values.astype(np.float32, copy=False) for name, values in items.items()}
    trees_only = {f"/{name}": np.repeat(values.astype(np.float32), candidates.sizes) for name, values in users.items()}
    for member in members:
        logarithmic = getattr(batch.fitted.members[member].method, "logarithmic", False)
        for view, signal in batch.signals(member).items():
            name = f"{member}/{view}"
            scores = signal.at(candidates.indptr, candidates.item).astype(np.float32, copy=False)
            if logarithmic:
                linear[name] = scores
                if isinstance(signal, Shared):
                    continue  # more forms of one shared list would only let the ranker overfit its hold-outs' hits
            else:
                trees_only[name] = scores
            standard, rank = np.empty((2, len(scores)), np.float32)
            in_parallel(_standardise_and_rank, len(candidates), candidates.indptr, scores, standard, rank)
            linear |= {f"{name} standard": standard, f"{name} rank": -np.log(rank)}
    return Features(linear, trees_only)


def context_statistics(fitted: FittedMembers) -> Arrays:
    """The statistics of the fit rows from which the context features are made."""
    return fitted.derive("context", _derive_statistics)


def user_features(statistics: Arrays, query: Query) -> Arrays:
    """Features with an entry for each row of the query, from the `context_statistics`."""
    history, clock = query.history, statistics["clock"]
    last = _last_time(query)
    before_last = last[history.user] - history.time

    def total(values: Array) -> Array:
        return np.bincount(history.user, values, len(query))

    def mean(values: Array) -> Array:
        return total(values) / history.sizes.clip(min=1)

    return {
        "activity": np.log1p(history.sizes),
        "absence": _age(clock, last),  # recency
        "last moment": np.log1p(total(before_last == 0)),  # the size of the last basket
        "last hour": np.log1p(total(before_last < HOUR)),
        "loyalty": mean(np.log(history.count)),  # the repeat rate
        "mainstream": mean(statistics["users"][history.item]),  # the mean popularity of their items
        "fashion": mean(statistics["surge"][history.item, _period(clock, history.time)]),  # how far they follow trends
        "taste": mean(statistics["quality"][history.item]),  # the mean like rate of their items
    }


def _item_features(statistics: Arrays, batch: Batch, candidates: Candidates, users: Arrays) -> Arrays:
    item, row = candidates.item, candidates.row
    last_visit = item * np.int64(PERIODS) + _period(statistics["clock"], _last_time(batch.query))[row]
    features = {name: statistics[name][item] for name in ("users", "quality", "habit", "audience", "age")}
    features |= {
        "trending": batch.items.trending[item],
        "new": batch.items.new[item],
        "surge at last visit": statistics["surge"].ravel()[last_visit],
        "share since last visit": statistics["later"].ravel()[last_visit],
        "off mainstream": np.abs(features["users"] - users["mainstream"][row]),
        "off audience": np.abs(features["audience"] - users["activity"][row]),
    }
    if batch.fitted.training.repeats:
        history = batch.query.history
        own = {
            "seen": np.ones(len(history)),
            "times": np.log(history.count),
            "weight": np.log1p(history.weight.clip(min=0)),
            "liked": liked(history.rating, batch.query.scale),
            "steps back": np.log1p(steps_back(history)),
            "seen ago": _age(statistics["clock"], history.time),
        }
        features |= {name: Sparse(history.matrix(values)).at(candidates.indptr, item) for name, values in own.items()}
    return features


def _crossed_features(statistics: Arrays, candidates: Candidates, users: Arrays, items: Arrays) -> Arrays:
    """Each user feature times some item features, so that the linear ranker can learn who follows the crowd."""
    features: Arrays = {}
    for (name, values), centre, spread in zip(users.items(), statistics["centres"], statistics["spreads"], strict=True):
        standard = ((values - centre) / spread).clip(-MAX_DEVIATION, MAX_DEVIATION).astype(np.float32)
        standard = np.repeat(standard, candidates.sizes)
        features |= {f"{name}{CROSS}{other}": standard * items[other] for other in ("trending", "users", "quality")}
    return features


def _derive_statistics(data: Training) -> Arrays:
    history, sizes = data.history, data.item_sizes
    clock = np.quantile(history.time[:: len(history) // MAX_SAMPLED_EVENTS + 1], np.arange(1, TICKS) / TICKS)
    cells = history.item * np.int64(PERIODS) + _period(clock, history.time)
    counts = np.bincount(cells, minlength=data.n_items * PERIODS).reshape(data.n_items, PERIODS)
    earliest = np.full(data.n_items, np.inf)
    np.minimum.at(earliest, history.item, history.time)

    def average(values: Array) -> Floats:
        return (np.bincount(history.item, values, data.n_items) + SHRINKAGE * values.mean()) / (sizes + SHRINKAGE)

    items = {
        "users": np.log1p(sizes),  # popularity
        "quality": average(liked(history.rating, data.scale)),  # the like rate
        "habit": average(np.log(history.count)),  # how often its users take it again
        "audience": average(np.repeat(np.log1p(history.sizes), history.sizes)),  # how active its users are
        "age": _age(clock, earliest),  # a history has only the latest time of a repeated pair
        # For each period: the item's events against its usual number, and the share of them that came afterwards.
        "surge": np.log((counts + 2) / (sizes[:, None] / PERIODS + 2)),
        "later": (sizes[:, None] - counts.cumsum(axis=1) + counts / 2 + 1) / (sizes[:, None] + 1),
    }
    statistics = {"clock": clock} | {name: values.astype(np.float32) for name, values in items.items()}
    codes = np.flatnonzero(history.sizes).astype(np.int32)
    sample = np.array([*user_features(statistics, data.query(codes[:: len(codes) // SAMPLED_USERS + 1])).values()])
    return statistics | {"centres": sample.mean(axis=1), "spreads": np.hypot(sample.std(axis=1), MIN_SPREAD)}


def _last_time(query: Query) -> Floats:
    """The time of each row's last event, or the end of training if it has none."""
    history, last = query.history, np.full(len(query), query.now)
    last[history.sizes > 0] = history.time[history.indptr[1:][history.sizes > 0] - 1]
    return last


def _age(clock: Floats, time: Floats) -> Floats:
    """The logarithm of the share of events that are newer."""
    return np.log((TICKS - np.searchsorted(clock, time)) / TICKS)


def _period(clock: Floats, time: Floats) -> Indices:
    return np.searchsorted(clock[TICKS // PERIODS - 1 :: TICKS // PERIODS], time)


@kernel
def _standardise_and_rank(start: int, stop: int, indptr: Array, scores: Array, standard: Array, rank: Array) -> None:
    """Within each row: the distance from the mean in standard deviations, and the rank from 1, which ties share."""
    for row in range(start, stop):
        own = scores[indptr[row] : indptr[row + 1]]
        mean = squares = 0.0
        for n in range(len(own)):
            mean += own[n]
        mean /= len(own)
        for n in range(len(own)):
            squares += (own[n] - mean) ** 2
        spread = np.sqrt(squares / len(own))
        scale = 1 / spread if spread > 1e-6 * abs(mean) else 0.0
        standards, ranks = standard[indptr[row] : indptr[row + 1]], rank[indptr[row] : indptr[row + 1]]
        for n in range(len(own)):
            standards[n] = (own[n] - mean) * scale
            ranks[n] = 0.5
        for place in range(len(own)):
            other = own[place]
            for n in range(len(own)):
                ranks[n] += np.float32(1) if other > own[n] else np.float32(0.5 if other == own[n] else 0)
