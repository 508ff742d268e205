"""Boosted trees on the linear blend's residual, kept only where cross-fitting by user shows a gain."""

from typing import NamedTuple

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.blending.rating.linear import FOLDS
from recsys.kernels.trees import fit_trees, predict_trees

FEWEST_ROWS = 3000
STAGES = 6  # the numbers of trees that are compared
SETTINGS = {"num_leaves": 31, "min_data_in_leaf": 200, "feature_fraction": 0.25, "max_bin": 31, "lambda_l2": 100}
TRIAL_RATE, FINAL_RATE = 0.1, 0.04  # the folds take long steps to save time


class Boosted(NamedTuple):
    cross_fitted: Array  # the correction for each row, from trees that did not see its user
    trees: Arrays  # fitted on all rows; empty where the gain is within its standard error


def boost(features: Array, residual: Array, user: Array, fold: Array, seed: int) -> Boosted:
    step = int(np.clip(len(residual) // (400 * STAGES), 5, 25))
    corrections = np.zeros((STAGES, len(residual)), np.float32)

    def fit(rows: Array | slice, rounds: int, rate: float) -> Arrays:
        return fit_trees(features[rows], residual[rows], rounds, SETTINGS | {"learning_rate": rate, "seed": seed})

    for held_out in (fold == one for one in np.unique(fold)):
        trees, rows = fit(~held_out, step * STAGES, TRIAL_RATE), features[held_out]
        for stage in range(STAGES):
            some = {name: array[stage * step : (stage + 1) * step] for name, array in trees.items()}
            corrections[stage:, held_out] += predict_trees(some, rows)
    best = int(np.square(residual - corrections).sum(axis=1).argmin())
    gains = np.bincount(user, np.square(residual) - np.square(residual - corrections[best]))
    if gains.sum() <= np.linalg.norm(gains):
        return Boosted(corrections[best], {})
    return Boosted(corrections[best], fit(slice(None), round((best + 1) * step * TRIAL_RATE / FINAL_RATE), FINAL_RATE))


def worth_trying(fold: Array) -> bool:
    """Whether there are enough rows, and they are of enough users to cross-fit."""
    return len(fold) - np.bincount(fold, minlength=FOLDS).max() >= FEWEST_ROWS * (FOLDS - 1) / FOLDS
