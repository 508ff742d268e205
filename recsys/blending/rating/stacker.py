"""One segment's stacker. Its form is whichever errs least out of fold: one member, a linear blend, or trees on that.

The linear blend is a ridge regression toward a prior, and the trees are boosted on its residual.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recsys.arrays import Arrays, Floats, Indices, Mask
from recsys.blending.rating.examples import Examples
from recsys.blending.rating.features import tree_features
from recsys.core.feedback import pair_keys
from recsys.kernels.trees import fit_trees, predict_trees

MEMBER, LINEAR, TREES = "best member", "linear", "trees"  # the forms

PENALTY, INTERCEPT_PENALTY = 30, 2000  # of the ridge regression, in independent rows
TIME_SPLIT_FACTOR = 0.3  # on both, under a time split: most of a user's error is an offset that no weight can fit

MIN_TREE_ROWS = 3000
TREE_STAGES = 6  # how many different numbers of trees are compared
TREE_SETTINGS = {"num_leaves": 31, "min_data_in_leaf": 200, "feature_fraction": 0.25, "max_bin": 31, "lambda_l2": 100}
FOLD_RATE, FINAL_RATE = 0.1, 0.04  # learning rates; the folds take long steps to save time
RESIDUAL_CORRELATION = 0.01  # assumed between two rows of one fold that share a user or an item


class SegmentFit(NamedTuple):
    """How one segment is predicted."""

    form: str
    weights: Floats  # for each signal, then the intercept
    trees: Arrays  # empty unless the form is TREES
    out_of_fold: dict[str, Floats]  # by each form that was tried: its predictions for the examples


class Ridge:
    """Ridge regressions on any subset of the signals, solved quickly from each fold's Gram matrix."""

    def __init__(self, signals: Floats, target: Floats, cv_fold: Indices) -> None:
        self.signals, self.cv_fold = signals, cv_fold
        table = np.column_stack([signals, np.ones(len(target)), target])
        self.grams = np.array([table[cv_fold == one].T @ table[cv_fold == one] for one in range(cv_fold.max() + 1)])

    def weights(self, used: Sequence[int], prior: Floats, design_effect: float) -> Floats:
        """A row of weights for each fold, fitted on the others, then one fitted on all. Each ends in the intercept.

        Only the `used` signals get any weight. `design_effect` rows tell as much as one independent row.
        """
        whole = self.grams.sum(axis=0)
        systems = np.array([*(whole - self.grams), whole])
        free = [*used, len(prior)]
        penalty = design_effect * np.array([PENALTY] * len(used) + [INTERCEPT_PENALTY])
        left = systems[:, free][:, :, free] + np.diag(penalty)
        right = systems[:, free, -1] + penalty * np.append(prior, 0)[free]
        weights = np.zeros((len(systems), len(prior) + 1))
        weights[:, free] = np.linalg.solve(left, right[..., None])[..., 0]
        return weights

    def out_of_fold(self, weights: Floats) -> Floats:
        """Each row's prediction by the weights that did not see its fold."""
        by_fold = self.signals @ weights[:, :-1].T + weights[:, -1]
        return np.take_along_axis(by_fold, self.cv_fold[:, None], axis=1)[:, 0]

    def standardised_error(self, weights: Floats) -> float:
        """The sum of the squared errors of `out_of_fold`, in standard units and not clipped."""
        signed = np.column_stack([weights[:-1], -np.ones(len(self.grams))])
        return max(float(np.einsum("fa,fab,fb->", signed, self.grams, signed)), 0)


class Stacker:
    """Fits one segment. Members are given by number, which is their column in `signals`."""

    def __init__(self, examples: Examples, signals: Floats) -> None:
        self.examples = examples
        self.signals = signals  # calibrated: a column for each member, then one for the biases
        self.ridge = Ridge(signals, examples.target, examples.cv_fold)
        self.errors = np.array([examples.squared_error(signal) for signal in signals.T])
        # How many rows tell as much as one independent row. A user's errors go together, most of all a new user's.
        error = examples.target - signals[:, self.errors.argmin()]
        self.design_effect = max(float(np.square(np.bincount(examples.user, error)).sum() / (error @ error + 1e-9)), 1)

    def weights(self, used: Sequence[int], prior: Floats | None = None) -> Floats:
        """The linear blend of the `used` members and the biases, as `Ridge.weights` gives it.

        Without a prior it is drawn toward an average, which is hard to beat on few examples. A time split tells so
        little that weak members would keep their share, so there the n-th member counts 1/n in that average.
        """
        biases = len(self.errors) - 1
        design_effect = self.design_effect
        if prior is None:
            averaged = used or [biases]
            shares = np.ones(len(averaged))
            if self.examples.by_time:
                shares = 1 / shares.cumsum()
                design_effect *= TIME_SPLIT_FACTOR
            prior = np.bincount(averaged, shares, biases + 1) / shares.sum()
        return self.ridge.weights([*used, biases], prior, design_effect)

    def linear(self, used: Sequence[int], prior: Floats | None = None) -> Floats:
        """The linear blend's out-of-fold predictions."""
        return self.ridge.out_of_fold(self.weights(used, prior)).astype(np.float32)

    def fit(self, used: Sequence[int], prior: Floats | None, leader: str | None, seed: int) -> SegmentFit:
        """Try each form and keep the best. A `prior` is given where the rows are too few to pick one member by."""
        examples = self.examples
        best = min(used, key=lambda member: self.errors[member], default=-1)  # with no member, the biases
        member_weights = np.eye(len(self.errors))[best]
        weights_by_fold = self.weights(used, prior)
        weights = weights_by_fold[-1]  # those that saw every fold
        linear = self.ridge.out_of_fold(weights_by_fold).astype(np.float32)
        out_of_fold = {MEMBER: self.signals @ member_weights, LINEAR: linear}
        fit = SegmentFit(LINEAR, weights, {}, out_of_fold)
        if _enough_for_trees(examples.cv_fold):
            # Each window's own weights would tell the trees which window a row is from.
            base = (self.signals @ weights[:-1] + weights[-1]).astype(np.float32) if examples.by_time else linear
            out_of_fold[TREES], trees = _boost(examples, self._tree_features(used, base, leader), base, linear, seed)
            if trees and examples.squared_error(out_of_fold[TREES]) < examples.squared_error(linear):
                fit = SegmentFit(TREES, weights, trees, out_of_fold)
        if prior is None and self._prefers_member(out_of_fold[MEMBER], out_of_fold[fit.form]):
            return SegmentFit(MEMBER, np.append(member_weights, 0), {}, out_of_fold)
        return fit

    def _prefers_member(self, member: Floats, blend: Floats) -> bool:
        """Whether the best member should predict alone, given its predictions and the blend's out-of-fold ones."""
        examples = self.examples
        member_leads = examples.squared_error(member) <= examples.squared_error(blend)
        if not examples.by_time:
            return member_leads
        if len({chunk.holdout for chunk in examples.chunks}) == 1:  # no second window can show that the weights last
            gain = examples.gain(blend, member)
            return not (gain.exceeds(1) and gain.in_most_folds())
        return member_leads and examples.gain(member, blend).in_every_fold()  # it was picked in hindsight

    def _tree_features(self, used: Sequence[int], base: Floats, leader: str | None) -> Floats:
        chunks = self.examples.chunks
        cuts = np.cumsum([len(chunk.user) for chunk in chunks])[:-1]
        parts = zip(chunks, np.split(self.signals[:, [*used, -1]], cuts), np.split(base, cuts), strict=True)
        return np.concatenate([tree_features(chunk.batch, signals, own, leader) for chunk, signals, own in parts])


def _enough_for_trees(cv_fold: Indices) -> bool:
    """Whether there are enough rows, both in all and outside the largest fold."""
    return len(cv_fold) >= MIN_TREE_ROWS and len(cv_fold) - np.bincount(cv_fold).max() >= MIN_TREE_ROWS / 2


def _boost(examples: Examples, features: Floats, base: Floats, linear: Floats, seed: int) -> tuple[Floats, Arrays]:
    """Fit trees to the residual of `base`, as many as do best out of fold.

    `base` is the linear blend that the `features` are relative to, and `linear` is its out-of-fold form. Returns
    `linear` with the trees' out-of-fold corrections, and the trees fitted on all rows: none if they gain too little.
    """
    cv_fold = examples.cv_fold
    residual = examples.target - base
    row_weights: Floats = np.ones(len(examples))
    if examples.by_time:  # much will not recur: a window's level, one user's spree, one release's first fans
        residual = residual - (np.bincount(cv_fold, residual) / np.bincount(cv_fold))[cv_fold]
        row_weights = _independence_weights(examples)

    def fit(rows: Mask | slice, rounds: int, rate: float) -> Arrays:
        settings = TREE_SETTINGS | {"learning_rate": rate, "seed": seed}
        return fit_trees(features[rows], residual[rows], rounds, settings, weight=row_weights[rows])

    stage_size = int(np.clip(len(examples) // (400 * TREE_STAGES), 5, 25))
    corrections = np.zeros((TREE_STAGES, len(examples)), np.float32)
    for held_out in (cv_fold == one for one in np.unique(cv_fold)):
        trees = fit(~held_out, stage_size * TREE_STAGES, FOLD_RATE)
        held_out_features = features[held_out]
        for stage in range(TREE_STAGES):
            stage_trees = {name: array[stage * stage_size : (stage + 1) * stage_size] for name, array in trees.items()}
            corrections[stage:, held_out] += predict_trees(stage_trees, held_out_features)
    best = int(np.square(examples.target - linear - corrections).sum(axis=1).argmin())
    out_of_fold = linear + corrections[best]
    # Folds of users share passing effects, and flatter the trees. Windows do not, so there any gain will do.
    if not examples.gain(out_of_fold, linear).exceeds(0 if examples.by_time else 1):
        return out_of_fold, {}
    rounds = (best + 1) * stage_size * FOLD_RATE / FINAL_RATE
    if examples.by_time:  # the final fit has one more window than the folds had, and so can use more trees
        rounds *= (cv_fold.max() + 1) / cv_fold.max()
    return out_of_fold, fit(slice(None), round(rounds), FINAL_RATE)


def _independence_weights(examples: Examples) -> Floats:
    """Each row's weight: the inverse of the design effect of its user and item in its fold, with a mean of 1."""
    related_rows = np.zeros(len(examples))
    for codes in examples.user, examples.collect(lambda chunk: chunk.batch.pairs.item):
        _, group, sizes = np.unique(pair_keys(examples.cv_fold, codes), return_inverse=True, return_counts=True)
        related_rows += sizes[group] - 1
    weights = 1 / (1 + RESIDUAL_CORRELATION * related_rows)
    return weights / weights.mean()
