"""Intervals on a scale of a few levels, such as stars.

There an interval from 2.01 to 4.99 holds only 3 and 4. Ends that ignore the levels can be right on average, and still
miss a quarter of the ratings at one prediction and none at the next. So these intervals take in whole levels, the
likeliest first, until they come nearest to the share that they should hold (adaptive prediction sets). The result is a
table, by the prediction's cell and the expected size of its error.
"""

import numpy as np

from recsys.arrays import Array

EDGES = np.geomspace(0.05, 5, 193)  # between the table's rows: sizes of error, in standard units
WIDTHS = np.sqrt(EDGES[1:] * EDGES[:-1])
NORMAL = np.array([0, 0.5, 0])  # the weights of `_chances` that give a normal distribution
BELIEF = 5  # the penalty on a weight's squared distance from those


def fit_table(levels: Array, predictions: Array, counts: Array, coverage: float) -> Array:
    """The numbers of the lowest and highest level to take in: two ends by widths by cells.

    Args:
        levels: The scale's levels, ascending, in standard units.
        predictions: The prediction in the middle of each cell, in standard units.
        counts: How often each level was given: widths by cells by levels.
        coverage: The share of ratings that an interval should hold.
    """
    chances = _chances(levels, predictions, counts)
    likelier = (chances[..., None, :] > chances[..., None]) @ chances[..., None]
    taken = likelier[..., 0] + chances / 2 < coverage
    taken[-1] = True
    taken = np.logical_or.accumulate(taken)  # a larger error never gives a narrower interval
    return np.array([taken.argmax(axis=2), len(levels) - 1 - taken[..., ::-1].argmax(axis=2)])


def nearest_width(width: Array) -> Array:
    """The row of the table that each width falls in."""
    steps = np.log(width.clip(float(WIDTHS[0]), float(WIDTHS[-1])) / float(EDGES[0])) / float(
        np.log(EDGES[1] / EDGES[0])
    )
    return steps.astype(np.intp)


def _chances(levels: Array, predictions: Array, counts: Array) -> Array:
    """A conditional logit: each level has its own appeal, which falls with its distance from the prediction."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    distance = np.abs(levels - predictions[:, None]) / WIDTHS[:, None, None]
    tilt = np.broadcast_to(levels * predictions[:, None], distance.shape)
    terms = np.stack([tilt, -np.square(distance), -distance], axis=-1)
    prior = np.concatenate([NORMAL, np.zeros(len(levels))])
    occupied = counts.any(axis=2)
    seen, seen_terms, rows = counts[occupied], terms[occupied], counts.sum()

    def log_chances(weights: Array, terms: Array) -> Array:
        return log_softmax(terms @ weights[: len(NORMAL)] + weights[len(NORMAL) :], axis=-1)

    def loss(weights: Array) -> tuple[float, Array]:
        logs, away = log_chances(weights, seen_terms), weights - prior
        excess = np.exp(logs) * seen.sum(axis=1, keepdims=True) - seen
        gradient = np.concatenate([np.einsum("nl,nlt->t", excess, seen_terms), excess.sum(axis=0)])
        return (BELIEF * away @ away / 2 - (seen * logs).sum()) / rows, (gradient + BELIEF * away) / rows

    limits = [(0, None)] * len(NORMAL) + [(None, None)] * len(levels)
    return np.exp(log_chances(minimize(loss, prior, jac=True, bounds=limits).x, terms))
