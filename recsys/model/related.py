"""Related items, worked out from the model's histories when asked, so that any k and any filter can be served."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from recsys.arrays import Array, Floats, Indices, Mask
from recsys.blending.fitted import FittedMembers
from recsys.blending.ranking.backfill import ListBuilder
from recsys.blending.ranking.items import ItemStatus
from recsys.core.results import Lists
from recsys.kernels.selection import Eligible
from recsys.members.cooccurrence import Cooccurrence, CooccurrenceWindows
from recsys.members.signals import Shared, Sparse

SOURCES = np.array(["taken together", "features", "trending"])
TOGETHER, FEATURES, TRENDING = range(3)


@dataclass(frozen=True)
class RelatedItems:
    fitted: FittedMembers

    def lists(self, items: Indices, k: int, allowed: Mask) -> tuple[Lists, Array]:
        """What is taken with each item, then what has like features, then what is trending; and each entry's source."""
        status = ItemStatus.of(self.fitted)
        shape = len(items), len(allowed)
        itself = sparse.csr_array((np.ones(len(items), bool), items, np.arange(len(items) + 1)), shape)
        builder = ListBuilder.empty(Eligible(allowed, itself, status.precedence, status.item_of), k)
        builder.extend(Sparse(self._cooccurrence.relatedness(items)), items=~status.retired)
        last_together = builder.size.copy()
        if builder.has_room():
            builder.extend(Sparse(self._cosines(items, builder.size < builder.k)), items=~status.retired)
        last_by_features = builder.size.copy()
        for remaining in (status.known & ~status.retired, status.known, True):
            builder.extend(Shared(status.trending, len(items)), items=remaining)
        lists = builder.build()
        within = [lists.rank <= last[lists.row] for last in (last_together, last_by_features)]
        source = np.select(within, [TOGETHER, FEATURES], TRENDING)
        return Lists(lists.indptr, lists.item, np.where(source == TRENDING, 0, lists.score.clip(0))), SOURCES[source]

    def closeness(self, item: int) -> Floats:
        """Each item's relation to this one: by events or, if they relate none, by features. Its own is infinite."""
        items = np.array([item])
        found = self._cooccurrence.relatedness(items)
        closeness = (found if found.nnz else self._cosines(items, np.ones(1, bool))).toarray()[0]
        closeness[item] = np.inf
        return closeness

    @cached_property
    def _cooccurrence(self) -> CooccurrenceWindows:
        """The index of what is taken together, with the settings of the model's cooccurrence member if it has one."""
        methods = (method for method, _ in self.fitted.members.values() if isinstance(method, Cooccurrence))
        return next(methods, Cooccurrence()).windows(self.fitted.training)

    def _cosines(self, items: Indices, needed: Mask) -> sparse.csr_array:
        """The positive cosines between these items' features and every item's, in the `needed` rows only."""
        rows, columns = self._unit_features
        cosines = (sparse.diags_array(needed, dtype=np.float32) @ rows[items]) @ columns
        cosines.data[cosines.data < 0] = 0
        cosines.eliminate_zeros()
        return cosines

    @cached_property
    def _unit_features(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        features = self.fitted.training.item_features
        lengths = np.sqrt((features * features).sum(axis=1)).clip(1e-12)
        unit = sparse.diags_array(1 / lengths, dtype=np.float32) @ features
        return unit.tocsr(), unit.T.tocsr()
