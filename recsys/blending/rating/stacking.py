"""Choosing the members, and for each situation the form: one member, the linear blend, or trees on top of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.blending.rating.boosting import boost, worth_trying
from recsys.blending.rating.context import context
from recsys.blending.rating.evidence import Evidence
from recsys.blending.rating.linear import Sums, cross_fitted

MEMBER, LINEAR, TREES = FORMS = "best member", "linear", "trees"
ALONE = np.array([1.0, 0, 0])  # the weights of an only member, the biases and the constant
WORTHWHILE = 5e-5  # of the ratings' spread: the least that a member must take off the RMSE


class Choice(NamedTuple):
    """How one situation is answered."""

    form: str
    weights: Array  # for each signal, and a constant
    trees: Arrays
    answers: dict[str, Array]  # by form: the cross-fitted predictions for the evidence


@dataclass(frozen=True)
class Trial:
    """One situation's evidence, and every signal for it: a column for each member, then one for the biases."""

    evidence: Evidence
    signals: Array

    @cached_property
    def sums(self) -> Sums:
        return Sums.of(self.signals, self.evidence.truth, self.evidence.fold)

    @cached_property
    def errors(self) -> Array:
        return np.array([self.evidence.squared_error(signal) for signal in self.signals.T])

    @cached_property
    def redundancy(self) -> float:
        """A user's errors go together, most of all a new user's, so many rows may tell little: the design effect."""
        error = self.evidence.truth - self.signals[:, self.errors.argmin()]
        return max(float(np.square(np.bincount(self.evidence.user, error)).sum() / (error @ error + 1e-9)), 1)

    def best(self, used: Sequence[int]) -> Array:
        """Weights that pick the best of these members, or the biases where there is none."""
        return np.eye(len(self.errors))[min(used, key=self.errors.__getitem__, default=-1)]

    def weights(self, used: Sequence[int], prior: Array | None = None) -> Array:
        """Without a prior they are drawn toward a plain average, which is hard to beat on little evidence."""
        biases = len(self.errors) - 1
        even = np.bincount(used or [biases], minlength=biases + 1) / max(len(used), 1)
        return self.sums.weights([*used, biases], even if prior is None else prior, self.redundancy)

    def choose(self, used: Sequence[int], prior: Array | None, leader: str | None, seed: int) -> Choice:
        """With a `prior`, the rows are too few to choose by, and only move the linear blend away from it."""
        evidence, best = self.evidence, self.best(used)
        weights = self.weights(used, prior)
        linear = cross_fitted(self.signals, weights, evidence.fold).astype(np.float32)
        answers, trees = {MEMBER: self.signals @ best, LINEAR: linear}, {}
        if worth_trying(evidence.fold):
            features = self._context([*used, -1], linear, leader)
            boosted = boost(features, evidence.truth - linear, evidence.user, evidence.fold, seed)
            answers[TREES], trees = linear + boosted.cross_fitted, boosted.trees
        forms = [MEMBER] * (prior is None) + [LINEAR] + [TREES] * bool(trees)
        form = min(forms, key=lambda form: evidence.squared_error(answers[form]))
        final = np.append(best, 0) if form == MEMBER else weights[-1]
        return Choice(form, final, trees if form == TREES else {}, answers)

    def alone(self) -> Choice:
        """The only member, as it is."""
        return Choice(MEMBER, ALONE, {}, {MEMBER: self.signals[:, 0]})

    def _context(self, columns: list[int], linear: Array, leader: str | None) -> Array:
        parts = self.evidence.parts
        cuts = np.cumsum([len(part.user) for part in parts])[:-1]
        pieces = zip(parts, np.split(self.signals[:, columns], cuts), np.split(linear, cuts), strict=True)
        return np.concatenate([context(part.questions, signals, own, leader) for part, signals, own in pieces])


def prune(trials: Sequence[Trial], protected: Sequence[int]) -> tuple[list[int], Array]:
    """Drop members one by one while the linear blend does as well without them, but never the best or the protected.

    Returns those that stay, and how much the RMSE in standard units rises without each, or rose as it was dropped.
    """

    def rmse(used: list[int]) -> float:
        error = sum(trial.sums.error(trial.weights(used)) for trial in trials)
        return (error / sum(len(trial.evidence) for trial in trials)) ** 0.5

    errors = np.sum([trial.errors[:-1] for trial in trials], axis=0)
    used, rises, protected = list(range(len(errors))), np.zeros(len(errors)), [*protected, *errors.argsort()[:1]]
    while True:
        rises[used] = np.subtract([rmse([other for other in used if other != one]) for one in used], rmse(used))
        idle = [one for one in used if one not in protected and rises[one] < WORTHWHILE]
        if not idle:
            return used, rises
        used.remove(min(idle, key=rises.__getitem__))
