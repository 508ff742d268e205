"""Recommended lists, beside the items that their users went on to like."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from recsys.arrays import Array
from recsys.blending.answers import TRENDING, Lists
from recsys.blending.panel import Holdout
from recsys.evaluation import metrics
from recsys.evaluation.activity import by_acquaintance, by_activity
from recsys.evaluation.bootstrap import Tally
from recsys.members.inputs import Training

PER_USER = {
    "ndcg": metrics.ndcg,
    "recall": metrics.recall,
    "precision": metrics.precision,
    "map": metrics.average_precision,
    "hit_rate": metrics.hit_rate,
}
MAX_USERS = 10_000
MIN_USERS = 2_000
MAX_SCORES = 200_000_000  # users times items


def sample_wanted(test: Holdout) -> tuple[Array, sparse.csr_array]:
    """`test.wanted`, cut to as many users as are worth ranking the whole catalogue for. No model affects the draw."""
    users, wanted = test.wanted
    size = int(np.clip(MAX_SCORES // wanted.shape[1], MIN_USERS, MAX_USERS))
    rows = np.sort(np.random.default_rng(0).permutation(len(users))[:size])
    return users[rows], wanted[rows]


@dataclass(frozen=True)
class ListTest:
    """`wanted` and each of the lists have a row for each of `users`."""

    users: Array
    wanted: sparse.csr_array
    lists: dict[str, Lists]
    k: int
    user_sizes: Array  # the number of events that training had for each of `users`
    item_sizes: Array  # and for each item code
    n_trained_users: int

    @classmethod
    def of(
        cls, training: Training, users: Array, wanted: sparse.csr_array, lists: dict[str, Lists], k: int
    ) -> "ListTest":
        sizes = training.history.sizes
        return cls(users, wanted, lists, k, sizes[users], training.item_sizes, int(np.count_nonzero(sizes)))

    @property
    def known_users(self) -> Array:
        return self.users[self.user_sizes > 0]

    def ndcg(self, name: str) -> Array:
        return metrics.ndcg(self.lists[name], self.wanted, self.k)

    def tally(self, name: str) -> Tally:
        """NDCG."""
        return Tally.of(self.users, self.ndcg(name))

    def overall(self, name: str) -> dict[str, float]:
        found = {metric: float(values.mean()) for metric, values in self._per_user(name).items()}
        if TRENDING in self.lists and (trending := self.ndcg(TRENDING).mean()):
            found["lift_over_trending"] = float(self.ndcg(name).mean() / trending - 1)
        return found

    def by_group(self, name: str) -> dict[str, float]:
        """Every metric for known and new users, and NDCG by activity."""
        found = {
            f"{metric}_{group}_users": float(values[rows].mean())
            for metric, values in self._per_user(name).items()
            for group, rows in by_acquaintance(self.user_sizes).items()
        }
        ndcg, groups = self.ndcg(name), by_activity(self.user_sizes)
        return found | {f"ndcg_at_{self.k}_{group}_users": float(ndcg[rows].mean()) for group, rows in groups.items()}

    def variety(self, name: str) -> dict[str, float]:
        listed = self.lists[name].item
        listed = listed[listed < len(self.item_sizes) - 1]  # the stranger's code stands for an empty place
        return {
            f"catalogue_coverage_at_{self.k}": metrics.catalogue_coverage(listed, self.item_sizes),
            f"novelty_at_{self.k}": metrics.novelty(listed, self.item_sizes, self.n_trained_users),
        }

    def _per_user(self, name: str) -> dict[str, Array]:
        lists = self.lists[name]
        return {f"{metric}_at_{self.k}": measure(lists, self.wanted, self.k) for metric, measure in PER_USER.items()}
