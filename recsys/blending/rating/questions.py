"""Pairs to rate, and what a panel says of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.blending.fitted import FittedMembers
from recsys.blending.rating import statistics
from recsys.kernels.grouping import distinct
from recsys.members.inputs import Pairs, Query, Scale

BATCH = 1 << 17  # pairs whose context is held at one time
ENTRIES_PER_PAIR = 4  # the entries of history that take as much memory as one pair


class Situation(IntEnum):
    """Members that are best in one of these are poor in another, so each has its own blend. New means unrated."""

    AHEAD = 0  # a known user and item, at or after the end of training
    AMID = 1  # the same, earlier, where the user's ratings of that very hour may be known
    NEW_USER = 2
    NEW_ITEM = 3
    BOTH_NEW = 4

    @property
    def key(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Questions:
    fitted: FittedMembers
    query: Query
    pairs: Pairs

    @property
    def scale(self) -> Scale:
        return self.fitted.training.rating_scale

    @cached_property
    def users(self) -> Arrays:
        return statistics.of_users(self.fitted, self.query)

    @cached_property
    def items(self) -> Arrays:
        return statistics.of_items(self.fitted)

    @cached_property
    def situation(self) -> Array:
        """Each pair's. `unknown` is 0 if both are known, and otherwise one less than the situation's number."""
        new_user, new_item = (self.users["count"] == 0).astype(np.int8), (self.items["count"] == 0).astype(np.int8)
        unknown = new_user.take(self.pairs.row) + 2 * new_item.take(self.pairs.item)
        return unknown + ((unknown > 0) | (self.pairs.time < self.query.now))

    def biases(self) -> Array:
        """The user's and the item's bias, in standard units."""
        return self.users["bias"].take(self.pairs.row) + self.items["bias"].take(self.pairs.item)

    def on_scale(self, name: str) -> bool:
        return self.fitted.rater(name).on_scale

    def ask(self, name: str) -> Array:
        """The member's own answer: a rating, or a mere signal."""
        return self.fitted.rater(name).predict(self.fitted.members[name].state, self.query, self.pairs)

    def signals(self, names: Sequence[str]) -> Array:
        """A column for each member, in standard units if it is on the scale, and then one for the biases."""
        columns = [self.scale.standard(self.ask(name)) if self.on_scale(name) else self.ask(name) for name in names]
        return np.column_stack([*columns, self.biases()])

    def only(self, kept: Array) -> "Questions":
        """Some of the pairs, with only the users that they name."""
        pairs = self.pairs[kept]
        rows, row = distinct(pairs.row, len(self.query))
        return Questions(self.fitted, self.query.take(rows), Pairs(row, pairs.item, pairs.time))

    def batches(self, size: int) -> Iterator[tuple[Array | slice, "Questions"]]:
        """Parts that each take about the memory of `size` pairs, with the places of their pairs."""
        if len(self.pairs) + len(self.query.history) / ENTRIES_PER_PAIR <= size:
            yield slice(None), self
            return
        indptr, order = self.pairs.by_row(self.query)
        work, asked = np.ones(len(order)), np.diff(indptr) > 0
        work[indptr[:-1][asked]] += self.query.history.sizes[asked] / ENTRIES_PER_PAIR
        for places in np.split(order, np.flatnonzero(np.diff(np.cumsum(work) // size)) + 1):
            yield places, self.only(places)


def calibrated(signals: Array, on_scale: Sequence[bool], known: Array | bool, calibration: Array) -> Array:
    """Make ratings of the signals that are off the scale: the biases, plus a straight line in the signal.

    The line is that of `known` users and items, and says nothing of others.
    """
    for member in np.flatnonzero(np.logical_not(on_scale)):
        slope, middle = calibration[:, member]
        signals[:, member] = signals[:, -1] + known * slope * (signals[:, member] - middle)
    return signals
