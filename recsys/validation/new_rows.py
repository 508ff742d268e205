"""Measures of the rows that came after the champion's data, for the `drift` suite to judge.

One broken daily file hardly moves a measure of the whole table. So each new day is held against the days just before
the champion's data ended, and the worst one counts. No measure here is moved by more traffic, more new users or new
items alone, so that a sale and a new catalogue pass.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import svds

from recsys.arrays import Array
from recsys.core.dataset import Dataset
from recsys.core.events import DAY, Events
from recsys.core.ids import Vocabulary
from recsys.data.schema.anonymous import is_placeholder_word
from recsys.validation.measures import ENOUGH, Measure, Measures, day
from recsys.validation.profile import Profile, correlation

USUAL_PERIODS, FEWEST_USUAL_PERIODS, NEW_PERIODS = 14, 3, 60
PERIOD_ROWS = 100  # where a day brings fewer, a period is as long as it takes to bring these
FEWEST_RETURNING = 20  # ids that should have returned, for their absence to mean something
HASH_LENGTH = 8  # ids that grew or shrank by more characters were hashed, or were hashes
TASTE_EVENTS, TASTE_FACTORS = 200_000, 8


class Period(NamedTuple):
    name: str  # such as "the rows of 2026-03-01"
    start: float  # on the table's clock; the period begins after it
    events: Events


@dataclass(frozen=True)
class NewRows:
    dataset: Dataset
    champion: Profile

    def measures(self) -> Measures:
        return {
            "new_rows_swapped": self._worst(self._swapped, max),
            "new_rows_one_item": self._worst(self._one_item, max),
            "new_rows_returning_users": self._worst(partial(self._returning, "user"), min),
            "new_rows_renamed_items": self._worst(self._renamed_items, max),
            "new_rows_taste": self._worst(self._taste, min),
        }

    def _worst(
        self, measure: Callable[[Period], Measure | None], pick: Callable[[Iterable[Measure]], Measure]
    ) -> Measure | None:
        if len(self._usual) < FEWEST_USUAL_PERIODS:
            return None
        found = [one for one in map(measure, self._new) if one]
        return pick(found) if found else None

    @cached_property
    def _clock(self) -> tuple[Array, float]:
        """When each event came, and when the champion's data ended. Without times, later rows count as newer."""
        if self.champion.times and self.dataset.timed:
            return self.dataset.events.time, self.champion.times.end or self.champion.times.newest
        return np.arange(1.0, len(self.dataset.events) + 1), self.champion.events

    @cached_property
    def _periods(self) -> dict[int, Period]:
        """Those with enough rows, by their number from the end of the champion's data: the new ones count from 0."""
        clock, end = self._clock
        earlier, timed = clock[clock <= end], clock is self.dataset.events.time
        if not PERIOD_ROWS < len(earlier) < len(clock):
            return {}
        least = end - np.partition(earlier, -PERIOD_ROWS)[-PERIOD_ROWS]
        length = DAY * max(1, np.ceil(least / DAY)) if timed else max(PERIOD_ROWS, (len(clock) - end) // 3)
        rows = pd.Series(np.flatnonzero(clock > end - USUAL_PERIODS * length))
        periods = {}
        for number, own in rows.groupby(np.ceil((clock[rows] - end) / length).astype(int) - 1):
            if len(own) >= ENOUGH:
                events = self.dataset.events[own.to_numpy()]
                name = f"the rows of {day(np.median(events.time))}" if timed else f"the rows from row {events.row[0]:,}"
                periods[number] = Period(name, end + number * length, events)
        return periods

    @cached_property
    def _usual(self) -> list[Period]:
        return [period for number, period in self._periods.items() if number < 0]

    @cached_property
    def _new(self) -> list[Period]:
        return [period for number, period in self._periods.items() if number >= 0][-NEW_PERIODS:]

    @cached_property
    def _earlier_counts(self) -> dict[str, Array]:
        """For each user and item, its number of events up to the end of the champion's data."""
        clock, end = self._clock
        return {
            side: np.bincount(getattr(self.dataset.events, side)[clock <= end], minlength=ids.size)
            for side, ids in self._ids.items()
        }

    @cached_property
    def _first_seen(self) -> dict[str, Array]:
        first = {side: np.full(ids.size, np.inf) for side, ids in self._ids.items()}
        for side, moments in first.items():
            np.minimum.at(moments, getattr(self.dataset.events, side), self._clock[0])
        return first

    @property
    def _ids(self) -> dict[str, Vocabulary]:
        return {"user": self.dataset.users, "item": self.dataset.items}

    @cached_property
    def _misplaced(self) -> dict[str, Array]:
        """For each user and item, whether its id used to be more frequent in the other column."""
        counts, ids = self._earlier_counts, self._ids
        return {
            side: counts[other][ids[other].encode(ids[side].ids)] > counts[side][:-1]
            for side, other in (("user", "item"), ("item", "user"))
        }

    def _swapped(self, period: Period) -> Measure:
        """Where users and items are both numbered from 1, some ids look misplaced every day."""

        def shares(events: Events) -> Array:
            return np.array([misplaced[getattr(events, side)].mean() for side, misplaced in self._misplaced.items()])

        now, usual = shares(period.events), np.median([shares(one.events) for one in self._usual], axis=0)
        words = f"of {period.name}, {now[0]:.0%} have an item's id for the user, and {now[1]:.0%} the reverse"
        return Measure((now - usual).min(), words)

    def _one_item(self, period: Period) -> Measure:
        """The share of the usual rows that one item has displaced. A hit adds rows, and so displaces none."""
        counts = np.bincount(period.events.item)
        top, others = counts.argmax(), len(period.events) - counts.max()
        share, item = counts[top] / len(period.events), self.dataset.items.ids[top].as_py()
        usual = max(np.bincount(one.events.item).max() / len(one.events) for one in self._usual)
        displaced = 1 - others / np.median([len(one.events) for one in self._usual])
        named = "one item" if self._misplaced["item"][top] else f"the item {item}"  # a user's id is never recorded
        words = f"{named} has {share:.0%} of {period.name}; before, none had over {usual:.0%}"
        if is_placeholder_word(item) and not self._earlier_counts["item"][top]:
            return Measure(1, words)
        return Measure(min(share - usual, displaced), words)

    def _returning(self, side: str, period: Period) -> Measure | None:
        """The number of ids that were seen before, as a multiple of the usual. A quiet day should have fewer."""

        def returning(one: Period) -> int:
            return int(np.count_nonzero(self._first_seen[side][np.unique(getattr(one.events, side))] <= one.start))

        volume = min(1, len(period.events) / np.median([len(one.events) for one in self._usual]))
        now, expected = returning(period), volume * np.median([returning(one) for one in self._usual])
        if expected < FEWEST_RETURNING:
            return None
        return Measure(now / expected, f"{period.name} have {now:,} known {side}s, where {expected:,.0f} are usual")

    def _renamed_items(self, period: Period) -> Measure | None:
        """When the known items vanish, new ids are a new catalogue, unless they show signs of being the old items."""
        if not (returning := self._returning("item", period)):
            return None
        if returning.value < 0.25 and (sign := self._sign_of_renaming(period)):
            return Measure(1, f"{returning.words}, and the new ids {sign}")
        return Measure(0, returning.words)

    def _sign_of_renaming(self, period: Period) -> str | None:
        items, titles = self.dataset.items, self.dataset.titles
        table = pd.DataFrame({"id": items.ids.to_pandas(), "title": None if titles is None else titles.to_pandas()})
        table["number"] = table["id"].str.extract(r"([1-9]\d*)")[0]
        table["before"] = self._earlier_counts["item"][:-1]
        table["now"] = np.bincount(period.events.item, minlength=len(items))
        old, new = table[table["before"] > 0], table[(table["before"] == 0) & (table["now"] > 0)]
        if new["title"].isin(old["title"].dropna()).mean() > 0.5:
            return "have the titles of the old ones"
        if abs(new["id"].str.len().median() - old["id"].str.len().median()) > HASH_LENGTH:
            return f"have another form, such as {new['id'].iloc[0]} beside {old['id'].iloc[0]}"
        was = new["number"].map(old.groupby("number")["before"].sum())
        if (
            was.notna().mean() > 0.5
            and correlation(was.fillna(0).rank().to_numpy(), new["now"].rank().to_numpy()) > 0.4
        ):
            return f"have the numbers and the popularity of the old ones, such as {new['id'].iloc[0]}"
        return None

    @cached_property
    def _embeddings(self) -> tuple[Array, Array] | None:
        """Unit vectors of users and items, from the events before the last usual periods. Zero for the unknown."""
        rows = np.flatnonzero(self._clock[0] <= self._usual[-FEWEST_USUAL_PERIODS].start)
        events = self.dataset.events[rows[np.argsort(self._clock[0][rows])[-TASTE_EVENTS:]]]
        (users, user), (items, item) = (np.unique(codes, return_inverse=True) for codes in (events.user, events.item))
        if min(len(users), len(items)) < ENOUGH:
            return None
        weights = (np.bincount(user)[user] * np.bincount(item)[item]) ** -0.25
        left, _, right = svds(sparse.csr_array((weights, (user, item))), TASTE_FACTORS, tol=0.01, random_state=0)
        user_vectors, item_vectors = (np.zeros((ids.size, TASTE_FACTORS), np.float32) for ids in self._ids.values())
        user_vectors[users], item_vectors[items] = _unit_rows(left), _unit_rows(right.T)
        return user_vectors, item_vectors

    def _affinities(self, events: Events) -> Array:
        """For each known user, how much nearer their items are to them than the items of everyone else."""
        if self._embeddings is None:
            return np.empty(0)
        users, items = self._embeddings
        events = events[np.logical_and(users[events.user].any(axis=1), items[events.item].any(axis=1))]
        if not len(events):
            return np.empty(0)
        taken = items[events.item]
        closeness = (users[events.user] * (taken - taken.mean(axis=0))).sum(axis=1)
        return pd.Series(closeness).groupby(events.user).mean().to_numpy()

    def _taste(self, period: Period) -> Measure | None:
        """The most that chance allows of users' affinity for their items, as a multiple of the usual.

        Shuffled columns and permuted ids make it 0. A sale dilutes it, but only by as much as it adds rows.
        """
        before = self._usual[-FEWEST_USUAL_PERIODS:]
        usual, now = np.concatenate([self._affinities(one.events) for one in before]), self._affinities(period.events)
        if min(len(usual), len(now)) < ENOUGH or usual.mean() <= 5 * _standard_error(usual):
            return None
        dilution = max(1, len(period.events) / np.mean([len(one.events) for one in before]))
        words = f"in {period.name}, items suit their users {max(0, now.mean()) / usual.mean():.0%} as well as usual"
        return Measure(dilution * (now.mean() + 3 * _standard_error(now)) / usual.mean(), words)


def _unit_rows(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)


def _standard_error(values: Array) -> float:
    return float(values.std() / np.sqrt(len(values)))
