"""90% intervals by normalised conformal prediction (Lei et al. 2018), calibrated on out-of-fold errors.

The width is a product of the user's factor, the item's and the segment's, and is calibrated apart for light and heavy
users. The two ends are calibrated apart along the scale, since errors are lopsided near its ends.

On a scale of a few levels, such as stars, an interval from 2.01 to 4.99 holds only 3 and 4. Ends that ignore the levels
can be right on average, and still miss a quarter of the ratings at one prediction and none at the next. So there an
interval takes in whole levels, the likeliest first, until it comes nearest to 90% (adaptive prediction sets).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from recsys.arrays import Floats, Indices
from recsys.blending.rating.examples import Examples
from recsys.blending.rating.segments import PairBatch, Segment, Statistics
from recsys.members.inputs import Scale

COVERAGE = 0.9
NORMAL_END = 1.645  # that share of a normal distribution lies within so many standard deviations
CELLS = 64  # the scale is cut into so many equal parts
MAX_BINS, BIN_ROWS = 12, 1000  # for the errors' quantiles along the scale
PRIOR_SLOPES = np.array([-0.4, 0.7, 0.3, 0.4, 0.3])  # see `Intervals.slopes`
MIN_SLOPES = [-np.inf, 0, 0.1, 0, 0.1]
PRIOR_ROWS = 20  # rows' worth of belief in the prior slopes, and in normal errors

STAR_ROWS, ON_LEVELS = 200, 0.99  # intervals end at levels given so many ratings, with that share on the scale's levels
WIDTH_EDGES = np.geomspace(0.05, 5, 193)  # between the bins of width in `Intervals.stars`
WIDTHS = np.sqrt(WIDTH_EDGES[1:] * WIDTH_EDGES[:-1])
NORMAL_LOGIT = np.array([0, 0.5, 0])  # the weights of `_level_probabilities` that give a normal distribution
LOGIT_PENALTY = 5  # on a weight's squared distance from those


class Errors(NamedTuple):
    """Held-out ratings and their out-of-fold predictions. Every array has an entry for each rating."""

    rating: Floats  # on the original scale
    error: Floats  # the rating less its prediction, in standard units
    position: Floats  # of the prediction on the scale, from 0 to 1
    segment: Indices
    user: Indices
    user_terms: Floats  # a row of `_variance_terms`
    item_terms: Floats

    @classmethod
    def of(cls, segment: Segment, examples: Examples, out_of_fold: Floats) -> Self:
        prediction = out_of_fold.clip(examples.low, examples.high)
        return cls(
            examples.collect(lambda chunk: chunk.rating),
            examples.target - prediction,
            (prediction - examples.low) / np.maximum(examples.high - examples.low, 1e-9),
            np.full(len(examples), segment),
            examples.user,
            examples.collect(lambda chunk: _variance_terms(chunk.batch.users)[chunk.batch.pairs.row]),
            examples.collect(lambda chunk: _variance_terms(chunk.batch.items)[chunk.batch.pairs.item]),
        )


@dataclass(frozen=True)
class Intervals:
    """How far a rating may lie from its prediction. It has either `ends` or `stars`. The fields' names are stored."""

    slopes: Floats  # of the errors' log variance: an intercept, then for the user's and the item's `_variance_terms`
    factors: Floats  # of the width, by segment
    activity: Floats | None = None  # see `_fit_activity`; a default blend has none, nor has one of format 1
    ends: Floats | None = None  # the lower and the upper end, as multiples of the width, by cell
    stars: Floats | None = None  # the lower and the upper end, as ratings, by width and cell

    @classmethod
    def fit(cls, by_segment: list[Errors], scale: Scale) -> Self:
        errors = Errors(*map(np.concatenate, zip(*by_segment, strict=True)))
        terms = np.column_stack([np.ones(len(errors.user), np.float32), errors.user_terms, errors.item_terms])
        slopes = _fit_log_variance(np.square(errors.error), terms)
        width = np.exp(terms @ slopes / 2)
        ends = stars = None
        if len(errors.rating) >= STAR_ROWS and np.isin(errors.rating, scale.levels).mean() >= ON_LEVELS:
            stars, needed_width = _fit_stars(errors, width, scale)
        else:
            ends = _fit_ends(errors.error / width, errors.position)
            needed_width = (errors.error / ends[:, _cell(errors.position)]).max(axis=0)
        conformity = needed_width / width
        factors = np.array([_covering_factor(conformity[errors.segment == one]) for one in Segment], np.float32)
        activity = _fit_activity(conformity / factors[errors.segment], errors)
        return cls(slopes.astype(np.float32), factors, activity, ends, stars)

    @classmethod
    def default(cls) -> Self:
        """The intervals where there are no errors to go by: those of a normal distribution, of the usual size."""
        factors = np.full(len(Segment), _covering_factor(np.empty(0)), np.float32)
        return cls(PRIOR_SLOPES.astype(np.float32), factors, ends=_fit_ends(np.empty(0), np.empty(0)))

    def bounds(self, batch: PairBatch, prediction: Floats) -> tuple[Floats, Floats]:
        """The lower and the upper end for each pair. They and the `prediction` are on the original scale."""
        scale, user_terms = batch.scale, _variance_terms(batch.users)
        users = np.exp((self.slopes[0] + user_terms @ self.slopes[1:3]) / 2)
        if self.activity is not None:
            users *= np.interp(user_terms[:, 1], *self.activity)
        items = np.exp(_variance_terms(batch.items) @ self.slopes[3:] / 2)
        width = users.take(batch.pairs.row) * items.take(batch.pairs.item) * self.factors.take(batch.segment)
        cell = _cell((prediction - scale.low) / (scale.high - scale.low or 1))
        if self.ends is not None:
            lower, upper = (prediction + scale.spread * width * end.take(cell) for end in self.ends)
        else:
            assert self.stars is not None
            entry = _width_bin(width) * CELLS + cell
            lowest, highest = (end.take(entry, mode="clip") for end in self.stars)
            lower, upper = np.minimum(lowest, prediction), np.maximum(highest, prediction)
        return lower.clip(scale.low, scale.high), upper.clip(scale.low, scale.high)


def _variance_terms(statistics: Statistics) -> Floats:
    """Two columns: each user's or item's log scatter, and its sparsity, which falls from 1 as it gains ratings."""
    return np.column_stack([np.log(statistics.scatter), (1 + statistics.count) ** -0.5])


def _cell(position: Floats) -> Indices:
    return (position * CELLS).astype(np.intp).clip(0, CELLS - 1)


def _width_bin(width: Floats) -> Indices:
    log_step = float(np.log(WIDTH_EDGES[1] / WIDTH_EDGES[0]))
    return (np.log(width.clip(float(WIDTHS[0]), float(WIDTHS[-1])) / float(WIDTH_EDGES[0])) / log_step).astype(np.intp)


def _normal_errors() -> Floats:
    """The sizes of `PRIOR_ROWS` errors as a standard normal distribution would have them."""
    from scipy.special import ndtri

    return ndtri(np.linspace(0.5, 1, PRIOR_ROWS + 1)[:-1] + 0.25 / PRIOR_ROWS)


def _covering_factor(conformity: Floats) -> float:
    """The factor of the width that covers the right share of the rows, given the least that would cover each."""
    return float(np.quantile(np.append(conformity, _normal_errors() / NORMAL_END), COVERAGE))


def _fit_log_variance(squared_errors: Floats, terms: Floats) -> Floats:
    """Maximise the normal likelihood of the errors, with a variance that is log-linear in the terms."""
    from scipy.optimize import minimize

    terms = terms.astype(float)

    def loss(slopes: Floats) -> tuple[float, Floats]:
        log_variance, from_prior = terms @ slopes, slopes - PRIOR_SLOPES
        ratios = squared_errors * np.exp(-log_variance.clip(-20, 20))
        total = (log_variance + ratios).sum() + PRIOR_ROWS * from_prior @ from_prior / 2
        gradient = (1 - ratios) @ terms + PRIOR_ROWS * from_prior
        return total / (len(terms) + PRIOR_ROWS), gradient / (len(terms) + PRIOR_ROWS)

    return minimize(loss, PRIOR_SLOPES, jac=True, bounds=[(least, None) for least in MIN_SLOPES]).x


def _fit_activity(conformity: Floats, errors: Errors) -> Floats:
    """A further factor of the width for each third of the known users' rows, from heavy users to light ones.

    Returns a row with each third's median sparsity, and a row of factors. Both end in 1, for users with no ratings.
    """
    sparsity = errors.user_terms[:, 1]
    known = np.flatnonzero(sparsity < 1)
    third = np.searchsorted(np.quantile(sparsity[known], [1 / 3, 2 / 3]), sparsity[known]) if len(known) else known
    points = []
    for rows in (known[third == one] for one in np.unique(third)):
        users = len(np.unique(errors.user[rows]))
        points.append((np.median(sparsity[rows]), _covering_factor(conformity[rows]) ** (users / (users + PRIOR_ROWS))))
    return np.array([*points, (1, 1)], np.float32).T.copy()


def _fit_ends(scaled_errors: Floats, position: Floats) -> Floats:
    """The errors' two tail quantiles for each cell, joined by straight lines between equally full bins."""
    bins = np.array_split(np.argsort(position), np.clip(len(position) // BIN_ROWS, 1, MAX_BINS))
    tail = (1 - COVERAGE) / 2
    prior = np.concatenate([_normal_errors()[::2], -_normal_errors()[1::2]])
    low, high = np.transpose([np.quantile(np.append(scaled_errors[rows], prior), [tail, 1 - tail]) for rows in bins])
    middles = [position[rows].sum() / max(len(rows), 1) for rows in bins]
    cells = (np.arange(CELLS) + 0.5) / CELLS
    ends = np.interp(cells, middles, low).clip(max=-0.05), np.interp(cells, middles, high).clip(min=0.05)
    return np.array(ends, np.float32)


def _fit_stars(errors: Errors, width: Floats, scale: Scale) -> tuple[Floats, Floats]:
    """The table `Intervals.stars`, and for each rating the least width at which the table covers it."""
    level, cell = scale.level(errors.rating), _cell(errors.position)
    counts = np.zeros((len(WIDTHS), CELLS, len(scale.levels)))
    np.add.at(counts, (_width_bin(width), cell, level), 1)
    middles = scale.low + (scale.high - scale.low) * (np.arange(CELLS) + 0.5) / CELLS
    probability = _level_probabilities(scale.standard(scale.levels), scale.standard(middles), counts)
    of_likelier_levels = (probability[..., None, :] > probability[..., None]) @ probability[..., None]
    taken = of_likelier_levels[..., 0] + probability / 2 < COVERAGE
    taken[-1] = True
    taken = np.logical_or.accumulate(taken)  # a larger width never gives a narrower interval
    lowest, highest = taken.argmax(axis=2), len(scale.levels) - 1 - taken[..., ::-1].argmax(axis=2)
    levels = np.arange(len(scale.levels))
    first_covering = ((lowest[..., None] <= levels) & (levels <= highest[..., None])).argmax(axis=0)
    return scale.levels[np.array([lowest, highest])], WIDTH_EDGES[first_covering[cell, level]]


def _level_probabilities(levels: Floats, predictions: Floats, counts: Floats) -> Floats:
    """Smooth the `counts`, by width, cell and level, into probabilities. `predictions` has each cell's middle.

    It is a conditional logit: each level has its own appeal, which falls with its distance from the prediction.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    distance = np.abs(levels - predictions[:, None]) / WIDTHS[:, None, None]
    tilt = np.broadcast_to(levels * predictions[:, None], distance.shape)
    terms = np.stack([tilt, -np.square(distance), -distance], axis=-1)
    prior = np.concatenate([NORMAL_LOGIT, np.zeros(len(levels))])
    occupied = counts.any(axis=2)
    seen, seen_terms, rows = counts[occupied], terms[occupied], counts.sum()

    def log_probabilities(weights: Floats, terms: Floats) -> Floats:
        return log_softmax(terms @ weights[: len(NORMAL_LOGIT)] + weights[len(NORMAL_LOGIT) :], axis=-1)

    def loss(weights: Floats) -> tuple[float, Floats]:
        logs, from_prior = log_probabilities(weights, seen_terms), weights - prior
        excess = np.exp(logs) * seen.sum(axis=1, keepdims=True) - seen
        gradient = np.concatenate([np.einsum("nl,nlt->t", excess, seen_terms), excess.sum(axis=0)])
        total = LOGIT_PENALTY * from_prior @ from_prior / 2 - (seen * logs).sum()
        return total / rows, (gradient + LOGIT_PENALTY * from_prior) / rows

    limits = [(0, None)] * len(NORMAL_LOGIT) + [(None, None)] * len(levels)
    return np.exp(log_probabilities(minimize(loss, prior, jac=True, bounds=limits).x, terms))
