"""Measuring every member and both blends on rows that none of them was fitted on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from recsys.blending.answers import BLEND
from recsys.blending.panel import Holdout
from recsys.evaluation.lists import ListTest, sample_wanted
from recsys.evaluation.ratings import RatingTest

if TYPE_CHECKING:
    from recsys.blending.ranking.blend import RankingBlend
    from recsys.blending.rating.blend import RatingBlend


@dataclass(frozen=True)
class Evaluation:
    """The answers to a test, kept so that the gate and the report can resample and regroup them."""

    rating: RatingTest | None  # None where the test has no rating
    ranking: ListTest | None  # None where no user in the test liked an item that a list could hold

    @cached_property
    def metrics(self) -> dict[str, dict[str, float]]:
        """By member, blend and baseline. One that serves both objectives has the metrics of both."""
        found: dict[str, dict[str, float]] = {BLEND: {}}
        if rating := self.rating:
            for name in rating.predictions:
                found[name] = rating.overall(name) | rating.by_group(name)
        if ranking := self.ranking:
            for name in ranking.lists:
                found.setdefault(name, {}).update(
                    ranking.overall(name) | ranking.variety(name) | ranking.by_group(name)
                )
        return found


def evaluate(test: Holdout, rating: RatingBlend | None, ranking: RankingBlend, k: int = 10) -> Evaluation:
    return Evaluation(_test_ratings(test, rating), _test_lists(test, ranking, k))


def _test_ratings(test: Holdout, blend: RatingBlend | None) -> RatingTest | None:
    if blend is None or not len(test.rated):
        return None
    query, pairs = test.rating_questions()
    prediction, lower, upper = blend.predict(test.panel, query, pairs)
    predictions = {BLEND: prediction} | blend.each(test.panel, query, pairs)
    return RatingTest.of(test.panel.training, test.rated, predictions, {BLEND: (lower, upper)})


def _test_lists(test: Holdout, blend: RankingBlend, k: int) -> ListTest | None:
    users, wanted = sample_wanted(test)
    if not len(users):
        return None
    query = test.panel.training.query(users)
    lists = {BLEND: blend.top(test.panel, query, k)} | blend.each(test.panel, query, k)
    return ListTest.of(test.panel.training, users, wanted, lists, k)
