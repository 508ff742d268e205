"""90% intervals by normalised conformal prediction (Lei et al. 2018), from errors on rows that were not fitted on.

The width is a product of the user's factor, the item's and the situation's. The two ends are calibrated apart along
the scale, since errors are lopsided near its ends.
"""

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.blending.rating.questions import Questions, Situation

COVERAGE = 0.9
NORMAL_END = 1.645  # that share of a normal distribution lies within so many standard deviations
CELLS = 64  # equal parts of the scale
MOST_BINS, BIN_ROWS = 12, 1000
# The log of the variance: a constant, then the user's and the item's log scatter and lack of ratings.
EXPECTED = np.array([-0.4, 0.7, 0.3, 0.4, 0.3])
LEAST = [-np.inf, 0, 0.1, 0, 0.1]
DOUBT = 20  # rows' worth of belief in those, and in normal errors


def doubts(questions: Questions) -> Array:
    """What the width depends on, for each pair."""
    users, items = _doubts(questions.users)[questions.pairs.row], _doubts(questions.items)[questions.pairs.item]
    return np.column_stack([np.ones(len(users), np.float32), users, items])


def calibrate(error: Array, place: Array, situation: Array, doubt: Array) -> Arrays:
    """`error` is the rating less its prediction, in standard units; `place` is the prediction's, from 0 to 1."""
    slopes = _fit_variance(np.square(error), doubt)
    z = error / np.exp(doubt @ slopes / 2)
    ends = _fit_ends(z, place)
    stretch = (z / ends[:, _cell(place)]).max(axis=0)
    prior = _normal() / NORMAL_END
    factors = [np.quantile(np.append(stretch[situation == one], prior), COVERAGE) for one in Situation]
    return {"slopes": slopes.astype(np.float32), "ends": ends, "factors": np.array(factors, np.float32)}


def bounds(calibration: Arrays, questions: Questions, prediction: Array) -> tuple[Array, Array]:
    scale, slopes, pairs = questions.scale, calibration["slopes"], questions.pairs
    users = scale.spread * np.exp((slopes[0] + _doubts(questions.users) @ slopes[1:3]) / 2)
    items = np.exp(_doubts(questions.items) @ slopes[3:] / 2)
    width = users.take(pairs.row) * items.take(pairs.item) * calibration["factors"].take(questions.situation)
    cell = _cell((prediction - scale.low) / (scale.high - scale.low or 1))
    lower, upper = ((prediction + width * end.take(cell)).clip(scale.low, scale.high) for end in calibration["ends"])
    return lower, upper


def _cell(place: Array) -> Array:
    return (place * CELLS).astype(np.intp).clip(0, CELLS - 1)


def _doubts(statistics: Arrays) -> Array:
    return np.column_stack([np.log(statistics["scatter"]), (1 + statistics["count"]) ** -0.5])


def _normal() -> Array:
    """Sizes of errors as a normal distribution would have them."""
    from scipy.special import ndtri

    return ndtri(np.linspace(0.5, 1, DOUBT + 1)[:-1] + 0.25 / DOUBT)


def _fit_variance(squares: Array, doubt: Array) -> Array:
    """The normal likelihood of the errors, with a log-linear variance."""
    from scipy.optimize import minimize

    doubt = doubt.astype(float)

    def loss(slopes: Array) -> tuple[float, Array]:
        logs, away = doubt @ slopes, slopes - EXPECTED
        ratios = squares * np.exp(-logs.clip(-20, 20))
        total, gradient = (logs + ratios).sum() + DOUBT * away @ away / 2, (1 - ratios) @ doubt + DOUBT * away
        return total / (len(logs) + DOUBT), gradient / (len(logs) + DOUBT)

    return minimize(loss, EXPECTED, jac=True, bounds=[(least, None) for least in LEAST]).x


def _fit_ends(z: Array, place: Array) -> Array:
    """The two tail quantiles for each cell, joined by straight lines between equally full bins."""
    bins = np.array_split(np.argsort(place), np.clip(len(z) // BIN_ROWS, 1, MOST_BINS))
    tail, prior = (1 - COVERAGE) / 2, np.concatenate([_normal()[::2], -_normal()[1::2]])
    low, high = np.transpose([np.quantile(np.append(z[rows], prior), [tail, 1 - tail]) for rows in bins])
    middles, cells = [place[rows].sum() / max(len(rows), 1) for rows in bins], (np.arange(CELLS) + 0.5) / CELLS
    ends = np.interp(cells, middles, low).clip(max=-0.05), np.interp(cells, middles, high).clip(min=0.05)
    return np.array(ends, np.float32)
