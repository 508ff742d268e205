"""Related items, worked out from the model's histories when asked, so that any k and any filter can be served."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from recsys.arrays import Array
from recsys.blending.fitted import FittedMembers
from recsys.blending.ranking.catalogue import catalogue, on_offer
from recsys.blending.ranking.filling import Filling
from recsys.core.results import Lists
from recsys.kernels.selection import Eligible
from recsys.members.cooccurrence import Cooccurrence, Stretches
from recsys.members.signals import Shared, Sparse

SOURCES = np.array(["taken together", "features", "trending"])


@dataclass(frozen=True)
class Related:
    fitted: FittedMembers

    @cached_property
    def stretches(self) -> Stretches:
        """By the settings of the model's own cooccurrence member, if it has one."""
        methods = (method for method, _ in self.fitted.members.values() if isinstance(method, Cooccurrence))
        return next(methods, Cooccurrence()).stretches(self.fitted.training)

    @cached_property
    def known(self) -> Array:
        """A mask of the items that have an id: all but the last code, which stands for any other."""
        return np.arange(self.fitted.training.n_items) < self.fitted.training.n_items - 1

    def lists(self, items: Array, k: int, allowed: Array | None) -> tuple[Lists, Array]:
        """What is taken with each item, then what has like features, then what is trending; and each entry's source."""
        facts, shape = catalogue(self.fitted), (len(items), len(self.known))
        itself = sparse.csr_array((np.ones(len(items), bool), items, np.arange(len(items) + 1)), shape)
        allowed = self.known if allowed is None else self.known & allowed
        filling = Filling.empty(Eligible(allowed, itself, facts["precedence"], facts["item_of"]), k)
        offered, described = on_offer(self.fitted), facts["used"] | facts["new"]
        filling.add(Sparse(self.stretches.relatedness(items)), items=offered)
        together = filling.size.copy()
        if not filling.complete:
            filling.add(Sparse(self._likeness(items, together < filling.k)), items=offered)
        alike = filling.size.copy()
        for remaining in (described & offered, described, True):
            filling.add(Shared(facts["trending"], len(items)), items=remaining)
        lists = filling.lists()
        source = (lists.rank > together[lists.row]).astype(int) + (lists.rank > alike[lists.row])
        return Lists(lists.indptr, lists.item, np.where(source == 2, 0, lists.score.clip(0))), SOURCES[source]

    def closeness(self, item: int) -> Array:
        """Each item's relation to this one: by events, or by features where those show none. Its own is infinite."""
        items = np.array([item])
        found = self.stretches.relatedness(items)
        closeness = (found if found.nnz else self._likeness(items, np.ones(1, bool))).toarray()[0]
        closeness[item] = np.inf
        return closeness

    def _likeness(self, items: Array, needed: Array) -> sparse.csr_array:
        """The cosine of features, where it is positive."""
        rows, columns = self._directions
        cosines = (sparse.diags_array(needed, dtype=np.float32) @ rows[items]) @ columns
        cosines.data *= cosines.data > 0
        cosines.eliminate_zeros()
        return cosines

    @cached_property
    def _directions(self) -> tuple[sparse.csr_array, sparse.csr_array]:
        features = self.fitted.training.item_features
        lengths = np.sqrt((features * features).sum(axis=1)).clip(1e-12)
        unit = sparse.diags_array(1 / lengths, dtype=np.float32) @ features
        return unit.tocsr(), unit.T.tocsr()
