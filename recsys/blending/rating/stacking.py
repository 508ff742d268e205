"""Choosing the form for each situation: one member, the linear blend, or trees on top of it."""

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
PRIOR_BY_TIME = 0.3  # of the usual penalty: much of a window's redundancy is in users' levels, which no weight explains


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
        """The linear blend of the `used` members, as `Sums.weights` gives it.

        Without a prior it is drawn toward an average, which is hard to beat on little evidence. A time split gives so
        little that weak members would keep their share, so there the n-th member counts 1/n in that average.
        """
        biases, redundancy = len(self.errors) - 1, self.redundancy
        if prior is None:
            shares = np.ones(len(used) or 1)
            if self.evidence.by_time:
                shares, redundancy = 1 / shares.cumsum(), PRIOR_BY_TIME * redundancy
            prior = np.bincount(used or [biases], shares, biases + 1) / shares.sum()
        return self.sums.weights([*used, biases], prior, redundancy)

    def linear(self, used: Sequence[int], prior: Array | None = None) -> Array:
        """That blend's cross-fitted predictions."""
        return cross_fitted(self.signals, self.weights(used, prior), self.evidence.fold).astype(np.float32)

    def choose(self, used: Sequence[int], prior: Array | None, leader: str | None, seed: int) -> Choice:
        """With a `prior`, the rows are too few to choose by, and only move the linear blend away from it."""
        evidence, best = self.evidence, self.best(used)
        weights, linear = self.weights(used, prior)[-1], self.linear(used, prior)
        answers, trees = {MEMBER: self.signals @ best, LINEAR: linear}, {}
        if worth_trying(evidence.fold):
            # Each window's own weights would tell the trees which window a row is from.
            base = (self.signals @ weights[:-1] + weights[-1]).astype(np.float32) if evidence.by_time else linear
            boosted = boost(self._context([*used, -1], base, leader), base, linear, evidence, seed)
            answers[TREES], trees = linear + boosted.cross_fitted, boosted.trees
        form = LINEAR
        if trees and evidence.squared_error(answers[TREES]) < evidence.squared_error(linear):
            form = TREES
        if prior is None and self._prefers_member(answers[MEMBER], answers[form]):
            form = MEMBER
        final = np.append(best, 0) if form == MEMBER else weights
        return Choice(form, final, trees if form == TREES else {}, answers)

    def alone(self) -> Choice:
        """The only member, as it is."""
        return Choice(MEMBER, ALONE, {}, {MEMBER: self.signals[:, 0]})

    def _prefers_member(self, member: Array, blend: Array) -> bool:
        """Whether the best member should answer alone, given its predictions and the blend's cross-fitted ones."""
        evidence = self.evidence
        member_leads = evidence.squared_error(member) <= evidence.squared_error(blend)
        if not evidence.by_time:
            return member_leads
        if len({part.holdout for part in evidence.parts}) == 1:  # no second window can show that the weights last
            gain = evidence.gain(blend, member)
            return not (gain.exceeds(1) and gain.in_most_folds())
        return member_leads and evidence.gain(member, blend).in_every_fold()  # it was picked in hindsight

    def _context(self, columns: list[int], linear: Array, leader: str | None) -> Array:
        parts = self.evidence.parts
        cuts = np.cumsum([len(part.user) for part in parts])[:-1]
        pieces = zip(parts, np.split(self.signals[:, columns], cuts), np.split(linear, cuts), strict=True)
        return np.concatenate([context(part.questions, signals, own, leader) for part, signals, own in pieces])
