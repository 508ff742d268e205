"""What a blend knows of the items without asking a member, and which of them a list may hold."""

import numpy as np
from scipy import sparse

from recsys.arrays import Array, Arrays
from recsys.blending.fitted import FittedMembers
from recsys.blending.ranking.retired import retired_items
from recsys.core.results import Limits
from recsys.kernels.selection import Eligible
from recsys.members.contract import Fitting
from recsys.members.inputs import Query, Training
from recsys.members.popular import Popular


def catalogue(fitted: FittedMembers) -> Arrays:
    return fitted.derive("catalogue", _describe)


def _describe(data: Training) -> Arrays:
    trending = Popular().fit(data, Fitting())["score"]
    used = data.item_sizes > 0
    item_of = np.lexsort((-np.arange(data.n_items), data.item_sizes, trending)).astype(np.int32)
    return {
        "trending": trending,
        "used": used,
        "retired": retired_items(data),
        "new": ~used & described(data.item_features),
        "item_of": item_of,
        "precedence": np.argsort(item_of).astype(np.int32),
    }


def on_offer(fitted: FittedMembers) -> Array:
    """A mask of the items that have not left the catalogue. The others only fill up a list that would be short."""
    items = catalogue(fitted)
    return ~items["retired"] if "retired" in items else np.ones_like(items["used"])  # the first release stored none


def described(features: sparse.csr_array) -> Array:
    """Which rows have any feature."""
    return np.diff(features.indptr) > 0


def eligibility(fitted: FittedMembers, query: Query, limits: Limits) -> Eligible:
    """The items that the limits allow, or else those with events or features.

    Each row is barred from what it is denied, what it disliked or returned and, unless lists may repeat, what it saw.
    """
    items, history = catalogue(fitted), query.history
    allowed = items["used"] | items["new"] if limits.allowed is None else limits.allowed
    barred = (
        sparse.csr_array((len(query), history.n_items), dtype=bool) if fitted.training.repeats else history.matrix()
    )
    for pairs in (limits.denied, query.rejected):
        if pairs is not None:
            barred = barred + pairs.astype(bool)
    return Eligible(allowed, barred, items["precedence"], items["item_of"])
