"""Finding feature columns that were computed from the events, such as an item's average rating or total sales.

Such a column sums up the whole log, so it would leak the test's labels into every fold. What gives it away is that
it follows the log's sampling noise: an honest feature, even one that tells an item's true appeal, agrees with a
statistic of the events no better than a random half of the events does.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from recsys.arrays import Array, Floats, Indices
from recsys.core.events import DAY, Events
from recsys.core.statistics import correlation, end_of_period
from recsys.data.io.name_hints import words_of

MIN_ROWS = 10  # of the feature file, beside those that have its commonest value
MAX_ROWS = 20_000  # of the feature file that are compared
MAX_KINDS = 6  # of event, that are counted one by one
WINDOWS = (7, 30, 90)  # days
NEARLY_EXACT = 0.98  # a correlation that shows a leak, unless the name is that of a fixed property
SUSPICIOUS = 0.6  # one that shows a leak where the name is that of a statistic

_PRICE = re.compile(r"\b(price|cost|msrp)\b")
_PROPERTY = re.compile(r"\b(price|cost|msrp|year|age|released?|length|duration|runtime|pages|size|weight|id|code)\b")
_STATISTIC = re.compile(
    r"\b(avg|average|mean|total|count|num|sum|ratings|reviews|votes|sales|sold|revenue|orders|purchases|"
    r"views|clicks|plays|likes|popularity|bestsell\w+)\b"
)


class Statistic(NamedTuple):
    """A value for each user or item code, or NaN."""

    name: str
    whole: Array  # from all events
    half: Array  # from a random half of them


@dataclass(frozen=True)
class LeakFinder:
    """Compares the feature columns of one side, users or items, with what its events add up to."""

    events: Events  # with their units, even if none is a return
    codes: Indices  # each event's user or item
    size: int  # the number of codes

    def find(self, columns: dict[str, pd.Series]) -> dict[str, str]:
        """For each column that was computed from the events, the statistic that it follows.

        A column holds numbers with no missing ones, indexed by code.
        """
        prices = [values for name, values in columns.items() if _PRICE.search(words_of(name))]
        found = {}
        for name, values in columns.items():
            words = words_of(name)
            sample = values.iloc[:: len(values) // MAX_ROWS + 1]
            codes, ranks = sample.index.to_numpy(), sample.rank().to_numpy()
            statistics = list(self._statistics)
            if prices and not _PRICE.search(words):
                statistics.append(self._revenue(prices[0]))
            agreement, statistic = max((_leak(words, codes, ranks, one), one.name) for one in statistics)
            if agreement:
                found[name] = statistic
        return found

    @cached_property
    def _statistics(self) -> list[Statistic]:
        events = self.events
        found = [self._total("the number of events", None)]
        if events.units is not None:
            found.append(self._sold)
            if 1 < len(weights := pd.unique(events.weight)) <= MAX_KINDS:
                found += [self._total("the number of events of a kind", events.weight == one) for one in weights]
        if (rated := events.rated).any():
            sums = self._total("the sum of the ratings", np.where(rated, events.rating, 0))
            counts = self._total("the number of ratings", rated)
            with np.errstate(invalid="ignore"):
                means = Statistic("the mean rating", sums.whole / counts.whole, sums.half / counts.half)
            found += [means, counts, sums]
        end = end_of_period(events.time)
        for days in WINDOWS:
            if not (recent := events.time > end - days * DAY).all():
                found.append(self._total(f"the number of events in the last {days} days", recent))
                if events.units is not None:
                    found.append(self._total(f"the units sold in the last {days} days", recent * events.units))
        return found

    @cached_property
    def _sold(self) -> Statistic:
        return self._total("the units sold", self.events.units)

    def _revenue(self, prices: pd.Series) -> Statistic:
        price = prices.reindex(range(self.size)).to_numpy()
        return Statistic("the revenue", self._sold.whole * price, self._sold.half * price)

    @cached_property
    def _code_and_half(self) -> Indices:
        """Each event's code and the random half that it falls in, as one number."""
        return self.codes * np.intp(2) + np.random.default_rng(0).integers(2, size=len(self.codes), dtype=np.int8)

    def _total(self, name: str, amounts: Array | None) -> Statistic:
        halves = np.bincount(self._code_and_half, amounts, 2 * self.size).reshape(self.size, 2)
        return Statistic(name, halves.sum(axis=1), halves[:, 0])


def _leak(words: str, codes: Indices, ranks: Floats, statistic: Statistic) -> float:
    """The absolute rank correlation of a column with a statistic if it shows a leak, and otherwise 0."""
    known = ~np.isnan(statistic.half[codes])
    ranks, whole, half = ranks[known], statistic.whole[codes[known]], statistic.half[codes[known]]
    if len(ranks) < MIN_ROWS:
        return 0
    if correlation(ranks, whole) < 0:  # as with a sales rank
        ranks = -ranks
    expected = _as_coarse_as(ranks, whole)
    agreement = correlation(ranks, expected)
    if agreement <= SUSPICIOUS:
        return 0
    levels, counts = np.unique(ranks, return_counts=True)
    if len(ranks) - counts.max() < MIN_ROWS:
        return 0
    half_agreement = correlation(_as_coarse_as(ranks, half), expected)
    follows_noise = 1 - agreement < (1 - half_agreement) / 3 - 1e-9
    if _PROPERTY.search(words):
        too_close = False
    elif _STATISTIC.search(words):
        too_close = agreement > SUSPICIOUS + 1 / len(ranks) ** 0.5
    else:
        too_close = agreement > NEARLY_EXACT and len(levels) >= MIN_ROWS
    return agreement if follows_noise or too_close else 0


def _as_coarse_as(ranks: Floats, statistic: Floats) -> Floats:
    """These ranks, with their ties, rearranged in the statistic's order, so that rounding or a flag hides no leak."""
    order = np.argsort(statistic)
    group = np.cumsum(np.diff(statistic[order], prepend=statistic[order[0]]) > 0)
    rearranged = np.empty(len(ranks))
    rearranged[order] = (np.bincount(group, np.sort(ranks)) / np.bincount(group))[group]
    return rearranged
