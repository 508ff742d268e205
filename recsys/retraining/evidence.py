"""Gathering the evidence on which the gate's policy decides. Nothing here decides anything."""

import logging
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np
from pydantic import ValidationError

from recsys.dataset import Dataset
from recsys.errors import RecsysError
from recsys.evaluation.evaluate import Evaluation, evaluate
from recsys.evaluation.live import evaluate_stored
from recsys.gate import policy
from recsys.gate.scorecard import Scorecard, Scorecards
from recsys.retraining.challenger import Challenger
from recsys.retraining.intake import Champion
from recsys.split import Fold, Split
from recsys.tracking.lineage import Reference
from recsys.tracking.packaging import unpack
from recsys.training.fitter import Fitter
from recsys.training.plan import Budget, Plan, afford
from recsys.training.stages import Trained, stack, train

log = logging.getLogger(__name__)

MAX_CHANGE = 0.1  # in the number of events of a stored test's period, for a rerun to count as the same test
MAX_GROWTH = 1.5  # of the data; a reference that knew much less says little about today's pipeline

# The settings that decide what a test asks. Results under different ones cannot be compared.
_question = attrgetter("split", "test_size", "repeats", "liked_from")


@dataclass(frozen=True)
class Evidence:
    challenger: Challenger
    champion: Champion

    def for_policy(self) -> policy.Champion:
        ours, theirs, reference = self.challenger.lineage, self.champion.lineage, self._compared_with
        today, then = ours.pipeline, reference.pipeline
        comparable = _question(today.recipe) == _question(then.recipe)
        return policy.Champion(
            scorecard=self._own.scorecard,
            reference=reference.scorecard if comparable else None,
            reference_name="the champion" if reference is self._own else f"version {reference.version}",
            pipeline_changed=today != theirs.pipeline,
            changed_before=then != theirs.pipeline,
            needs_rerun=(today.code, today.inputs) != (then.code, then.inputs),
            missing_members=self._missing_members(),
            replaces_data_with_sample=bool(theirs.source and not ours.source),
            has_newer_data=theirs.read_at > ours.read_at,
            replay=self._replay,
            rerun=self._rerun,
            head_to_head=self._head_to_head,
        )

    @cached_property
    def reference(self) -> Reference:
        """The champion's reference, unless today's data can repeat only the champion's own test."""
        earlier = self.champion.lineage.reference or self._own
        outgrown = len(self._dataset.events) > MAX_GROWTH * earlier.events
        if outgrown or (self._can_rerun(self._own) and not self._can_rerun(earlier)):
            return self._own
        return earlier

    @cached_property
    def _compared_with(self) -> Reference:
        """A loss that was let through is not held against later retrains that change nothing more."""
        unchanged = self.challenger.lineage.pipeline == self._own.pipeline
        return self._own if unchanged and self.reference.pipeline != self._own.pipeline else self.reference

    @cached_property
    def _own(self) -> Reference:
        return self.champion.lineage.as_reference(self.champion.version.number)

    @property
    def _fitter(self) -> Fitter:
        return self.challenger.trained.fitter

    @property
    def _dataset(self) -> Dataset:
        return self._fitter.split.dataset

    def _missing_members(self) -> list[str]:
        """A member whose name now stands for another method is missing too."""
        ours, theirs = self.challenger.lineage.plan["methods"], self._compared_with.plan["methods"]
        return [name for name, method in theirs.items() if ours.get(name, {}).get("method") != method["method"]]

    def _replay(self) -> policy.Replay | None:
        if self._repeats_champion():
            return None
        log.info("Fitting the champion's settings on today's folds, to compare like with like")
        fitter, ours, reference = self._fitter, self.challenger.trained.plan, self._compared_with
        try:
            theirs = Plan.from_json(reference.plan)
        except (RecsysError, ValidationError) as error:
            raise RecsysError(
                "The champion has a method or a setting that this release lacks, so the two cannot be compared. "
                "Retrain once with --accept-change."
            ) from error
        # Today's data may have an objective that the champion's had not. There, the challenger's members stand in.
        objectives = {name: theirs.objectives.get(name, own) for name, own in ours.objectives.items()}
        resources = fitter.resources.model_copy(update=reference.pipeline.budgets.model_dump())
        plan = Plan(ours.methods | theirs.methods, objectives, extras=theirs.extras)
        trained = train(fitter, afford(plan, fitter.shape, Budget.of(resources, fitter.shape)))
        return policy.Replay(self._test(trained), sorted(trained.failures.keys() & self.champion.lineage.members))

    def _repeats_champion(self) -> bool:
        """Presets follow the data's size, so the same settings may give another plan. That is no change of recipe."""
        ours, theirs, plan = self.challenger.lineage, self.champion.lineage, self.challenger.trained.plan
        settings = attrgetter("recipe", "budgets", "code", "tuned")
        kept_all = set(theirs.members) <= plan.methods.keys() - plan.notes
        return ours.plan == theirs.plan or (kept_all and settings(ours) == settings(theirs))

    def _events_until(self, reference: Reference) -> int:
        time = self._dataset.events.time
        return len(time) if reference.newest is None else int(np.count_nonzero(time <= reference.newest))

    def _can_rerun(self, reference: Reference) -> bool:
        return abs(self._events_until(reference) / reference.events - 1) <= MAX_CHANGE

    def _rerun(self) -> Scorecards | None:
        reference, fitter = self._compared_with, self._fitter
        if not self._can_rerun(reference):
            return None
        if reference.newest is None or self._events_until(reference) == len(self._dataset.events):
            return Scorecards(self.challenger.scorecard, reference.scorecard)  # today's test is that test
        log.info("Running today's pipeline on the test of version %d, to compare like with like", reference.version)
        then, test_size = self._dataset.until(reference.newest), fitter.recipe.test_size
        if isinstance(test_size, float) and fitter.split.strategy == "time":
            test_size *= reference.events / len(then.events)  # the same rows, although a window has dropped old ones
        split = Split(then, fitter.split.strategy, test_size)
        earlier = Fitter(split, fitter.recipe, fitter.resources, fitter.store, fitter.runner)
        return Scorecards(self._test(train(earlier, self.challenger.trained.plan)), reference.scorecard)

    def _head_to_head(self) -> Scorecards | None:
        """The challenger's members are fitted up to the middle of the test's new events, and both answer the rest."""
        trained, blends, time = self.challenger.trained, self.challenger.blends, self._dataset.events.time
        tested = self._fitter.split.test.answer
        if self._own.newest is None or not (new := tested & (time > self._own.newest)).any():
            return None
        cut = np.quantile(time[new], 0.5, method="lower")
        fold = Fold("the newest events", time <= cut, tested & (time > cut))
        if not fold.answer.any():
            return None
        log.info("Comparing the challenger with the champion on the newest events")
        outcomes = self._fitter.fit({name: (method, [fold]) for name, method in trained.plan.methods.items()})
        if any(outcome.error for outcome in outcomes.values()):
            return None
        test = trained.holdout(fold, trained.plan.methods)
        try:
            theirs = evaluate_stored(unpack(self.champion.version.folder()), self._dataset, test)
        except RecsysError as error:
            log.warning("The champion could not be measured on the newest events: %s", error)
            return None
        return Scorecards(self._scorecard(evaluate(test, *blends)), self._scorecard(theirs))

    def _test(self, trained: Trained) -> Scorecard:
        return self._scorecard(evaluate(trained.test(), *stack(trained)))

    def _scorecard(self, evaluation: Evaluation) -> Scorecard:
        return Scorecard.of(evaluation, self._dataset.users)
