"""A model's accuracy on a test, in a form that can be stored and later compared with another model's.

Users are pooled into groups by a hash of their id. So a scorecard is small and names nobody, and a bootstrap over the
groups is paired as far as two tests have users and events in common.
"""

from collections.abc import Iterator, Mapping
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, PlainSerializer, PlainValidator

from recsys.arrays import Array
from recsys.core.ids import Vocabulary
from recsys.core.results import BIASES, BLEND, TRENDING
from recsys.evaluation.bootstrap import Comparison, PerUserMetric
from recsys.evaluation.evaluate import Evaluation

GROUPS = 250

Objective = Literal["ratings", "lists"]
# A list in JSON and an array in memory, since Prefect visits each element of a list that a task is given.
ByGroup = Annotated[Array, PlainValidator(lambda values: np.array(values, float)), PlainSerializer(np.ndarray.tolist)]


class Score(BaseModel):
    """RMSE for ratings, or NDCG for lists."""

    objective: Objective
    known_only: bool  # whether it leaves out the users who had no events in training
    users: int
    count: ByGroup  # of ratings, or of users with a list
    model: ByGroup  # the sum of the squared errors, or of the NDCGs
    baseline: ByGroup | None  # likewise for plain biases, or for what is trending

    @property
    def name(self) -> str:
        return f"{self.objective} for known users" if self.known_only else self.objective

    def against(self, other: "Score", confidence: float) -> Comparison:
        """Compare the two models, which answered the same events."""
        return self._compare(self._estimate(self.model), other._estimate(other.model), confidence)

    def against_baseline(self, confidence: float) -> Comparison | None:
        if self.baseline is None:
            return None
        return self._compare(self._estimate(self.model), self._estimate(self.baseline), confidence)

    def lift_against(self, other: "Score", confidence: float) -> Comparison | None:
        """Compare each model's metric as a multiple of its baseline's. None if either has no baseline above zero."""
        if self.baseline is None or other.baseline is None or not (self.baseline.any() and other.baseline.any()):
            return None
        ours, our_baseline = self._estimate(self.model), self._estimate(self.baseline)
        theirs, their_baseline = other._estimate(other.model), other._estimate(other.baseline)
        # Cross-multiplied, because a baseline's NDCG can be zero on a resample.
        scale = our_baseline[0] * their_baseline[0]
        return self._compare(ours * their_baseline / scale, theirs * our_baseline / scale, confidence)

    def _estimate(self, totals: Array) -> Array:
        """The metric, followed by its value on each resample."""
        count = np.maximum(self.count, 1e-9)  # a resample of a few users can be empty
        tally = PerUserMetric(np.arange(len(totals)), totals, count, root=self.objective == "ratings")
        return np.append(tally.value, tally.resampled())

    def _compare(self, ours: Array, theirs: Array, confidence: float) -> Comparison:
        differences, higher_is_better = ours[1:] - theirs[1:], self.objective == "lists"
        return Comparison.from_resamples(ours[0], theirs[0], differences, self.users, confidence, higher_is_better)


class Loss(BaseModel):
    """What a series of changes has cost in one score, as a share of it."""

    share: float = 0
    doubt: float = 0  # by how much less it may be, at the gate's confidence

    def plus(self, found: Comparison) -> "Loss":
        """With one more change. A gain makes up for earlier losses, but is no credit against later ones."""
        if not found.reference or (share := self.share + found.shortfall / found.reference) <= 0:
            return Loss()
        return Loss(share=share, doubt=np.hypot(self.doubt, (found.shortfall - found.least) / found.reference))


class Scorecard(BaseModel):
    """For each objective that the test could measure: a score for all users, and one for known users.

    Every model gives new users much the same fallback, so a test that is full of them would hide a loss.
    """

    scores: list[Score]

    @classmethod
    def of(cls, evaluation: Evaluation, users: Vocabulary) -> Self:
        """Summarize an evaluation whose user codes are those of `users`."""
        scores: list[Score] = []
        if rating := evaluation.rating:
            baseline = rating.per_user(BIASES) if BIASES in rating.predictions else None
            scores += _scores("ratings", rating.per_user(BLEND), baseline, rating.known_users, users)
        if ranking := evaluation.ranking:
            baseline = ranking.per_user(TRENDING) if TRENDING in ranking.lists else None
            scores += _scores("lists", ranking.per_user(BLEND), baseline, ranking.known_users, users)
        return cls(scores=scores)

    @classmethod
    def from_metrics(cls, metrics: Mapping[str, float]) -> Self:
        """For a version that stored only its metrics. They count as one group, which is the same on every resample."""
        scores = []
        if "rmse" in metrics:
            scores.append(_single_group("ratings", metrics["rmse"] ** 2, None))
        if "ndcg_at_10" in metrics:
            ndcg, lift = metrics["ndcg_at_10"], 1 + metrics.get("lift_over_trending", -1)
            scores.append(_single_group("lists", ndcg, ndcg / lift if lift else None))
        return cls(scores=scores)

    @property
    def objectives(self) -> set[Objective]:
        return {score.objective for score in self.scores}


class Scorecards(NamedTuple):
    """The challenger's, and the one that it is compared with."""

    ours: Scorecard
    theirs: Scorecard

    def matched(self) -> Iterator[tuple[Score, Score]]:
        """The scores that both have."""
        theirs = {score.name: score for score in self.theirs.scores}
        for score in self.ours.scores:
            if other := theirs.get(score.name):
                yield score, other


def _single_group(objective: Objective, model: float, baseline: float | None) -> Score:
    return Score(
        objective=objective,
        known_only=False,
        users=0,
        count=np.ones(1),
        model=np.array([model]),
        baseline=None if baseline is None else np.array([baseline]),
    )


def _scores(
    objective: Objective, model: PerUserMetric, baseline: PerUserMetric | None, known: Array, users: Vocabulary
) -> Iterator[Score]:
    group = (users.hashes[model.users] % GROUPS).astype(np.int64)

    def pooled(values: Array, chosen: Array) -> Array:
        return np.bincount(group[chosen], values[chosen], GROUPS).round(6)

    for known_only, chosen in ((False, np.ones(len(model), bool)), (True, np.isin(model.users, known))):
        if chosen.any():
            yield Score(
                objective=objective,
                known_only=known_only,
                users=int(chosen.sum()),
                count=pooled(model.count, chosen),
                model=pooled(model.total, chosen),
                baseline=None if baseline is None else pooled(baseline.total, chosen),
            )
