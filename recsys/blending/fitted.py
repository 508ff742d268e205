"""Members that were fitted on the same rows: what a blend consults, in training and in scoring alike."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy import sparse

from recsys.arrays import Array, Arrays
from recsys.core.events import Events
from recsys.core.feedback import is_rejected, split_feedback
from recsys.kernels.grouping import distinct
from recsys.members.contract import Member, Rater
from recsys.members.inputs import Pairs, Query, Training, liked


@dataclass(frozen=True)
class FittedMembers:
    training: Training
    members: dict[str, Member]
    derived: dict[str, Arrays] = field(default_factory=dict)

    def derive(self, name: str, compute: Callable[[Training], Arrays]) -> Arrays:
        """Statistics of the fit rows. They are computed once and stored with the model, so that it loads quickly."""
        if name not in self.derived:
            self.derived[name] = compute(self.training)
        return self.derived[name]

    def rater(self, name: str) -> Rater:
        method = self.members[name].method
        assert isinstance(method, Rater)
        return method


@dataclass(frozen=True)
class Holdout:
    """A panel, and events that it was not fitted on."""

    fitted: FittedMembers
    events: Events

    @cached_property
    def rated(self) -> Events:
        """The ratings to predict."""
        return self.events[self.events.rated]

    def rating_pairs(self) -> tuple[Query, Pairs]:
        """What to ask for `rated`, in its order."""
        training = self.fitted.training
        users, rows = distinct(self.rated.user, training.n_users)
        return training.query(users), Pairs(rows, self.rated.item, self.rated.time)

    @cached_property
    def relevant(self) -> tuple[Array, sparse.csr_array]:
        """The users who went on to like something, and a row of ones for each at the items that they liked.

        Items that the user had already seen count only if lists may repeat them. Items that the user disliked or
        returned in full, before the cut or in the hold-out, never count.
        """
        training = self.fitted.training
        answers, rejected = split_feedback(self.events, training.n_users, training.n_items)
        hits = answers[liked(answers.rating, training.scale)]
        for matrix in (rejected, training.rejected):
            if matrix is not None:
                hits = hits[~is_rejected(matrix, hits.user, hits.item)]
        users, rows = distinct(hits.user, training.n_users)
        items = sparse.csr_array((np.ones(len(hits), bool), (rows, hits.item)), (len(users), training.n_items))
        if not training.repeats:
            items = items > training.history.take(users).matrix().astype(bool)
        kept = np.flatnonzero(np.diff(items.indptr))
        return users[kept], items[kept].astype(np.float32).sorted_indices()
