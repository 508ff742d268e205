"""Predicted ratings, beside the ratings that were given."""

from dataclasses import dataclass

import numpy as np

from recsys.arrays import Array
from recsys.evaluation.activity import by_acquaintance, by_activity
from recsys.evaluation.bootstrap import Tally
from recsys.evaluation.metrics import mae, rmse
from recsys.events import Events
from recsys.members.inputs import Training


@dataclass(frozen=True)
class RatingTest:
    """Every array has an entry for each rating."""

    truth: Events
    user_sizes: Array  # the number of events that training had for the user
    item_sizes: Array
    predictions: dict[str, Array]
    intervals: dict[str, tuple[Array, Array]]  # lower and upper bounds, from those who give any

    @classmethod
    def of(
        cls, training: Training, truth: Events, predictions: dict[str, Array], intervals: dict[str, tuple[Array, Array]]
    ) -> "RatingTest":
        return cls(truth, training.history.sizes[truth.user], training.item_sizes[truth.item], predictions, intervals)

    @property
    def known_users(self) -> Array:
        return self.truth.user[self.user_sizes > 0]

    def errors(self, name: str) -> Array:
        return self.predictions[name] - self.truth.rating

    def covered(self, name: str) -> Array:
        lower, upper = self.intervals[name]
        return (lower <= self.truth.rating) & (self.truth.rating <= upper)

    def tally(self, name: str) -> Tally:
        """RMSE."""
        return Tally.of(self.truth.user, np.square(self.errors(name)), root=True)

    def overall(self, name: str, rows: Array | slice = slice(None)) -> dict[str, float]:
        predictions, ratings = self.predictions[name][rows], self.truth.rating[rows]
        found = {"rmse": rmse(predictions, ratings), "mae": mae(predictions, ratings)}
        if name in self.intervals:
            lower, upper = self.intervals[name]
            found["interval_coverage"] = float(self.covered(name)[rows].mean())
            found["interval_width"] = float((upper - lower)[rows].mean())
        return found

    def by_group(self, name: str) -> dict[str, float]:
        groups = by_acquaintance(self.user_sizes) | by_activity(self.user_sizes)
        return {
            f"{metric}_{group}_users": value
            for group, rows in groups.items()
            for metric, value in self.overall(name, rows).items()
        }
