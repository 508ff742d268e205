"""90% intervals by normalised conformal prediction (Lei et al. 2018), from errors on rows that were not fitted on.

The width is a product of the user's factor, the item's and the situation's, and is calibrated apart for light and
heavy users. The two ends are calibrated apart along the scale, since errors are lopsided near its ends. On a scale of
a few levels they are levels: see `stars`.
"""

from typing import NamedTuple

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.blending.rating import stars
from recsys.blending.rating.questions import Questions, Situation
from recsys.members.inputs import Scale

COVERAGE = 0.9
NORMAL_END = 1.645  # that share of a normal distribution lies within so many standard deviations
CELLS = 64  # equal parts of the scale
MOST_BINS, BIN_ROWS = 12, 1000
STAR_ROWS, ON_LEVELS = 200, 0.99  # intervals end at levels given so many ratings, with that share on the scale's levels
# The log of the variance: a constant, then the user's and the item's log scatter and lack of ratings.
EXPECTED = np.array([-0.4, 0.7, 0.3, 0.4, 0.3])
LEAST = [-np.inf, 0, 0.1, 0, 0.1]
DOUBT = 20  # rows' worth of belief in those, and in normal errors


class Errors(NamedTuple):
    """Held-out ratings and their cross-fitted predictions. Every array has an entry for each rating."""

    rating: Array
    error: Array  # the rating less its prediction, in standard units
    place: Array  # the prediction's on the scale, from 0 to 1
    situation: Array
    user: Array
    doubt: Array  # a row of `doubts`


def doubts(questions: Questions) -> Array:
    """What the width depends on, for each pair."""
    users, items = _doubts(questions.users)[questions.pairs.row], _doubts(questions.items)[questions.pairs.item]
    return np.column_stack([np.ones(len(users), np.float32), users, items])


def calibrate(errors: Errors, scale: Scale) -> Arrays:
    """All that `bounds` needs: `slopes`, `factors`, `activity`, and either `ends` or, for a few levels, `stars`."""
    slopes = _fit_variance(np.square(errors.error), errors.doubt)
    width, rating = np.exp(errors.doubt @ slopes / 2), errors.rating
    if len(rating) >= STAR_ROWS and np.isin(rating, scale.levels).mean() >= ON_LEVELS:
        name, (table, needed) = "stars", _fit_stars(rating, errors.place, width, scale)
    else:
        name, table = "ends", _fit_ends(errors.error / width, errors.place)
        needed = (errors.error / table[:, _cell(errors.place)]).max(axis=0)
    stretch = needed / width
    factors = np.array([_enough(stretch[errors.situation == one]) for one in Situation], np.float32)
    activity = _fit_activity(stretch / factors[errors.situation], errors)
    return {"slopes": slopes.astype(np.float32), "factors": factors, "activity": activity, name: table}


def uncalibrated() -> Arrays:
    """The same where there are no errors to go by: those of a normal distribution, of the usual size."""
    factors = np.full(len(Situation), _enough(np.empty(0)), np.float32)
    return {"slopes": EXPECTED.astype(np.float32), "factors": factors, "ends": _fit_ends(np.empty(0), np.empty(0))}


def bounds(calibration: Arrays, questions: Questions, prediction: Array) -> tuple[Array, Array]:
    """The lower and upper end for each of the pairs, whose ratings are predicted as `prediction`."""
    scale, slopes, pairs = questions.scale, calibration["slopes"], questions.pairs
    user_doubts = _doubts(questions.users)
    users = np.exp((slopes[0] + user_doubts @ slopes[1:3]) / 2)
    if "activity" in calibration:  # an uncalibrated blend has none, nor has one of format 1
        users *= np.interp(user_doubts[:, 1], *calibration["activity"])
    items = np.exp(_doubts(questions.items) @ slopes[3:] / 2)
    width = users.take(pairs.row) * items.take(pairs.item) * calibration["factors"].take(questions.situation)
    cell = _cell((prediction - scale.low) / (scale.high - scale.low or 1))
    if "stars" in calibration:
        entry = stars.nearest_width(width) * CELLS + cell
        lowest, highest = (end.take(entry, mode="clip") for end in calibration["stars"])
        lower, upper = np.minimum(lowest, prediction), np.maximum(highest, prediction)
    else:
        lower, upper = (prediction + scale.spread * width * end.take(cell) for end in calibration["ends"])
    return lower.clip(scale.low, scale.high), upper.clip(scale.low, scale.high)


def _enough(stretch: Array) -> float:
    """The factor that covers the right share of the rows, given the least that would cover each."""
    return float(np.quantile(np.append(stretch, _normal() / NORMAL_END), COVERAGE))


def _fit_activity(stretch: Array, errors: Errors) -> Array:
    """A further factor for each third of the known users' rows, from heavy users to light ones.

    Returns a row with the middle of each third, as a lack of ratings, and a row of factors. A stranger's is 1.
    """
    lack = errors.doubt[:, 2]
    known = np.flatnonzero(lack < 1)
    third = np.searchsorted(np.quantile(lack[known], [1 / 3, 2 / 3]), lack[known]) if len(known) else known
    points = []
    for rows in (known[third == one] for one in np.unique(third)):
        users = len(np.unique(errors.user[rows]))
        points.append((np.median(lack[rows]), _enough(stretch[rows]) ** (users / (users + DOUBT))))
    return np.array([*points, (1, 1)], np.float32).T.copy()


def _fit_stars(rating: Array, place: Array, width: Array, scale: Scale) -> tuple[Array, Array]:
    """The two ends as ratings, by widths and cells; and for each row, the least width at which they cover it."""
    levels, level, cell = scale.levels, scale.level(rating), _cell(place)
    counts = np.zeros((len(stars.WIDTHS), CELLS, len(levels)))
    np.add.at(counts, (stars.nearest_width(width), cell, level), 1)
    middles = scale.low + (scale.high - scale.low) * (np.arange(CELLS) + 0.5) / CELLS
    ends = stars.fit_table(scale.standard(levels), scale.standard(middles), counts, COVERAGE)
    numbers = np.arange(len(levels))
    first = ((ends[0, ..., None] <= numbers) & (numbers <= ends[1, ..., None])).argmax(axis=0)
    return levels[ends], stars.EDGES[first[cell, level]]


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
