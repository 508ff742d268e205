"""The head of a catalogue: its most used items, for methods whose cost grows quickly with the number of items."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from recsys.arrays import Array, Arrays, nest
from recsys.core.events import History


class Head(NamedTuple):
    items: Array  # int32, the most used first
    place: Array  # int32: each item's place among them, or -1

    @classmethod
    def of(cls, history: History, weights: Array, limit: int) -> Self:
        """By the sum of the entries' weights. It has at least one item."""
        totals = np.bincount(history.item, weights, history.n_items)
        items = np.argsort(-totals, kind="stable")[: np.clip(np.count_nonzero(totals), 1, limit)].astype(np.int32)
        place = np.full(history.n_items, -1, np.int32)
        place[items] = np.arange(len(items))
        return cls(items, place)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        return cls(arrays["head.items"], arrays["head.place"])

    def arrays(self) -> Arrays:
        return nest("head", self._asdict())

    def narrow(self, history: History) -> History:
        """The entries for these items, which are numbered by their places."""
        kept = history.where(self.place[history.item] >= 0)
        return replace(kept, item=self.place[kept.item], n_items=len(self.items))
