"""Negative feedback: what returns leave of purchases, and which items a user has rejected.

Both are worked out from the events of one fold, so a later return or dislike changes nothing before the fold's cut.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from recsys.arrays import Array, Floats, Indices, Mask
from recsys.core.events import Events
from recsys.kernels.parallel import kernel

MAX_WEIGHT = 4.0


def count_weights(counts: Floats) -> Floats:
    """The weight of so many units: 1 + log₁₀(count), capped so that no bulk order outweighs many people."""
    return np.minimum(1 + np.log10(np.maximum(counts, 1)), MAX_WEIGHT)


def pair_keys(user: Indices, item: Indices) -> Indices:
    """One integer for each user-item pair."""
    return user.astype(np.int64) << 32 | item


def apply_returns(events: Events) -> Events:
    """The events once each return has undone its pair's latest earlier units.

    A purchase weighs as much as the units that it keeps, and is dropped if it keeps none. A return stays, as a
    dislike, only if the user keeps no unit of the item. A row with a rating is never dropped.
    """
    units = events.units
    events = replace(events, units=None)
    if units is None or not (returns := units < 0).any():
        return events
    # Only the purchases and returns of pairs that have a return can change.
    rows = np.flatnonzero((units != 0) & np.isin(events.user, events.user[returns]))
    pair = pair_keys(events.user[rows], events.item[rows])
    affected = np.isin(pair, pair[returns[rows]])
    rows, pair = rows[affected], pair[affected]
    left = units_kept(pair, events.time[rows], units[rows])
    rejecting = returns[rows] & ~np.isin(pair, pair[left > 0])
    weight = events.weight.copy()
    reduced = weight[rows] * count_weights(left) / count_weights(units[rows])
    weight[rows] = np.select([rejecting, left > 0], [weight[rows], reduced], 1)
    kept = np.ones(len(events), bool)
    kept[rows] = (left > 0) | rejecting | ~np.isnan(events.rating[rows])
    return replace(events, weight=weight)[kept]


def units_kept(pair: Indices, time: Floats, units: Floats) -> Floats:
    """The units that each purchase keeps. A return has negative units, and follows a purchase of the same moment."""
    order = np.lexsort([units < 0, time, pair])
    kept = np.empty(len(units))
    kept[order] = _undo(pair[order], units[order].astype(np.float64))
    return kept


def split_feedback(events: Events, n_users: int, n_items: int) -> tuple[Events, sparse.csr_array | None]:
    """Apply the returns, and take the negative feedback out of the events.

    Returns:
        The other events, among which a dislike that has a rating is a plain rating; and a Boolean matrix of users by
        the items that they disliked or returned in full, or None if there are none.
    """
    events = apply_returns(events)
    if not (negative := events.negative).any():
        return events, None
    pairs = events.user[negative], events.item[negative]
    rejected = sparse.csr_array((np.ones(len(pairs[0]), bool), pairs), (n_users, n_items))
    return replace(events, weight=np.abs(events.weight))[events.learnable], rejected


def is_rejected(rejected: sparse.csr_array | None, user: Indices, item: Indices) -> Mask:
    """Which user-item pairs are in the matrix that `split_feedback` gave. A user beyond its rows has rejected none."""
    found = np.zeros(len(user), bool)
    if rejected is not None:
        asked = np.flatnonzero(user < rejected.shape[0])
        asked = asked[rejected.indptr[user[asked] + 1] > rejected.indptr[user[asked]]]
        if len(asked):
            found[asked] = rejected[user[asked], item[asked]]
    return found


@kernel
def _undo(pair: Array, units: Array) -> Array:
    """Walk each pair's rows from the newest, carrying the returned units that no purchase has covered yet."""
    kept = np.zeros(len(units))
    owed = 0.0
    for row in range(len(units) - 1, -1, -1):
        if row == len(units) - 1 or pair[row] != pair[row + 1]:
            owed = 0.0
        left = units[row] - owed
        owed = max(-left, 0.0)
        if left > 1e-6 * abs(units[row]):  # fractions of units do not add up exactly
            kept[row] = left
    return kept
