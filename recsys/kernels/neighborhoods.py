"""The scorer of neighbourhood models. It is the same for users and for items, so it speaks of subjects and contexts.

With users as neighbours, the subject of a pair is its user and the context is its item; with items, the reverse.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from recsys.arrays import Array, csr_parts
from recsys.kernels.grouping import group
from recsys.kernels.parallel import in_parallel, kernel


class Vote(NamedTuple):
    """Σ w d / (damping + Σ |w|), over the k strongest of the neighbours that have a deviation d in the context."""

    k: int
    min_k: int
    damping: float


def weighted_deviations(
    neighbors: sparse.csr_array, deviations: sparse.csr_array, subject: Array, context: Array, vote: Vote
) -> Array:
    """The vote for each pair, or NaN where fewer than `min_k` neighbours take part.

    `neighbors` has a row of weights for each subject, strongest first; `deviations` has a row for each context.
    """
    votes = np.empty(len(subject), np.float32)
    _, order = group(context, deviations.shape[0])
    given = (*csr_parts(neighbors), *csr_parts(deviations), deviations.shape[1], subject, context, order)
    rule = (min(vote.k, deviations.shape[1]), vote.min_k, float(vote.damping))
    in_parallel(_vote, len(votes), *given, *rule, votes, grain=4096)
    return votes


@kernel
def _vote(
    start: int,
    stop: int,
    lists: Array,
    neighbor: Array,
    weight: Array,
    indptr: Array,
    voter: Array,
    deviation: Array,
    n_voters: int,
    subject: Array,
    context: Array,
    order: Array,
    k: int,
    min_k: int,
    damping: float,
    votes: Array,
) -> None:
    """Pairs come in order of context, whose deviations are laid out once. Walking a ranked list then needs no sort."""
    present, laid_out = np.zeros(n_voters, np.uint8), np.empty(n_voters, np.float32)
    chosen = np.empty(k, np.uint64)
    current = context[order[start]]
    for place in range(start, stop):
        pair = order[place]
        if place == start or context[pair] != current:
            for entry in range(indptr[current], indptr[current + 1]):
                present[voter[entry]] = 0
            current = context[pair]
            for entry in range(indptr[current], indptr[current + 1]):
                present[voter[entry]], laid_out[voter[entry]] = 1, deviation[entry]
        found = np.uint64(0)
        for at in range(np.uint64(lists[subject[pair]]), np.uint64(lists[subject[pair] + 1])):
            chosen[found] = at  # kept only if `found` moves on, which spares a branch that cannot be predicted
            found += present[neighbor[at]]
            if found == np.uint64(k):
                break
        total, mass = np.float32(0), np.float32(damping)
        for hit in range(found):
            total += weight[chosen[hit]] * laid_out[neighbor[chosen[hit]]]
            mass += abs(weight[chosen[hit]])
        votes[pair] = total / mass if found >= np.uint64(min_k) else np.nan
