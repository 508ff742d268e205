"""The blend that makes lists: retrieve candidates → build features → rerank → backfill. `_rank` shows the stages."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from recsys.arrays import Arrays, Floats, nest, unnest
from recsys.blending.fitted import FittedMembers, Holdout
from recsys.blending.ranking.backfill import ListBuilder, backfill, member_lists
from recsys.blending.ranking.features import build_features, context_statistics, user_features
from recsys.blending.ranking.items import ItemStatus
from recsys.blending.ranking.reranker import Reranker, item_shifts, rerank
from recsys.blending.ranking.retrieval import Batch, Candidates, map_batches, retrieve
from recsys.core.results import NO_FILTER, TRENDING, ItemFilter, Lists
from recsys.members.contract import Method
from recsys.members.inputs import Query

COLD_START = "newcomers"  # the name under which the cold-start reranker is stored


@dataclass(frozen=True)
class RankingBlend:
    """Two rerankers, fitted apart so that cold-start users, however many, do not distort the one for the others."""

    warm: Reranker  # for users with a history
    cold_start: Reranker  # for users with features and no events

    @classmethod
    def fit(cls, holdouts: Sequence[Holdout], methods: Mapping[str, Method], seed: int) -> Self:
        """Learn from the hold-outs how to combine these members. With no hold-out, the first member leads."""
        # Imported here, so that scoring and exported models do without the training code.
        from recsys.blending.ranking.examples import sample_users
        from recsys.blending.ranking.training import calibrations_to_try, fit_reranker

        names = list(methods)
        content_members = [name for name in names if methods[name].reads_features]
        warm, cold = sample_users(holdouts, seed, cold_start=False), sample_users(holdouts, seed, cold_start=True)
        return cls(
            fit_reranker(warm, names, required=content_members, calibrations=calibrations_to_try(warm), seed=seed),
            fit_reranker(cold, content_members, required=content_members, calibrations=[0.0], seed=seed),
        )

    @classmethod
    def from_stored(cls, summary: dict[str, Any], arrays: Arrays) -> Self:
        """The blend that has this `summary` and these `arrays`."""
        cold_start = Reranker.from_stored(summary[COLD_START], unnest(f"{COLD_START}.trees", arrays))
        return cls(Reranker.from_stored(summary, unnest("trees", arrays)), cold_start)

    @property
    def summary(self) -> dict[str, Any]:
        """All but the trees, as JSON for the manifest, MLflow and the report."""
        return self.warm.summary | {COLD_START: self.cold_start.summary}

    @property
    def arrays(self) -> Arrays:
        return nest("trees", self.warm.trees) | nest(f"{COLD_START}.trees", self.cold_start.trees)

    @property
    def members(self) -> list[str]:
        """The members that scoring needs. Those of the cold-start reranker are among them."""
        return list(self.warm.members)

    def prepare(self, fitted: FittedMembers) -> None:
        """Derive every statistic of the fit rows that scoring reads, unless `fitted` has it already."""
        ItemStatus.of(fitted)
        for reranker in (self.warm, self.cold_start):
            if reranker.is_learned:
                context_statistics(fitted)
                item_shifts(fitted, reranker)

    def top(self, fitted: FittedMembers, query: Query, k: int, item_filter: ItemFilter = NO_FILTER) -> Lists:
        """The best k items for each row of the query, or all that are eligible if those are fewer."""
        self.prepare(fitted)  # a hold-out's members come unprepared, and the batches' threads share them
        return Lists.concatenate(
            map_batches(partial(self._rank, k=k), fitted.only(self.members), query, k, item_filter)
        )

    def _rank(self, batch: Batch, k: int) -> Lists:
        lists = ListBuilder.empty(batch.eligible, k)
        segments = [(self.warm, batch.warm), (self.cold_start, batch.cold_start)]
        for reranker, rows in segments:
            if reranker.is_learned and lists.has_room(rows):
                candidates = retrieve(batch, reranker.members)
                features = build_features(batch, reranker.members, candidates)
                scores = rerank(batch.fitted, reranker, candidates, features)
                lists.extend(candidates.as_signal(scores, batch.fitted.training.n_items), rows)
        leaders = [(reranker.leader, rows) for reranker, rows in segments]
        return backfill(lists, batch, leaders, self.members)

    def by_member(self, fitted: FittedMembers, query: Query, k: int) -> dict[str, Lists]:
        """The lists that each member that was tried would give alone, and those of trending."""
        names = [*self.warm.shares, TRENDING]
        batches = map_batches(lambda batch: {name: member_lists(batch, name, k) for name in names}, fitted, query, k)
        return {name: Lists.concatenate([lists[name] for lists in batches]) for name in names}

    def item_scores(self, fitted: FittedMembers, query: Query, item: int) -> Floats:
        """Leave-one-out scores of one item. Row 0 of the query has a user's whole history; each other omits one event.

        Every row has row 0's candidates and its user features, such as activity, since those say nothing of what an
        event has to do with the item.
        """
        user = Batch(fitted, query.take(np.arange(1)))
        if user.warm[0]:
            reranker = self.warm
        elif user.cold_start[0]:
            reranker = self.cold_start
        else:
            return np.full(len(query), user.items.trending[item])
        items = np.array([item], np.int32)
        if reranker.is_learned:
            items = np.union1d(retrieve(user, reranker.members).item, items)

        def score(batch: Batch) -> Floats:
            candidates = Candidates(np.arange(len(batch) + 1) * len(items), np.tile(items, len(batch)))
            if not reranker.is_learned:
                return batch.score(reranker.leader).at(candidates.indptr, candidates.item)
            own = user_features(context_statistics(fitted), user.query)
            users = {name: np.repeat(value, len(batch)) for name, value in own.items()}
            features = build_features(batch, reranker.members, candidates, users)
            return rerank(fitted, reranker, candidates, features)[candidates.item == item]

        return np.concatenate(map_batches(score, fitted.only(self.members), query, len(items)))
