"""Boosted trees on the linear blend's residual, kept only where cross-fitting shows a gain.

Under a time split, much of the residual will not recur: a window's level, one user's spree, one release's first fans.
So the residual is centred in each fold, and rows that share a user or an item there weigh less.
"""

from typing import NamedTuple

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.blending.rating.evidence import Evidence
from recsys.core.feedback import pair_keys
from recsys.kernels.trees import fit_trees, predict_trees

FEWEST_ROWS = 3000
STAGES = 6  # the numbers of trees that are compared
SETTINGS = {"num_leaves": 31, "min_data_in_leaf": 200, "feature_fraction": 0.25, "max_bin": 31, "lambda_l2": 100}
TRIAL_RATE, FINAL_RATE = 0.1, 0.04  # the folds take long steps to save time
CORRELATION = 0.01  # assumed between two residuals of one fold that share a user or an item


class Boosted(NamedTuple):
    cross_fitted: Array  # the correction for each row, from trees that did not see its fold
    trees: Arrays  # fitted on all rows; empty where they do not gain enough


def boost(features: Array, base: Array, linear: Array, evidence: Evidence, seed: int) -> Boosted:
    """Fit trees to what `base` leaves of the truth, as many as do best out of fold.

    `base` is the linear blend that the `features` are relative to. The trees are judged as corrections to `linear`,
    its cross-fitted form.
    """
    target, fold = evidence.truth - base, evidence.fold
    weight = np.ones(len(target))
    if evidence.by_time:
        target = target - (np.bincount(fold, target) / np.bincount(fold))[fold]
        weight = _independence(evidence)
    step = int(np.clip(len(target) // (400 * STAGES), 5, 25))
    corrections = np.zeros((STAGES, len(target)), np.float32)

    def fit(rows: Array | slice, rounds: int, rate: float) -> Arrays:
        settings = SETTINGS | {"learning_rate": rate, "seed": seed}
        return fit_trees(features[rows], target[rows], rounds, settings, weight=weight[rows])

    for held_out in (fold == one for one in np.unique(fold)):
        trees, rows = fit(~held_out, step * STAGES, TRIAL_RATE), features[held_out]
        for stage in range(STAGES):
            some = {name: array[stage * step : (stage + 1) * step] for name, array in trees.items()}
            corrections[stage:, held_out] += predict_trees(some, rows)
    best = int(np.square(evidence.truth - linear - corrections).sum(axis=1).argmin())
    # Folds of users share passing effects, and flatter the trees. Windows do not, so there any gain will do.
    if not evidence.gain(linear + corrections[best], linear).exceeds(0 if evidence.by_time else 1):
        return Boosted(corrections[best], {})
    rounds = (best + 1) * step * TRIAL_RATE / FINAL_RATE
    if evidence.by_time:  # the final fit has one more window than the trials had, and so can use more trees
        rounds *= (fold.max() + 1) / fold.max()
    return Boosted(corrections[best], fit(slice(None), round(rounds), FINAL_RATE))


def worth_trying(fold: Array) -> bool:
    """Whether there are enough rows, and they are spread over the folds well enough to cross-fit."""
    return len(fold) >= FEWEST_ROWS and len(fold) - np.bincount(fold).max() >= FEWEST_ROWS / 2


def _independence(evidence: Evidence) -> Array:
    """Each row's weight: the inverse of the design effect of its user and item in its fold, with a mean of 1."""
    others = np.zeros(len(evidence))
    for owner in evidence.user, evidence.column(lambda part: part.questions.pairs.item):
        keys = pair_keys(evidence.fold, owner)
        _, group, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        others += sizes[group] - 1
    weight = 1 / (1 + CORRELATION * others)
    return weight / weight.mean()
