"""Why an item is on a user's list: what its score loses when each of the user's events is taken away."""

from dataclasses import replace

import numpy as np

from recsys.arrays import Array
from recsys.blending.fitted import FittedMembers
from recsys.blending.ranking.blend import RankingBlend
from recsys.members.inputs import Query
from recsys.model.related import Related

NEWEST = 30
MAX_TRIALS = 150


def contributions(
    blend: RankingBlend, fitted: FittedMembers, related: Related, user: Query, item: int
) -> tuple[Array, Array]:
    """The entries of the one user's history that raise the item's score, most first, and by how much."""
    suspects = _suspects(related.closeness(item)[user.history.item])
    trials = user.take(np.zeros(len(suspects) + 1, np.int32))
    kept = np.ones(len(trials.history), bool)
    kept[trials.history.indptr[1:-1] + suspects] = False
    # The whole history is folded in too, so that the error of folding in is not put down to an event.
    trials = replace(trials, history=trials.history.where(kept), trained=np.full(len(trials), -1, np.int32))
    scores = blend.item_scores(fitted, trials, item)
    losses = scores[0] - scores[1:]
    order = np.argsort(-losses, kind="stable")[: np.count_nonzero(losses > 1e-5 * np.abs(scores).max())]
    return suspects[order], losses[order]


def _suspects(closeness: Array) -> Array:
    """The entries that are related to the item; of many, the newest and the closest.

    Removing any other event may also move the score, by reordering the item's rivals, but that explains nothing.
    """
    entries = np.flatnonzero(closeness > 0)
    closeness[entries[-NEWEST:]] = np.inf
    return entries[np.argsort(closeness[entries], kind="stable")[-MAX_TRIALS:]]
