"""Whether one model is worse than another on the same users, by a paired bootstrap."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from recsys.arrays import Array
from recsys.evaluation.bootstrap import Tally, interval

MIN_USERS = 10  # a bootstrap of fewer is sure of things that it should not be


class Finding(NamedTuple):
    """The outcome of one check."""

    text: str
    fault: str | None = None  # if it failed: why, as a clause such as "its lists are not full"


@dataclass(frozen=True)
class Comparison:
    value: float
    reference: float
    users: int
    shortfall: float  # by how much `value` is worse; negative if it is better
    least: float  # confidence bounds on the shortfall
    most: float

    @classmethod
    def of(cls, tally: Tally, reference: Tally, confidence: float, higher_is_better: bool) -> Self:
        shared = np.intersect1d(tally.users, reference.users)
        tally, reference = tally.among(shared), reference.among(shared)
        differences = tally.resampled() - reference.resampled()
        return cls.from_resamples(tally.value, reference.value, differences, len(shared), confidence, higher_is_better)

    @classmethod
    def from_resamples(
        cls, value: float, reference: float, differences: Array, users: int, confidence: float, higher_is_better: bool
    ) -> Self:
        """`differences` holds the value less the reference, on each resample."""
        sign = -1 if higher_is_better else 1
        return cls(value, reference, users, sign * (value - reference), *interval(sign * differences, confidence))

    def better(self) -> bool:
        """With confidence."""
        return self.users >= MIN_USERS and self.most < 0

    def worse_by(self, margin: float) -> bool:
        """With confidence. The margin is in the metric's own units."""
        return self.users >= MIN_USERS and self.least > margin

    def within(self, margin: float) -> bool:
        """With confidence. Where neither this nor `worse_by` holds, the evidence is thin."""
        return self.users >= MIN_USERS and self.most <= margin
