"""Choosing a blend's members and form. Every score that a choice rests on is cross-fitted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.blending.ranking.candidates import source
from recsys.blending.ranking.context import TIMES
from recsys.blending.ranking.lessons import Lessons, Sample
from recsys.blending.ranking.linear import Choices, Optimum
from recsys.blending.ranking.ordering import Finalists
from recsys.core.results import TRENDING
from recsys.kernels.trees import fit_trees, predict_trees

LINEAR, BOTH = "linear", "linear + trees"
MIN_LINEAR, MIN_TREES = 20, 250  # rows to fit on
MIN_WORTH = 5e-4  # the loss for each user that a member must save
ROUNDS = 80
TREES = {
    "objective": "lambdarank",
    "lambdarank_truncation_level": 15,
    "learning_rate": 0.08,
    "num_leaves": 24,
    "max_depth": 5,
    "min_data_in_leaf": 100,
    "lambda_l2": 10,
    "feature_fraction": 0.5,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
}


def choose(
    samples: Sequence[Sample], names: Sequence[str], needed: Collection[str], balances: Sequence[float], seed: int
) -> tuple[dict[str, Any], Arrays]:
    """A summary and the trees, if any. The `needed` members stay, whatever they add.

    A balance is how much of its shift toward what is trending an item gets; the first is the safest.
    """
    if not samples:
        return _single(next(iter(names), TRENDING), names, needed, {}), {}
    lessons = Lessons.of(samples, names, seed)
    validation = dict(lessons.alone)
    leader = max(validation, key=validation.__getitem__)
    if not names or lessons.least_fitted < MIN_LINEAR:
        return _single(leader, names, needed, validation), {}
    linear = CrossFit(lessons)
    full = lessons.ndcg(linear.scores())
    contribution = {name: full - lessons.ndcg(linear.scores([name])) for name in names}
    kept = linear.worthwhile(names, {leader, *needed})
    if len(kept) < len(names):
        del lessons, linear  # or two sets of features would be in memory at once
        linear = CrossFit(Lessons.of(samples, kept, seed))
    lessons, scores = linear.lessons, linear.scores()
    balance: dict[str, float] = {}
    balance[LINEAR], validation[LINEAR] = _best_balance(lessons, scores, balances)
    if lessons.least_fitted >= MIN_TREES:
        forest = Forest(lessons, scores, seed)
        balance[BOTH], validation[BOTH] = _best_balance(lessons, forest.scores(), balances)
    form = max(validation, key=validation.__getitem__)
    if form == leader:
        return _single(leader, names, needed, validation), {}
    summary = {
        "form": form,
        "weights": dict.fromkeys(names, 0.0) | linear.shares(kept),
        "validation": validation,
        "contribution": contribution,
        "members": kept,
        "leader": leader,
        "linear": linear.weights(),
        "columns": forest.columns if form == BOTH else [],
        "balance": balance[form],
    }
    return summary, forest.fit(np.ones(len(lessons.fold), bool)) if form == BOTH else {}


def _best_balance(lessons: Lessons, scores: Array, balances: Sequence[float]) -> tuple[float, float]:
    """A balance and its NDCG. A later one must gain, and lose in no fold, since one launch can decide a window."""
    shifts = lessons.shifts(scores) if any(balances) else 0
    gains = {balance: lessons.gains(scores + balance * shifts) for balance in balances}
    best = balances[0]
    for balance in balances[1:]:
        leads = np.bincount(lessons.fold, gains[balance] - gains[best])
        if leads.any() and leads.min() >= 0:
            best = balance
    return best, float(gains[best].mean())


def _single(leader: str, names: Sequence[str], needed: Collection[str], validation: dict[str, float]) -> dict[str, Any]:
    lead = validation.get(leader, 0) - max((score for name, score in validation.items() if name != leader), default=0)
    return {
        "form": leader,
        "weights": {name: float(name == leader) for name in names},
        "validation": validation,
        "contribution": {name: lead if name == leader else 0.0 for name in names},
        "members": [name for name in names if name == leader or name in needed],
        "leader": leader,
        "linear": {},
        "columns": [],
        "balance": 0.0,
    }


@dataclass(frozen=True)
class CrossFit:
    """The linear ranker, fitted on all rows and without each fold of them."""

    lessons: Lessons

    @cached_property
    def optimum(self) -> Optimum:
        return self.lessons.choices.fit()

    @cached_property
    def folds(self) -> list[tuple[Optimum, Choices]]:
        """For each fold, the fit without it, and its own choices."""
        choices, fold = self.lessons.choices, self.lessons.fold[self.lessons.instructive]
        start, folds = self.optimum.weights, range(self.lessons.n_folds)
        return [(choices.take(fold != n).fit(start), choices.take(fold == n)) for n in folds]

    def scores(self, without: Collection[str] = ()) -> Array:
        weights = np.array([optimum.without(self._of(without)) for optimum, _ in self.folds], np.float32)
        fold = self.lessons.fold[self.lessons.candidates.row]
        return (weights @ self.lessons.features.T)[fold, np.arange(len(fold))]

    def loss(self, without: Collection[str]) -> float:
        total = sum(held.loss(optimum.without(self._of(without))) for optimum, held in self.folds)
        return total / float(self.lessons.choices.mass.sum())

    def worthwhile(self, names: Sequence[str], needed: Collection[str]) -> list[str]:
        """Drop the least useful member while it adds next to nothing. The loss judges, being steadier than NDCG."""
        dropped: list[str] = []
        while losses := {name: self.loss([*dropped, name]) for name in names if name not in {*needed, *dropped}}:
            if min(losses.values()) > self.loss(dropped) + MIN_WORTH:
                break
            dropped.append(min(losses, key=losses.__getitem__))
        return [name for name in names if name not in dropped]

    def weights(self) -> dict[str, float]:
        """For the features as they come."""
        weights = self.optimum.weights / self.lessons.spreads
        return dict(zip(self.lessons.candidates.features, weights.tolist(), strict=True))

    def shares(self, names: Sequence[str]) -> dict[str, float]:
        """How widely each member's part of the score varies, as a share of all the members'."""
        weights = self.optimum.weights.astype(np.float32)
        parts = {name: float((self.lessons.features @ (weights * self._of([name]))).std()) for name in names}
        return {name: part / (sum(parts.values()) or 1) for name, part in parts.items()}

    def _of(self, names: Collection[str]) -> Array:
        return np.array([source(feature) in names for feature in self.lessons.candidates.features])


@dataclass(frozen=True)
class Forest:
    """LambdaRank (Burges, 2010) over the finalists. Alone, trees learn a window's hits by heart, so they only add."""

    lessons: Lessons
    linear: Array
    seed: int

    @cached_property
    def columns(self) -> list[str]:
        """Ranks and products are left out: a tree makes as much of what they come from."""
        candidates = self.lessons.candidates
        names = *candidates.features, *candidates.extras
        return [name for name in names if not name.endswith(" rank") and TIMES not in name]

    @cached_property
    def finalists(self) -> Finalists:
        return Finalists.of(self.lessons.candidates, self.linear, self.columns)

    def fit(self, rows: Array) -> Arrays:
        """On a mask of rows."""
        indptr, entries, features = self.finalists
        hit, row = self.lessons.hit[entries], self.lessons.candidates.row[entries]
        rows = rows & (np.bincount(row, hit, len(rows)) > 0)
        settings = TREES | {"seed": self.seed}
        return fit_trees(features[rows[row]], hit[rows[row]], ROUNDS, settings, group=np.diff(indptr)[rows])

    def scores(self) -> Array:
        _, entries, features = self.finalists
        fold, verdicts = self.lessons.fold[self.lessons.candidates.row[entries]], np.empty(len(entries), np.float32)
        for n in range(self.lessons.n_folds):
            verdicts[fold == n] = predict_trees(self.fit(self.lessons.fold != n), features[fold == n])
        return self.finalists.rescore(self.linear, verdicts)
