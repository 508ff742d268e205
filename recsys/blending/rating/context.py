"""What the trees see of a pair. Ratings are in standard units, and mostly relative to the linear blend."""

from typing import NamedTuple

import numpy as np

from recsys.arrays import Array, Arrays
from recsys.blending.fitted import FittedMembers
from recsys.blending.rating import kin
from recsys.blending.rating.questions import Questions
from recsys.core.events import History
from recsys.kernels.simd import LANES
from recsys.kernels.timeline import Stops, Timeline
from recsys.members.inputs import Pairs, Training
from recsys.members.parts.levels import as_shares, count_levels, item_shares

SPANS_SEEN = [0, 1, 2, 4, 6]  # of the timeline's: from the same moment to the same week
LONG_AGO = 1e9  # seconds


class Past(NamedTuple):
    """The asking users' ratings, with a number for each entry."""

    rated: History
    rating: Array
    expected: Array  # by the leading member
    quality: Array  # the item's bias
    fame: Array  # the log of the item's number of ratings


def context(questions: Questions, signals: Array, linear: Array, leader: str | None) -> Array:
    """Pairs by features. `leader` is the member that tells which of the user's ratings were surprising."""
    past = _past(questions, leader)
    timeline = Timeline.of(past.rated)
    stops = timeline.locate(questions.pairs.row, questions.pairs.time)
    columns = [
        linear,
        signals - linear[:, None],
        *_support(questions, past, linear),
        *_levels(questions, past.rated, linear),
        *_adjacent(questions.pairs, past, stops, linear),
        *_sittings(questions, past, timeline, stops, linear),
        *_kin(questions, past, stops, linear, leader),
    ]
    return np.column_stack([column.astype(np.float32, copy=False) for column in columns])


def prepare(fitted: FittedMembers, leader: str | None) -> None:
    """Derive all that `context` needs from the training rows, so that it is stored with the model."""
    kin.likenesses(fitted, leader)
    _shares(fitted)


def _shares(fitted: FittedMembers) -> Arrays:
    return fitted.derive("rating_shares", _count_shares)


def _count_shares(training: Training) -> Arrays:
    rated, scale = training.history.rated, training.rating_scale
    overall = as_shares(count_levels(np.zeros(len(rated), np.int32), 1, rated.rating, scale) + 1)
    return {"overall": overall, "item_ends": item_shares(rated, scale)[:, [0, -1]].copy()}


def _past(questions: Questions, leader: str | None) -> Past:
    rated, scale, items = questions.query.history.rated, questions.scale, questions.items
    own = Questions(questions.fitted, questions.query, Pairs(rated.user, rated.item, rated.time))
    expected = scale.standard(own.ask(leader)) if leader else own.biases()
    fame = np.log1p(items["count"])[rated.item]
    return Past(rated, scale.standard(rated.rating), expected, items["bias"][rated.item], fame)


def _support(questions: Questions, past: Past, linear: Array) -> list[Array]:
    """How many ratings the user and the item have, how high and how scattered."""
    row, item, rated = questions.pairs.row, questions.pairs.item, past.rated
    users, items, item_ends = questions.users, questions.items, _shares(questions.fitted)["item_ends"]
    mean, square, fame = (
        np.bincount(rated.user, values, rated.n_users) / rated.sizes.clip(min=1)
        for values in (past.rating, np.square(past.rating), past.fame)
    )
    return [
        *(column[row] for column in (users["count"], users["bias"], users["scatter"], square - mean**2, fame)),
        *(column[item] for column in (items["count"], items["bias"], items["scatter"], item_ends)),
        mean[row] - linear,
    ]


def _levels(questions: Questions, rated: History, linear: Array) -> list[Array]:
    """How the user uses the scale around the estimate, and where that would move it."""
    scale, overall = questions.scale, _shares(questions.fitted)["overall"]
    levels = scale.standard(scale.levels)
    shares = as_shares(count_levels(rated.user, rated.n_users, rated.rating, scale) + 3 * overall)
    shares, distance = shares[questions.pairs.row], levels - linear[:, None]
    above = np.searchsorted(levels, linear).clip(max=len(levels) - 1)[:, None]
    under = (above - 1).clip(min=0)
    closeness = np.exp(-2 * np.square(distance).clip(max=20))
    return [
        shares[:, [0, -1]],
        *(np.take_along_axis(table, at, axis=1) for table in (shares, shares.cumsum(axis=1)) for at in (under, above)),
        *((as_shares(closeness * habit) * distance).sum(axis=1) for habit in (shares, shares / overall)),
    ]


def _adjacent(pairs: Pairs, past: Past, stops: Stops, linear: Array) -> list[Array]:
    """The ratings just before and just after, and where in the user's history the moment lies."""
    first, sizes = past.rated.indptr[pairs.row], past.rated.sizes[pairs.row]
    ratings = np.append(past.rating, 0)[[stops.place - 1, stops.place]]
    return [
        stops.gaps.clip(max=LONG_AGO).T,
        np.where(np.isfinite(stops.gaps), ratings - linear, 0).T,
        (stops.place - first) / (sizes + 1),
        (pairs.time - np.append(past.rated.time, 0)[first]) * (sizes > 0),
    ]


def _sittings(questions: Questions, past: Past, timeline: Timeline, stops: Stops, linear: Array) -> list[Array]:
    """How many ratings were made around that moment, how high, how varied, and of what sort of items."""

    def around(values: Array) -> Array:
        return timeline.around(values, stops)[:, SPANS_SEEN]

    items, item = questions.items, questions.pairs.item
    count, ratings = around(np.ones_like(past.rating)), around(past.rating)
    variance = (around(np.square(past.rating)) - np.square(ratings) / (count + 1e-6) + 0.7) / (count + 0.5)
    compared = [
        (ratings, linear),
        (around(past.expected), linear),
        (around(past.quality), items["bias"][item]),
        (around(past.fame), np.log1p(items["count"][item])),
    ]
    return [count, variance, *((sums - count * own[:, None]) / (count + 0.5) for sums, own in compared)]


def _kin(questions: Questions, past: Past, stops: Stops, linear: Array, leader: str | None) -> list[Array]:
    """How much the user rated of like items, and how far above the estimate, the leader's, and the biases."""
    values = np.ones((len(past.rated), LANES), np.float32)
    values[:, 1], values[:, 2] = past.rating, past.rating - past.expected
    values[:, 3] = past.rating - past.quality - questions.users["bias"][past.rated.user]
    given = past.rated, values, questions.pairs, stops.place
    sums = np.hstack([kin.weighed(vectors, *given) for vectors in kin.likenesses(questions.fitted, leader)])
    weight = sums[..., 0]
    sums[..., 1] -= weight * linear[:, None]
    return [weight, *(sums[..., column] / (weight + 0.2) for column in (1, 2, 3))]
