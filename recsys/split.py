"""Cutting the event log into folds: some rows to fit, and some rows to answer."""

from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from recsys.arrays import Array
from recsys.dataset import Dataset
from recsys.errors import RecsysError
from recsys.recipe import Strategy

MIN_EVENTS = 20
MAX_ANSWERS = 500_000


class Holdouts(NamedTuple):
    """How much a blend learns from."""

    folds: int
    share: float = 0.1  # of all rows, in each fold; a `last` split takes one event or basket per user instead


@dataclass(frozen=True, eq=False)
class Fold:
    name: str
    fit: Array  # masks over the events
    answer: Array


class Split:
    """Every event gets a depth: the shallowest are the test, and the blends' hold-outs follow in turn.

    The depth is the share of rows that are newer (`time`), the number of the user's later events or baskets
    (`last`), or a hash of the pair (`random`), which keeps a row on its side as the data grows.
    """

    def __init__(self, dataset: Dataset, strategy: Strategy | None = None, test: float | timedelta = 0.1) -> None:
        events = dataset.events
        if len(events) < MIN_EVENTS:
            raise RecsysError(f"The data has {len(events)} usable events, and training needs at least {MIN_EVENTS}.")
        self.dataset = dataset
        self.strategy: Strategy = strategy or ("time" if dataset.timed else "random")
        if self.strategy == "time" and not dataset.timed:
            raise RecsysError("A time split needs timestamps, and the data has none. Use --split random.")
        if isinstance(test, timedelta):
            if self.strategy != "time":
                raise RecsysError("test_size is a duration, which needs a time split. Give a share, such as 0.1.")
            test = float(np.mean(events.time > events.time.max() - test.total_seconds()))
        self.depth = {"time": _newer_share, "last": _later_count, "random": _pair_hash}[self.strategy](dataset)
        self.test_depth = 1 if self.strategy == "last" else test
        self._folds: dict[tuple[float, float], Fold] = {}
        self.test = self._fold("test", 0, self.test_depth)
        if not (self.test.fit.any() and self.test.answer.any()):
            raise RecsysError(
                f"The {self.strategy} split leaves no rows to {'test' if self.test.fit.any() else 'train'} on. "
                "Bring more events, change test_size, or choose another --split."
            )
        self.final = Fold("final", np.ones(len(events), bool), np.zeros(len(events), bool))

    def holdouts(self, wish: Holdouts) -> list[Fold]:
        """Folds that never touch the test's rows, nearest to the test first. Tiny data may give fewer, or none."""
        step = 1 if self.strategy == "last" else wish.share
        starts = self.test_depth + step * np.arange(wish.folds + 1)
        folds = [self._fold(f"holdout-{n + 1}", starts[n], starts[n + 1]) for n in range(wish.folds)]
        return [fold for fold in folds if fold.fit.any() and fold.answer.any()]

    def _fold(self, name: str, start: float, stop: float) -> Fold:
        start, stop = round(float(start), 9), round(float(stop), 9)
        if (start, stop) in self._folds:
            return self._folds[start, stop]
        fit, answer = self.depth >= stop, (self.depth >= start) & (self.depth < stop)
        if self.strategy == "random":
            fit |= (self.depth >= self.test_depth) & (self.depth < start)
        if (rows := int(answer.sum())) > MAX_ANSWERS:
            answer &= (_uniform(self.dataset.users.hashes) < MAX_ANSWERS / rows)[self.dataset.events.user]
        return self._folds.setdefault((start, stop), Fold(name, fit, answer))


def _uniform(hashes: Array) -> Array:
    """SplitMix64's finaliser, scaled to [0, 1)."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        hashes = (hashes ^ (hashes >> np.uint64(shift))) * np.uint64(factor)
    return (hashes >> np.uint64(40)).astype(np.float32) / 2**24


def _pair_hash(dataset: Dataset) -> Array:
    users, items = dataset.users.hashes * np.uint64(3), dataset.items.hashes
    return _uniform(users[dataset.events.user] + items[dataset.events.item])


def _newer_share(dataset: Dataset) -> Array:
    """Events at one moment, such as a basket, stay together, unless so many share it that a side might be empty."""
    time = dataset.events.time
    probes = np.sort(time[:: max(1, len(time) // 1_000_000)])
    moments, counts = np.unique(probes, return_counts=True)
    if len(moments) > 4096:  # a coarse table stays in the cache
        moments = np.unique(probes[:: len(probes) // 4096 + 1])
        counts = np.diff(np.searchsorted(probes, moments), append=len(probes))
    shares = (counts / len(probes)).astype(np.float32)
    newer = ((len(probes) - np.cumsum(counts)) / len(probes)).astype(np.float32)
    moment = np.searchsorted(moments[1:], time, side="right")
    if not (crowded := shares > 0.05).any():
        return newer[moment]
    return newer[moment] + (shares * crowded)[moment] * _pair_hash(dataset)


def _later_count(dataset: Dataset) -> Array:
    """A user's first event or basket is never held out, so that there is a history to go by."""
    events = dataset.events
    time, keys = events.time, [events.user]
    if dataset.basket is not None:
        _, basket = np.unique(events.user.astype(np.int64) << 32 | dataset.basket, return_inverse=True)
        ends = np.full(basket.max() + 1, -np.inf)
        np.maximum.at(ends, basket, time)
        time, keys = ends[basket], [basket, events.user]
    order = np.lexsort([*keys[:-1], time, events.user])
    user = events.user[order]
    step = np.arange(len(order)) if dataset.basket is None else np.cumsum(np.diff(keys[0][order], prepend=-1) != 0)
    first, last = step[np.searchsorted(user, user)], step[np.searchsorted(user, user, side="right") - 1]
    depth = np.empty(len(order), np.float32)
    depth[order] = np.where(step == first, np.inf, last - step)
    return depth
