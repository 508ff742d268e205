"""Stacking members' ratings into one, with a 90% interval."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from recsys.arrays import Array, Arrays, unnest
from recsys.blending.fitted import FittedMembers, Holdout
from recsys.blending.rating import statistics
from recsys.blending.rating.context import context, prepare
from recsys.blending.rating.intervals import bounds
from recsys.blending.rating.learning import learn
from recsys.blending.rating.questions import BATCH, Questions, Situation, calibrated
from recsys.core.results import BIASES, Estimates
from recsys.kernels.trees import predict_trees
from recsys.members.inputs import Pairs, Query, Scale

PLAIN_BATCH = 16 * BATCH  # without context, a pair takes far less memory


@dataclass(frozen=True)
class RatingBlend:
    """`summary["situations"]` has each situation's form; its `form` and `weights` are those for known users.

    `arrays` has `weights` (situations by the members, the biases and a constant), `calibration` (see `calibrated`;
    a column for each member tried), `intervals`, and `trees` for the situations that have them.
    """

    summary: dict[str, Any]
    arrays: Arrays

    @classmethod
    def fit(cls, holdouts: Sequence[Holdout], names: Sequence[str], seed: int, extras: Collection[str] = ()) -> Self:
        """Learn a blend from the ratings of the hold-outs.

        Args:
            holdouts: Panels of members, each with events that it was not fitted on.
            names: The members to try, the most valuable first.
            seed: For the folds and the trees.
            extras: Those of `names` that, under a time split, are used only if they clearly improve on the rest.
        """
        return cls(*learn(holdouts, list(names), seed, extras))

    @property
    def members(self) -> list[str]:
        return list(self.summary["weights"])

    @classmethod
    def from_stored(cls, summary: dict[str, Any], arrays: Arrays) -> Self:
        """The blend that gave this `summary` and these `arrays`."""
        return cls(summary, arrays)

    def prepare(self, fitted: FittedMembers) -> None:
        """Derive every statistic of the training rows that `predict` reads, so that the model stores it."""
        statistics.of_items(fitted)
        if unnest("trees", self.arrays):
            prepare(fitted, self.summary["leader"])

    def predict(self, fitted: FittedMembers, query: Query, pairs: Pairs) -> Estimates:
        questions, intervals = Questions(fitted, query, pairs), unnest("intervals", self.arrays)
        if boosted := bool(unnest("trees", self.arrays)):
            prepare(fitted, self.summary["leader"])
        prediction, lower, upper = np.empty((3, len(pairs)), np.float32)
        for places, batch in questions.batches(BATCH if boosted else PLAIN_BATCH):
            prediction[places] = rating = self._rate(batch)
            lower[places], upper[places] = bounds(intervals, batch, rating)
        return Estimates(prediction, lower, upper)

    def each(self, fitted: FittedMembers, query: Query, pairs: Pairs) -> dict[str, Array]:
        """The ratings of every member that was tried, on its own, and those of the biases."""
        questions, names = Questions(fitted, query, pairs), self.summary["tried"]
        ratings = _on_scale(self._signals(questions, names), questions.scale)
        return dict(zip([*names, BIASES], np.ascontiguousarray(ratings.T), strict=True))

    def _rate(self, questions: Questions) -> Array:
        scale, members = questions.scale, self.members
        if self.summary["alone"]:
            return questions.ask(members[0]).clip(scale.low, scale.high)
        signals, weights = self._signals(questions, members), self.arrays["weights"][questions.situation]
        blended = np.einsum("ns,ns->n", signals, weights[:, :-1]) + weights[:, -1]
        for situation in Situation:
            trees = unnest(f"trees.{situation.key}", self.arrays)
            rows = np.flatnonzero(questions.situation == situation)
            if trees and len(rows):
                features = context(questions.only(rows), signals[rows], blended[rows], self.summary["leader"])
                blended[rows] += predict_trees(trees, features)
        return _on_scale(blended, scale)

    def _signals(self, questions: Questions, names: list[str]) -> Array:
        calibration = self.arrays["calibration"][:, [self.summary["tried"].index(name) for name in names]]
        on_scale, known = [questions.on_scale(name) for name in names], questions.situation < Situation.NEW_USER
        return calibrated(questions.signals(names), on_scale, known, calibration)


def _on_scale(standard: Array, scale: Scale) -> Array:
    return (scale.mean + scale.spread * standard).clip(scale.low, scale.high)
