"""What a blend learns from: the candidates of users in the hold-outs, and what those users went on to like."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from recsys.arrays import Array
from recsys.blending.fitted import FittedMembers, Holdout
from recsys.blending.ranking.balance import shifts
from recsys.blending.ranking.batch import Batch
from recsys.blending.ranking.candidates import Candidates
from recsys.blending.ranking.linear import Choices
from recsys.core.metrics import ndcg
from recsys.core.results import TRENDING
from recsys.members.signals import Sparse

K = 10  # the length of the lists by which forms are compared
MAX_USERS, MAX_EACH = 20_000, 7_000  # over all hold-outs, and in one
MAX_EVENTS = 4_000_000  # in all their histories
FOLDS = 3
MAX_WINDOW = 0.8  # of all rows; the other windows would be too little to fit on
MIN_SPREAD = 0.1


class Sample(NamedTuple):
    """Users of one hold-out."""

    fitted: FittedMembers
    users: Array
    relevant: sparse.csr_array
    ahead: bool  # whether the hold-out is a window of time after its panel's rows

    @classmethod
    def draw(cls, holdouts: Sequence[Holdout], newcomers: bool, seed: int) -> list[Self]:
        """Users with a history, or else newcomers, who have features only. No sample is empty."""
        samples, rng = [], np.random.default_rng(seed)
        for holdout in holdouts:
            (users, relevant), training = holdout.relevant, holdout.fitted.training
            sizes = training.history.sizes[users]
            fitting = (sizes == 0) & (np.diff(training.user_features.indptr)[users] > 0) if newcomers else sizes > 0
            rows = rng.permutation(np.flatnonzero(fitting))[: min(MAX_USERS // len(holdouts), MAX_EACH)]
            rows = np.sort(rows[: np.searchsorted(sizes[rows].cumsum(), MAX_EVENTS / len(holdouts)) + 1])
            if len(rows):
                ahead = training.timed and bool(holdout.events.time.min() >= training.now)
                samples.append(cls(holdout.fitted, users[rows], relevant[rows], ahead))
        return samples

    def study(self, names: Sequence[str]) -> list[tuple[Candidates, list[float]]]:
        """For each batch: its candidates, and the NDCG of each member and of trending, summed over its rows."""

        def work(batch: Batch) -> tuple[Candidates, list[float]]:
            gains = [ndcg(batch.alone(name, K), self.relevant[batch.rows], K).sum() for name in (*names, TRENDING)]
            return Candidates.nominated(batch, names), gains

        return Batch(self.fitted, self.fitted.training.query(self.users)).map(work, K)


@dataclass(frozen=True)
class Lessons:
    candidates: Candidates
    relevant: sparse.csr_array
    sample: Array  # of each row
    fold: Array
    alone: dict[str, float]  # the NDCG of each member, and of trending

    @classmethod
    def of(cls, samples: Sequence[Sample], names: Sequence[str], seed: int) -> Self:
        parts, gains = zip(*(batch for sample in samples for batch in sample.study(names)), strict=True)
        sample = np.repeat(np.arange(len(samples)), [len(sample.users) for sample in samples])
        fold = sample if _are_windows(samples) else _by_user(samples, seed)
        relevant = sparse.vstack([sample.relevant for sample in samples], format="csr")
        alone = dict(zip([*names, TRENDING], (np.sum(gains, axis=0) / len(fold)).tolist(), strict=True))
        return cls(Candidates.joined(parts), relevant, sample, fold, alone)

    @cached_property
    def hit(self) -> Array:
        """Whether each candidate was wanted."""
        return Sparse(self.relevant).at(self.candidates.indptr, self.candidates.item) > 0

    @cached_property
    def instructive(self) -> Array:
        """A mask of the rows with a hit."""
        return self.candidates.total(self.hit) > 0

    @property
    def n_folds(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def least_fitted(self) -> int:
        """The rows with a hit that are left to fit on without any one fold."""
        return int(self.instructive.sum() - np.bincount(self.fold, self.instructive).max())

    @cached_property
    def spreads(self) -> Array:
        """Of each feature within rows. One that hardly varies here may vary later, and must not get a huge weight."""
        spreads = np.array([self.candidates.centred(values).std() for values in self.candidates.features.values()])
        return np.hypot(spreads, MIN_SPREAD).astype(np.float32)

    @cached_property
    def features(self) -> Array:
        """Candidates by features, each centred within rows and divided by its spread."""
        columns = zip(self.candidates.features.values(), self.spreads, strict=True)
        return np.array([self.candidates.centred(values) / spread for values, spread in columns]).T

    @cached_property
    def choices(self) -> Choices:
        """A user who liked n items counts √n times: more than one who liked one, but not so as to drown the others."""
        weight = np.diff(self.relevant.indptr)[self.candidates.row] ** -0.5
        return Choices(self.features, (self.hit * weight).astype(np.float32), self.candidates.sizes).take(
            self.instructive
        )

    def shifts(self, scores: Array) -> Array:
        """Of each candidate, to balance these scores within its own hold-out."""
        n_items, users = self.relevant.shape[1], np.bincount(self.sample)
        cell = self.sample[self.candidates.row] * n_items + self.candidates.item
        return shifts(self.candidates, scores, cell, np.repeat(users, n_items))[cell]

    def gains(self, scores: Array) -> Array:
        """The NDCG of each row."""
        return ndcg(self.candidates.lists(scores, K), self.relevant, K)

    def ndcg(self, scores: Array) -> float:
        return float(self.gains(scores).mean())


def balances(samples: Sequence[Sample]) -> list[float]:
    """Those to choose from. Demand moves only between windows of time, and it takes several to see how far."""
    if not samples or not all(sample.ahead for sample in samples):
        return [0.0]
    return [1.0, 0.5, 0.0] if _are_windows(samples) else [0.5]


def _are_windows(samples: Sequence[Sample]) -> bool:
    """Whether each sample can be a fold. Users of one window share its hits, so only another window is a fair judge."""
    sizes = [len(sample.users) for sample in samples]
    return all(sample.ahead for sample in samples) and max(sizes) <= MAX_WINDOW * sum(sizes)


def _by_user(samples: Sequence[Sample], seed: int) -> Array:
    """A user has the same fold in every sample."""
    users, user = np.unique(np.concatenate([sample.users for sample in samples]), return_inverse=True)
    return np.random.default_rng(seed).permutation(len(users))[user] % FOLDS
