"""An invented shop's log, day by day, and the ways in which a day's export breaks.

Users have one of eight tastes, and most of their picks follow it. New users arrive every day. Most events are views;
purchases follow the taste more closely, so that the weights of the two kinds matter.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from recsys.arrays import Array

START = pd.Timestamp("2025-09-01")
TASTES = 8
DEALS = 12


@dataclass(frozen=True)
class Shop:
    users: int = 3000  # on the first day; each day adds 1%
    items: int = 400
    daily_events: int = 1500
    sale_days: tuple[int, ...] = ()  # with five times the events, the extra ones on a few deals, half by new users
    new_catalogue_day: int | None = None  # from which every item is another
    seed: int = 0

    def day(self, number: int) -> pd.DataFrame:
        """One day's events, in order: user_id, item_id, event and timestamp."""
        rng = np.random.default_rng([self.seed, 1, number])
        users = self.users + self.users * number // 100
        catalogue = int(self.new_catalogue_day is not None and number >= self.new_catalogue_day)
        user = rng.integers(users, size=self.daily_events // 3).repeat(3)
        bought = rng.random(len(user)) < 0.3
        follows_taste = rng.random(len(user)) < np.where(bought, 0.95, 0.6)
        taste = np.where(follows_taste, user % TASTES, rng.integers(TASTES, size=len(user)))
        place = rng.choice(self.items // TASTES, len(user), p=self._appeal)
        item = self._shelves[catalogue][place, taste]
        if number in self.sale_days:
            extra = 4 * self.daily_events
            user = np.append(user, rng.integers(2 * users, size=extra))
            item = np.append(item, rng.choice(self._shelves[catalogue][-DEALS:, 0], extra))
            bought = np.append(bought, rng.random(extra) < 0.5)
        seconds = rng.integers(86_400, size=user.max() + 1)[user] * 0.98 + rng.integers(1200, size=len(user))
        columns = {
            "user_id": np.char.add("c", user.astype(str)),
            "item_id": np.char.add("p", item.astype(str)),
            "event": np.where(bought, "purchase", "view"),
            "timestamp": START + pd.to_timedelta(number * 86_400 + seconds.astype(int), "s"),
        }
        return pd.DataFrame(columns).sort_values("timestamp", ignore_index=True)

    def until(self, days: int) -> pd.DataFrame:
        """The events of the first so many days."""
        return pd.concat(map(self.day, range(days)), ignore_index=True)

    @cached_property
    def _appeal(self) -> Array:
        appeal = 1 / np.arange(3, 3 + self.items // TASTES)
        return appeal / appeal.sum()

    @cached_property
    def _shelves(self) -> Array:
        """Item numbers by catalogue, place in the order of appeal, and taste."""
        numbers = np.arange(self.items // TASTES * TASTES).reshape(-1, TASTES)
        rng = np.random.default_rng([self.seed, 0])
        return np.array([rng.permuted(numbers, axis=0) + catalogue * self.items for catalogue in range(2)])


def _shuffled_items(events: pd.DataFrame) -> pd.DataFrame:
    return events.assign(item_id=np.random.default_rng(0).permutation(events["item_id"].to_numpy()))


BREAKS: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "user and item swapped": lambda day: day.assign(user_id=day["item_id"], item_id=day["user_id"]),
    "every item undefined": lambda day: day.assign(item_id="undefined"),
    "one user for all": lambda day: day.assign(user_id="c1"),
    "new keys": lambda day: day.assign(user_id="x" + day["user_id"], item_id="x" + day["item_id"]),
    "new user keys": lambda day: day.assign(user_id="x" + day["user_id"]),
    "new item keys": lambda day: day.assign(item_id="sku-" + day["item_id"]),
    "items shuffled": _shuffled_items,
}
