"""The rating blend: it stacks the members' predictions into one rating, with a 90% interval."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from recsys.arrays import Arrays, Floats, nest, unnest
from recsys.blending.fitted import FittedMembers, Holdout
from recsys.blending.rating import features
from recsys.blending.rating.examples import build_examples
from recsys.blending.rating.intervals import Errors, Intervals
from recsys.blending.rating.segments import BATCH_PAIRS, PairBatch, Segment, rating_statistics
from recsys.blending.rating.stacker import MEMBER
from recsys.blending.rating.training import Trainer
from recsys.core.results import BIASES, Estimates
from recsys.kernels.trees import predict_trees
from recsys.members.inputs import Pairs, Query, Scale

LINEAR_BATCH_PAIRS = 16 * BATCH_PAIRS  # without the trees' features, a pair takes far less memory


@dataclass(frozen=True)
class Choices:
    """What a fit chose, and on what grounds. The fields' names are stored."""

    form: str  # of the primary segment
    weights: dict[str, float]  # by each member that is kept: its weight in the primary segment
    validation: dict[str, float]  # the out-of-fold RMSE of each member, each form and the blend
    contribution: dict[str, float]  # by member: how much that RMSE rises without it
    situations: dict[str, str]  # each segment's form, by its key
    tried: list[str]  # every member that the fit was given
    leader: str | None = None  # the most accurate member that is on the scale; some tree features come from it
    alone: bool = False  # whether the only member's predictions are used as they are


@dataclass(frozen=True)
class RatingBlend:
    """For each segment, a linear blend of the members and the biases, which trees may then correct."""

    choices: Choices
    weights: Floats  # segments by the kept members, the biases and the intercept
    calibration: Floats  # see `features.fit_calibration`; a column for each member tried
    trees: dict[Segment, Arrays]  # of the segments that have any
    intervals: Intervals

    @classmethod
    def fit(cls, holdouts: Sequence[Holdout], names: Sequence[str], seed: int, extras: Collection[str] = ()) -> Self:
        """Learn a blend from the ratings of the hold-outs. If they have none, the first member is used as it is.

        Args:
            holdouts: Fitted members, each set with events that it was not fitted on.
            names: The members to try, the most valuable first.
            seed: For the folds and the trees.
            extras: Those of `names` that, under a time split, are used only if they clearly improve on the rest.
        """
        names = list(names)
        examples = build_examples(holdouts, seed)
        if not examples:
            return cls._of_first_member(names)
        trainer = Trainer(examples, names)
        used, contributions = trainer.select_members(extras)
        leader = trainer.leader(used)
        fits = trainer.fit_segments(used, leader, seed)
        errors = [Errors.of(key, one, fits[key].out_of_fold[fits[key].form]) for key, one in examples.items()]

        weights = np.array([fits[segment].weights for segment in Segment], np.float32)
        trees = {segment: fit.trees for segment, fit in fits.items() if fit.trees}
        if not trees:  # trees read every member, whatever its weight
            used = [member for member in used if weights[:, member].any()]
        choices = Choices(
            form=fits[trainer.primary].form,
            weights={names[member]: float(weights[trainer.primary, member]) for member in used},
            validation=trainer.validation_rmse(fits),
            contribution=dict(zip(names, (contributions * trainer.scale.spread).tolist(), strict=True)),
            situations={segment.key: fits[segment].form for segment in Segment},
            tried=names,
            leader=leader,
            alone=trainer.alone,
        )
        intervals = Intervals.fit(errors, trainer.scale)
        return cls(choices, weights[:, [*used, -2, -1]].copy(), trainer.calibration, trees, intervals)

    @classmethod
    def _of_first_member(cls, names: list[str]) -> Self:
        kept = dict.fromkeys(names[:1], 1.0)
        choices = Choices(MEMBER, kept, {}, {}, {segment.key: MEMBER for segment in Segment}, names)
        weights = np.zeros((len(Segment), len(kept) + 2), np.float32)
        weights[:, 0] = 1  # with no member, this is the biases' column
        return cls(choices, weights, np.zeros((2, len(names)), np.float32), {}, Intervals.default())

    @classmethod
    def from_stored(cls, summary: dict[str, Any], arrays: Arrays) -> Self:
        """The blend that gave this `summary` and these `arrays`."""
        trees = {segment: own for segment in Segment if (own := unnest(f"trees.{segment.key}", arrays))}
        intervals = Intervals(**unnest("intervals", arrays))
        return cls(Choices(**summary), arrays["weights"], arrays["calibration"], trees, intervals)

    @property
    def summary(self) -> dict[str, Any]:
        """The `choices`, as JSON."""
        return asdict(self.choices)

    @property
    def arrays(self) -> Arrays:
        """The rest of the state, by the names under which it is stored."""
        arrays = {"weights": self.weights, "calibration": self.calibration}
        for segment, trees in self.trees.items():
            arrays |= nest(f"trees.{segment.key}", trees)
        return arrays | nest("intervals", {name: one for name, one in vars(self.intervals).items() if one is not None})

    @property
    def members(self) -> list[str]:
        """The members that `predict` needs."""
        return list(self.choices.weights)

    def prepare(self, fitted: FittedMembers) -> None:
        """Derive every statistic of the training rows that `predict` reads, so that the model stores it."""
        rating_statistics(fitted)
        if self.trees:
            features.item_embeddings(fitted, self.choices.leader)
            features.level_shares(fitted)

    def predict(self, fitted: FittedMembers, query: Query, pairs: Pairs) -> Estimates:
        """Each pair's rating and its 90% interval, on the original scale. `fitted` must have all of `members`."""
        prediction, lower, upper = np.empty((3, len(pairs)), np.float32)
        size = BATCH_PAIRS if self.trees else LINEAR_BATCH_PAIRS
        for positions, batch in PairBatch(fitted, query, pairs).split(size):
            prediction[positions] = ratings = self._predict_batch(batch)
            lower[positions], upper[positions] = self.intervals.bounds(batch, ratings)
        return Estimates(prediction, lower, upper)

    def by_member(self, fitted: FittedMembers, query: Query, pairs: Pairs) -> dict[str, Floats]:
        """The ratings that each member tried, and the biases, predict on their own. `fitted` must have them all."""
        batch, names = PairBatch(fitted, query, pairs), self.choices.tried
        ratings = _to_original_scale(self._signals(batch, names), batch.scale)
        return dict(zip([*names, BIASES], np.ascontiguousarray(ratings.T), strict=True))

    def _predict_batch(self, batch: PairBatch) -> Floats:
        if self.choices.alone:
            return batch.predict(self.members[0]).clip(batch.scale.low, batch.scale.high)
        signals, weights = self._signals(batch, self.members), self.weights[batch.segment]
        blended = np.einsum("ns,ns->n", signals, weights[:, :-1]) + weights[:, -1]
        for segment, trees in self.trees.items():
            rows = np.flatnonzero(batch.segment == segment)
            if len(rows):
                inputs = features.tree_features(batch.take(rows), signals[rows], blended[rows], self.choices.leader)
                blended[rows] += predict_trees(trees, inputs)
        return _to_original_scale(blended, batch.scale)

    def _signals(self, batch: PairBatch, names: list[str]) -> Floats:
        calibration = self.calibration[:, [self.choices.tried.index(name) for name in names]]
        on_scale = [batch.fitted.rater(name).on_scale for name in names]
        known = batch.segment < Segment.NEW_USER
        return features.calibrate(features.member_signals(batch, names), on_scale, known, calibration)


def _to_original_scale(standard: Floats, scale: Scale) -> Floats:
    return (scale.mean + scale.spread * standard).clip(scale.low, scale.high)
