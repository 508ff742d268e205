"""Figures about a whole table, for the `quality` and `drift` suites to judge.

A measure is None where it does not apply, or where too few rows bear on it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from recsys.arrays import Array
from recsys.core.dataset import Dataset
from recsys.core.events import DAY
from recsys.data.reading import Reading
from recsys.validation.profile import IdSketch, Profile, Ratings, correlation, item_signal, popularity, sample

FEW_BAD_ROWS = 5
ENOUGH = 30  # rows, for a share to mean something
ENOUGH_FOR_SIGNAL = 1000
LASTING = 0.2  # of the last quarter's events, those whose id was in the first quarter too


class Measure(NamedTuple):
    value: float
    words: str


Measures = dict[str, Measure | None]


def quality(data: Profile, reading: Reading) -> Measures:
    return {
        "unreadable_rows": _unreadable_rows(reading),
        "dropped_rows": Measure(data.dropped_share, f"{data.dropped_share:.1%} of the rows were left out"),
        "duplicates": Measure(data.duplicate_share, f"{data.duplicate_share:.1%} of the events repeat another exactly"),
    }


def reading_changes(reading: Reading) -> Measure:
    return Measure(len(reading.changes), " ".join(reading.changes).removesuffix(".") or "it was read the same way")


def _unreadable_rows(reading: Reading) -> Measure:
    aside = reading.set_aside
    if aside.empty:
        return Measure(0, "every row could be read")
    examples = "; ".join(f"row {row}: {reason}" for row, reason in aside[["row", "reason"]].head(3).to_numpy())
    share = len(aside) / reading.rows_read
    tolerated = len(aside) <= FEW_BAD_ROWS and share <= 0.1  # in a small table, one slip is a large share
    words = f"{len(aside):,} of {reading.rows_read:,} rows could not be read ({examples})"
    return Measure(0 if tolerated else share, words)


@dataclass(frozen=True)
class Drift:
    """Today's data against the champion's.

    Growth and seasons change what is new, and a sliding window drops what is old. Neither changes the period that
    both tables cover, so the strict measures look only there.
    """

    dataset: Dataset
    today: Profile
    champion: Profile

    def measures(self) -> Measures:
        events, was, now = self.dataset.events, self.champion, self.today
        items = popularity(self.dataset.items, events.item)
        was_rated, now_rated = (profile.ratings.share if profile.ratings else 0 for profile in (was, now))
        return {
            "timestamps_lost": self._timestamps_lost(),
            "rated_share_change": _change("events with a rating", was_rated, now_rated, either_way=True),
            "dropped_rise": _change("rows left out", was.dropped_share, now.dropped_share),
            "duplicates_rise": _change("exact duplicates", was.duplicate_share, now.duplicate_share),
            "volume": self._volume,
            "history_lost": self._history_lost(),
            "users_replaced": self._replaced("user", was.users, popularity(self.dataset.users, events.user)),
            "items_replaced": self._replaced("item", was.items, items),
            "pairs_replaced": self._pairs_replaced(),
            "popularity_agreement": self._popularity_agreement(items),
            "ratings_changed": self._ratings_changed(),
            "scale_change": self._scale_change(),
            "scale_stretch": self._scale_stretch(),
            "rating_shift": self._rating_shift(),
            "item_signal": self._item_signal(),
        }

    @cached_property
    def _shared_pairs(self) -> pd.DataFrame:
        """The champion's sampled pairs from the period that both cover, and whether each is still as it was."""
        pairs = self.champion.pairs.table()
        if self.champion.times and self.today.times:
            pairs = pairs[pairs.time >= self.today.times.start]
        found = sample(self.dataset, self.champion.pairs.limit)

        def present(*columns: str) -> Array:
            return pd.MultiIndex.from_frame(pairs[[*columns]]).isin(pd.MultiIndex.from_frame(found[[*columns]]))

        return pairs.assign(kept=present("user", "item"), unchanged=present("user", "item", "rating"))

    @property
    def _overlap(self) -> bool:
        return len(self._shared_pairs) >= min(ENOUGH, len(self.champion.pairs.user) / 2)

    @property
    def _champions_end(self) -> float:
        return self.champion.times.newest if self.champion.times else np.inf

    @cached_property
    def _ratings(self) -> tuple[Ratings, Ratings] | None:
        return (self.champion.ratings, self.today.ratings) if self.champion.ratings and self.today.ratings else None

    @cached_property
    def _fresh_ratings(self) -> Array:
        events = self.dataset.events
        return events.rating[events.rated & (events.time > self._champions_end)]

    def _timestamps_lost(self) -> Measure | None:
        if not self.champion.times:
            return None
        return Measure(0, "the data has timestamps") if self.today.times else Measure(1, "the timestamps are gone")

    @cached_property
    def _volume(self) -> Measure | None:
        was, now, period = self.champion.events, self.today.events, ""
        if self.champion.times and self.today.times:
            times, time = self.champion.times, self.dataset.events.time
            mark = int(np.searchsorted(times.marks, self.today.times.start))
            if mark == len(times.marks) or times.events_since[mark] < was / 20:
                return None
            was = times.events_since[mark]
            now = int(np.count_nonzero((time >= times.marks[mark]) & (time <= times.newest)))
            period = f" from {day(times.marks[mark])} to {day(times.newest)}"
        return Measure(now / was, f"the data has {now:,} events{period}, where the champion's had {was:,}")

    def _history_lost(self) -> Measure | None:
        """A window that slides moves its start about as far as its end. A table cut short moves only its start.

        A window that jumps clear of the last, as from month to month, may be only a quarter full so far.
        """
        was, now = self.champion.times, self.today.times
        if not (was and now):
            return None
        slid = was.marks[0] + max(0, now.newest - was.newest) * (1 if self._overlap else 4)
        before, after = np.interp([slid, max(slid, now.marks[0])], was.marks, was.events_since) / self.champion.events
        words = (
            f"the data starts on {day(now.marks[0])} and the champion's on {day(was.marks[0])}, "
            f"which drops {before - after:.0%} more of the events than a sliding window would"
        )
        return Measure(before - after, words)

    def _replaced(self, side: str, sketch: IdSketch, now: pd.Series) -> Measure | None:
        """New ids alone are growth, and vanished ids alone are lost rows. Both at once mean other keys."""
        if not (self._overlap or self._lasting(side)):
            return None
        pairs = self._shared_pairs if self._overlap else self.champion.pairs.table()
        new, gone = sketch.new_share(now.index), 1 - pairs[side].isin(now.index).mean()
        words = f"{new:.0%} of the {side} ids are new, and {side}s with {gone:.0%} of the champion's events are gone"
        return Measure(min(new, gone), words)

    def _lasting(self, side: str) -> bool:
        """Whether today's data shows that ids outlive a window like it. Those of sessions and of news do not."""
        events = self.dataset.events
        if not self.dataset.timed:
            return True
        early, late = np.quantile(events.time, [0.25, 0.75])
        if side == "item" and late - early < DAY:  # an article can last all day, and be gone the next
            return False
        codes = getattr(events, side)
        return bool(np.isin(codes[events.time >= late], codes[events.time <= early]).mean() > LASTING)

    def _pairs_replaced(self) -> Measure | None:
        """Pairs that are gone although their rows are not: ids were permuted, or the data is another."""
        if not (self._overlap and self._volume):
            return None
        gone = 1 - self._shared_pairs.kept.mean()
        words = f"{gone:.0%} of the champion's user-item pairs are gone"
        return Measure(gone - max(0, 1 - self._volume.value), words)

    def _popularity_agreement(self, items: pd.Series) -> Measure | None:
        """For tables with no period in common: whether an id still seems to mean the same item."""
        was = pd.Series(self.champion.items.events, self.champion.items.hashes)
        was, now = was.align(items, join="inner")
        if self._overlap or len(was) < 3 * ENOUGH or not self._lasting("item"):
            return None
        agreement = correlation(was.rank().to_numpy(), now.rank().to_numpy())
        return Measure(agreement, f"items' popularity has a rank correlation of {agreement:.2f} with the champion's")

    def _ratings_changed(self) -> Measure | None:
        pairs = self._shared_pairs
        pairs = pairs[pairs.kept & pairs.rating.notna()]
        if not self._ratings or len(pairs) < ENOUGH:
            return None
        changed = 1 - pairs.unchanged.mean()
        return Measure(changed, f"{changed:.0%} of the ratings that the champion saw now have another value")

    def _scale_change(self) -> Measure | None:
        """The largest share that is off the other side's scale: of old ratings, today's, or the fresh ones alone."""
        if not self._ratings:
            return None
        was, now = (np.array(ratings.percentiles) for ratings in self._ratings)
        sides = [(was, now), (now, was)] + [(self._fresh_ratings, was)] * (len(self._fresh_ratings) >= ENOUGH)
        off = max(np.mean((ratings < scale[0]) | (ratings > scale[-1])) for ratings, scale in sides)
        return Measure(off, _scales(*self._ratings))

    def _scale_stretch(self) -> Measure | None:
        if not self._ratings:
            return None
        was, now = (np.ptp(ratings.percentiles) for ratings in self._ratings)
        return Measure(now / was, _scales(*self._ratings)) if was else None

    def _rating_shift(self) -> Measure | None:
        """The Kolmogorov–Smirnov distance, less what chance gives samples of these sizes."""
        if not self._ratings:
            return None
        was, now = (ratings.percentiles for ratings in self._ratings)
        gap = np.abs(np.searchsorted(was, was + now, "right") - np.searchsorted(now, was + now, "right")).max() / 101
        fewest = min(self._ratings[0].share * self.champion.events, self._ratings[1].share * self.today.events)
        words = f"the mean rating went from {np.mean(was):.3g} to {np.mean(now):.3g}, and {gap:.0%} of ratings moved"
        return Measure(gap - 1 / np.sqrt(fewest), words)

    def _item_signal(self) -> Measure | None:
        if not self._ratings or self._ratings[0].item_signal < 0.2 or len(self._fresh_ratings) < ENOUGH_FOR_SIGNAL:
            return None
        was, now = self._ratings[0].item_signal, item_signal(self.dataset.events, self._champions_end)
        words = f"new ratings have a correlation of {now:.2f} with their items' means; the champion's had {was:.2f}"
        return Measure(now / was, words)


def _change(what: str, was: float, now: float, either_way: bool = False) -> Measure:
    return Measure(abs(now - was) if either_way else now - was, f"the share of {what} went from {was:.0%} to {now:.0%}")


def _scales(was: Ratings, now: Ratings) -> str:
    first, second = (f"{ratings.percentiles[0]:g} to {ratings.percentiles[-1]:g}" for ratings in (now, was))
    return f"ratings run from {first}, and the champion's from {second}"


def day(seconds: float) -> str:
    return str(np.datetime64(int(seconds), "s").astype("datetime64[D]"))
