"""What the stacker sees of a pair: the members' signals for the linear blend, and further features for the trees.

Stored trees refer to features by position, so add one at the end of `tree_features`, never inside a helper.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recsys.arrays import Array, Arrays, Floats, Indices, Mask
from recsys.blending.fitted import FittedMembers
from recsys.blending.rating.segments import PairBatch
from recsys.core.events import History
from recsys.kernels.parallel import in_parallel, kernel
from recsys.kernels.simd import LANES, load, padded, repeat, store, total
from recsys.kernels.timeline import Positions, Timeline
from recsys.members.inputs import Pairs, Training
from recsys.members.parts.embeddings import SideInformation
from recsys.members.parts.levels import as_shares, count_levels, item_shares

CALIBRATION_SHRINKAGE = 20  # rows' worth of belief that a signal says nothing
SESSION_SCALES = [0, 1, 2, 4, 6]  # of the timeline's `TIME_SCALES`: from the same moment to the same week
MAX_GAP = 1e9  # seconds
EMBEDDING_RANK = 64
NEIGHBOUR_WINDOW = 256  # the entries of history that are compared with the item, on each side of the pair's moment
SESSION_SECONDS = 40  # ratings this close in time are taken to be made together
WEIGHTINGS = 5  # see `neighbour_sums`


def member_signals(batch: PairBatch, names: Sequence[str]) -> Floats:
    """Pairs by signals: a column for each member, standardised if it is on the scale, then one for the biases."""
    columns = []
    for name in names:
        output = batch.predict(name)
        columns.append(batch.scale.standard(output) if batch.fitted.rater(name).on_scale else output)
    return np.column_stack([*columns, batch.biases()])


def fit_calibration(signals: Floats, target: Floats) -> Floats:
    """Regress the biases' residual on each member's signal. Returns a row of slopes and a row of the signals' means."""
    members = signals[:, :-1].astype(float)
    residual = target - signals[:, -1]
    mean = members.mean(axis=0)
    slope = residual @ (members - mean) / ((len(residual) + CALIBRATION_SHRINKAGE) * members.var(axis=0) + 1e-12)
    return np.array([slope, mean], np.float32)


def calibrate(signals: Floats, on_scale: Sequence[bool], known: Mask | bool, calibration: Floats) -> Floats:
    """Turn the signals that are not `on_scale` into ratings, in place: the biases, plus a line in the signal.

    The line holds only for pairs whose user and item are `known`. The others get the biases alone.
    """
    for member in np.flatnonzero(np.logical_not(on_scale)):
        slope, mean = calibration[:, member]
        signals[:, member] = signals[:, -1] + np.where(known, slope, 0) * (signals[:, member] - mean)
    return signals


class UserRatings(NamedTuple):
    """The ratings that a batch's users have given. Every array has a value for each entry of `rated`."""

    rated: History
    rating: Floats
    expected: Floats  # the leader's prediction of the rating
    item_bias: Floats
    popularity: Floats  # the log of the item's number of ratings


def tree_features(batch: PairBatch, signals: Floats, linear: Floats, leader: str | None) -> Floats:
    """Pairs by features. Most ratings among them are relative to the `linear` blend's prediction.

    The `leader` is the member whose predictions tell which of the user's ratings were surprising.
    """
    given = _user_ratings(batch, leader)
    timeline = Timeline.from_times(given.rated.indptr, given.rated.time)
    positions = timeline.locate(batch.pairs.row, batch.pairs.time)
    columns = [
        linear,
        signals - linear[:, None],
        *_support_features(batch, given, linear),
        *_level_features(batch, given.rated, linear),
        *_adjacent_features(batch.pairs, given, positions, linear),
        *_session_features(batch, given, timeline, positions, linear),
        *_neighbour_features(batch, given, positions, linear, leader),
    ]
    return np.column_stack([column.astype(np.float32, copy=False) for column in columns])


def level_shares(fitted: FittedMembers) -> Arrays:
    """The `overall` share of each level of the scale, and each item's shares of the two ends, as `item_ends`."""

    def count(training: Training) -> Arrays:
        rated, scale = training.history.rated, training.rating_scale
        overall = as_shares(count_levels(np.zeros(len(rated), np.int32), 1, rated.rating, scale) + 1)
        return {"overall": overall, "item_ends": item_shares(rated, scale)[:, [0, -1]].copy()}

    return fitted.derive("rating_shares", count)


def item_embeddings(fitted: FittedMembers, leader: str | None) -> list[Floats]:
    """Unit vectors for the items: one set by who has them, and one by who likes them if the leader has such factors."""
    embeddings = [fitted.derive("rating_audiences", _embed_by_audience)["items"]]
    factors = fitted.rater(leader).item_factors(fitted.members[leader].state) if leader else None
    if factors is not None:
        embeddings.append(fitted.derive(f"rating_tastes_{leader}", lambda _: _normalised(factors))["items"])
    return embeddings


def _embed_by_audience(training: Training) -> Arrays:
    """Item embeddings from who has an event for each item, whatever they rated it."""
    _, blocks = SideInformation.of(training, "items").learn(EMBEDDING_RANK, 0, np.random.default_rng(0))
    block = blocks.get("touched")
    return _normalised(block.columns * block.strength ** (1 / 6) if block else np.zeros((training.n_items, 1)))


def _normalised(vectors: Floats) -> Arrays:
    width = vectors.shape[1]
    vectors = np.pad(np.ascontiguousarray(vectors, np.float32), ((0, 0), (0, padded(width) - width)))
    return {"items": vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + np.float32(1e-9))}


def _user_ratings(batch: PairBatch, leader: str | None) -> UserRatings:
    rated, scale, items = batch.query.history.rated, batch.scale, batch.items
    own_pairs = PairBatch(batch.fitted, batch.query, Pairs(rated.user, rated.item, rated.time))
    expected = scale.standard(own_pairs.predict(leader)) if leader else own_pairs.biases()
    popularity = np.log1p(items.count)[rated.item]
    return UserRatings(rated, scale.standard(rated.rating), expected, items.bias[rated.item], popularity)


def _support_features(batch: PairBatch, given: UserRatings, linear: Floats) -> list[Floats]:
    """How many ratings the user and the item have, how high and how scattered."""
    users, items, rated = batch.users, batch.items, given.rated
    mean, mean_square, popularity = (
        np.bincount(rated.user, values, rated.n_users) / rated.sizes.clip(min=1)
        for values in (given.rating, np.square(given.rating), given.popularity)
    )
    of_users = [users.count, users.bias, users.scatter, mean_square - mean**2, popularity]
    of_items = [items.count, items.bias, items.scatter, level_shares(batch.fitted)["item_ends"]]
    row, item = batch.pairs.row, batch.pairs.item
    return [*(column[row] for column in of_users), *(column[item] for column in of_items), mean[row] - linear]


def _level_features(batch: PairBatch, rated: History, linear: Floats) -> list[Floats]:
    """How often the user gives the scale's ends and the levels around the prediction, and where that would move it."""
    scale, overall = batch.scale, level_shares(batch.fitted)["overall"]
    levels = scale.standard(scale.levels)
    shares = as_shares(count_levels(rated.user, rated.n_users, rated.rating, scale) + 3 * overall)[batch.pairs.row]
    above = np.searchsorted(levels, linear).clip(max=len(levels) - 1)[:, None]
    below = (above - 1).clip(min=0)
    distance = levels - linear[:, None]
    closeness = np.exp(-2 * np.square(distance).clip(max=20))
    return [
        shares[:, [0, -1]],
        *(np.take_along_axis(table, at, axis=1) for table in (shares, shares.cumsum(axis=1)) for at in (below, above)),
        *((as_shares(closeness * habit) * distance).sum(axis=1) for habit in (shares, shares / overall)),
    ]


def _adjacent_features(pairs: Pairs, given: UserRatings, positions: Positions, linear: Floats) -> list[Floats]:
    """The user's ratings just before and just after the pair's moment, and how far into their history it lies."""
    first, sizes = given.rated.indptr[pairs.row], given.rated.sizes[pairs.row]
    ratings = np.append(given.rating, 0)[[positions.place - 1, positions.place]]
    return [
        positions.gaps.clip(max=MAX_GAP).T,
        np.where(np.isfinite(positions.gaps), ratings - linear, 0).T,
        (positions.place - first) / (sizes + 1),
        np.where(sizes > 0, pairs.time - np.append(given.rated.time, 0)[first], 0),
    ]


def _session_features(
    batch: PairBatch, given: UserRatings, timeline: Timeline, positions: Positions, linear: Floats
) -> list[Floats]:
    """How many ratings the user made around the pair's moment, how varied, how high, and of what sort of items."""

    def sum_around(values: Floats) -> Floats:
        return timeline.around(values, positions)[:, SESSION_SCALES]

    count, ratings = sum_around(np.ones_like(given.rating)), sum_around(given.rating)
    variance = (sum_around(np.square(given.rating)) - np.square(ratings) / (count + 1e-6) + 0.7) / (count + 0.5)
    compared = [
        (ratings, linear),
        (sum_around(given.expected), linear),
        (sum_around(given.item_bias), batch.items.bias[batch.pairs.item]),
        (sum_around(given.popularity), np.log1p(batch.items.count[batch.pairs.item])),
    ]
    return [count, variance, *((sums - count * own[:, None]) / (count + 0.5) for sums, own in compared)]


def _neighbour_features(
    batch: PairBatch, given: UserRatings, positions: Positions, linear: Floats, leader: str | None
) -> list[Floats]:
    """How much the user rated of similar items, and how far above the prediction, the leader's and the biases."""
    values = np.ones((len(given.rated), LANES), np.float32)  # the first column stays 1, and so sums the weights
    values[:, 1] = given.rating
    values[:, 2] = given.rating - given.expected
    values[:, 3] = given.rating - given.item_bias - batch.users.bias[given.rated.user]
    embeddings = item_embeddings(batch.fitted, leader)
    sums = np.hstack(
        [neighbour_sums(vectors, given.rated, values, batch.pairs, positions.place) for vectors in embeddings]
    )
    weight = sums[..., 0]
    sums[..., 1] -= weight * linear[:, None]
    return [weight, *(sums[..., column] / (weight + 0.2) for column in (1, 2, 3))]


def neighbour_sums(vectors: Floats, rated: History, values: Floats, pairs: Pairs, place: Indices) -> Floats:
    """Weighted sums of `values` over the user's entries near `place`: pairs by weightings by the values' columns.

    With s an entry's cosine similarity to the pair's item, at least 0.01, and n = (1 + |Δt| / SESSION_SECONDS)^−1.5,
    the weightings are s⁴, s¹², n·s², n·s⁶, and then s for the most similar entry alone.
    """
    sums = np.empty((len(pairs), WEIGHTINGS * LANES), np.float32)
    arguments = (rated.indptr, rated.item, rated.time, values, pairs.row, pairs.item, pairs.time, place)
    in_parallel(_sum_neighbours, len(pairs), vectors, *arguments, sums)
    return sums.reshape(len(pairs), WEIGHTINGS, LANES)


@kernel
def _sum_neighbours(
    start: int,
    stop: int,
    vectors: Array,
    indptr: Array,
    seen: Array,
    seen_time: Array,
    values: Array,
    row: Array,
    item: Array,
    time: Array,
    place: Array,
    sums: Array,
) -> None:
    for pair in range(start, stop):
        similar = very_similar = near = near_similar = most_similar = repeat(0)
        highest, pair_item = np.float32(0), item[pair]
        first = max(indptr[row[pair]], place[pair] - NEIGHBOUR_WINDOW)
        end = min(indptr[row[pair] + 1], place[pair] + NEIGHBOUR_WINDOW)
        for entry in range(np.uint64(first), np.uint64(end)):
            products = repeat(0)
            for k in range(0, vectors.shape[1], LANES):
                products = products + load(vectors, pair_item, k) * load(vectors, seen[entry], k)
            cosine = max(total(products), np.float32(0.01))
            value = load(values, entry, 0)
            if cosine > highest:
                highest, most_similar = cosine, repeat(cosine) * value
            square = cosine * cosine
            nearness = np.float32(SESSION_SECONDS / (SESSION_SECONDS + abs(seen_time[entry] - time[pair])))
            fourth = square * square
            timely = nearness * np.sqrt(nearness) * square
            similar = similar + repeat(fourth) * value
            very_similar = very_similar + repeat(fourth * fourth * fourth) * value
            near = near + repeat(timely) * value
            near_similar = near_similar + repeat(timely * fourth) * value
        store(sums, pair, 0, similar)
        store(sums, pair, LANES, very_similar)
        store(sums, pair, 2 * LANES, near)
        store(sums, pair, 3 * LANES, near_similar)
        store(sums, pair, 4 * LANES, most_similar)
