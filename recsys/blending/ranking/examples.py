"""A reranker's training set: the candidates of users in the hold-outs, labelled by what those users went on to like."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from recsys.arrays import Floats, Indices, Mask, nonempty_rows
from recsys.blending.fitted import FittedMembers, Holdout
from recsys.blending.ranking.backfill import member_lists
from recsys.blending.ranking.features import Features, build_features
from recsys.blending.ranking.retrieval import Batch, Candidates, map_batches, retrieve
from recsys.core.metrics import ndcg
from recsys.core.results import TRENDING, Lists
from recsys.members.signals import Sparse

K = 10  # the length of the lists by which members and forms are compared
MAX_USERS, MAX_USERS_PER_HOLDOUT = 20_000, 7_000
MAX_EVENTS = 4_000_000  # in all the sampled users' histories
FOLDS = 3  # of users, where the hold-outs cannot be the folds
MAX_WINDOW_SHARE = 0.8  # of the sampled users; beyond it, the other windows would be too little to fit on


class Sample(NamedTuple):
    """Some users of one hold-out."""

    fitted: FittedMembers
    users: Indices
    relevant: sparse.csr_array  # these users by items
    future: bool  # whether the hold-out is a window of time after the fit rows


def sample_users(holdouts: Sequence[Holdout], seed: int, cold_start: bool) -> list[Sample]:
    """Sample each hold-out's users with a history, or else those with features only. No sample is empty."""
    rng = np.random.default_rng(seed)
    samples = []
    for holdout in holdouts:
        users, relevant = holdout.relevant
        training = holdout.fitted.training
        sizes = training.history.sizes[users]
        in_segment = (sizes == 0) & nonempty_rows(training.user_features)[users] if cold_start else sizes > 0
        rows = rng.permutation(np.flatnonzero(in_segment))[: min(MAX_USERS // len(holdouts), MAX_USERS_PER_HOLDOUT)]
        rows = np.sort(rows[: np.searchsorted(sizes[rows].cumsum(), MAX_EVENTS / len(holdouts)) + 1])
        if len(rows):
            future = training.timed and bool(holdout.events.time.min() >= training.now)
            samples.append(Sample(holdout.fitted, users[rows], relevant[rows], future))
    return samples


def windows_are_folds(samples: Sequence[Sample]) -> bool:
    """Whether each sample can be a fold. Users of one window share its bestsellers, so only another can validate."""
    sizes = [len(sample.users) for sample in samples]
    return all(sample.future for sample in samples) and max(sizes) <= MAX_WINDOW_SHARE * sum(sizes)


@dataclass(frozen=True)
class Examples:
    """A row for each user of each sample."""

    candidates: Candidates
    features: Features
    relevant: sparse.csr_array  # rows by items
    sample: Indices  # the sample of each row
    fold: Indices  # the fold of each row
    member_ndcg: dict[str, float]  # of each member alone, and of trending

    @classmethod
    def build(cls, samples: Sequence[Sample], members: Sequence[str], seed: int) -> Self:
        batches = [batch for sample in samples for batch in _run_stages(sample, members)]
        candidates, features, ndcg_sums = zip(*batches, strict=True)
        relevant = sparse.vstack([sample.relevant for sample in samples], format="csr")
        sample = np.repeat(np.arange(len(samples)), [len(sample.users) for sample in samples])
        fold = sample if windows_are_folds(samples) else _folds_by_user(samples, seed)
        member_ndcg = dict(zip([*members, TRENDING], (np.sum(ndcg_sums, axis=0) / len(fold)).tolist(), strict=True))
        return cls(
            Candidates.concatenate(candidates), Features.concatenate(features), relevant, sample, fold, member_ndcg
        )

    @cached_property
    def hit(self) -> Mask:
        """The label of each candidate: whether it is relevant."""
        return Sparse(self.relevant).at(self.candidates.indptr, self.candidates.item) > 0

    @cached_property
    def has_hit(self) -> Mask:
        """The rows with a relevant candidate, which alone can be learnt from."""
        return self.candidates.row_sums(self.hit) > 0

    @property
    def n_folds(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def min_fit_rows(self) -> int:
        """The fewest rows with a hit that are left to fit on when one fold is held out."""
        return int(self.has_hit.sum() - np.bincount(self.fold, self.has_hit).max())

    def ndcg(self, scores: Floats) -> Floats:
        """Each row's NDCG if its candidates are ordered by these scores."""
        indptr, entries = self.candidates.best(scores, K)
        return ndcg(Lists(indptr, self.candidates.item[entries], scores[entries]), self.relevant, K)


def _run_stages(sample: Sample, members: Sequence[str]) -> list[tuple[Candidates, Features, list[float]]]:
    """For each batch: its candidates, their features, and the summed NDCG of each member alone and of trending."""

    def work(batch: Batch) -> tuple[Candidates, Features, list[float]]:
        relevant = sample.relevant[batch.first_row : batch.first_row + len(batch)]
        ndcg_sums = [ndcg(member_lists(batch, name, K), relevant, K).sum() for name in (*members, TRENDING)]
        candidates = retrieve(batch, members)
        return candidates, build_features(batch, members, candidates), ndcg_sums

    return map_batches(work, sample.fitted, sample.fitted.training.query(sample.users), K)


def _folds_by_user(samples: Sequence[Sample], seed: int) -> Indices:
    """Assign users to folds at random, so that a user has the same fold in every sample."""
    users, user = np.unique(np.concatenate([sample.users for sample in samples]), return_inverse=True)
    return np.random.default_rng(seed).permutation(len(users))[user] % FOLDS
