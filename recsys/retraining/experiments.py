"""The experiments that give the gate's policy its evidence, and when each of them is a fair one."""

import logging
from dataclasses import dataclass
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
from pydantic import ValidationError

from recsys.core.dataset import Dataset
from recsys.errors import RecsysError
from recsys.evaluation.evaluate import Evaluation, evaluate
from recsys.evaluation.live import evaluate_stored
from recsys.evaluation.scorecard import Scorecard, Scorecards
from recsys.gate.policy import EarlierTest, Evidence, Replay
from recsys.retraining.challenger import Challenger
from recsys.retraining.intake import Champion
from recsys.tracking.lineage import Lineage, StoredTest
from recsys.tracking.packaging import unpack
from recsys.training.fitter import Fitter
from recsys.training.plan import Budget, Plan, afford
from recsys.training.split import Fold, Split
from recsys.training.stages import Trained, stack, train

log = logging.getLogger(__name__)

# By what share the events of a stored test's period may differ, for a rerun to count as the same test.
NEAR = 0.02
FAR = 0.1  # where the difference leaves the tested rows alone: old rows under a time split, new ones without times
MAX_GROWTH = 1.5  # of the data, beyond which an earlier version knew too little to be a reference


@dataclass(frozen=True)
class Experiments:
    challenger: Challenger
    champion: Champion

    def evidence(self) -> Evidence:
        """What is known now, with functions for the experiments, which the policy calls as it needs them."""
        ours, theirs = self.challenger.lineage, self.champion.lineage
        today, then = ours.pipeline, theirs.pipeline
        reference = None if self.reference is self._champions_test else self.reference
        return Evidence(
            champion=self._earlier_test("the champion", self._champions_test),
            reference=self._earlier_test(f"version {reference.version}", reference) if reference else None,
            same_question=_question(ours) == _question(theirs),
            settings_changed=(today.recipe, today.budgets) != (then.recipe, then.budgets),
            code_or_inputs_changed=(today.code, today.inputs) != (then.code, then.inputs),
            losses=theirs.losses,
            missing_members=self._missing_members(),
            replaces_data_with_sample=bool(theirs.source and not ours.source),
            champion_read_later=theirs.read_at > ours.read_at,
            replay=self._replay,
            head_to_head=self._head_to_head,
        )

    @cached_property
    def reference(self) -> StoredTest:
        """The champion's reference while its test can be run again, and after that the champion's own test."""
        earlier = self.champion.lineage.reference
        if earlier and self._can_rerun(earlier) and len(self._dataset.events) <= MAX_GROWTH * earlier.events:
            return earlier
        return self._champions_test

    @cached_property
    def _champions_test(self) -> StoredTest:
        return self.champion.lineage.stored_test(self.champion.version.number)

    @property
    def _fitter(self) -> Fitter:
        return self.challenger.trained.fitter

    @property
    def _dataset(self) -> Dataset:
        return self._fitter.split.dataset

    def _earlier_test(self, name: str, test: StoredTest) -> EarlierTest:
        return EarlierTest(name, test.scorecard, partial(self._rerun, test))

    def _missing_members(self) -> list[str]:
        """A member whose name now stands for another method is missing too."""
        ours, theirs = self.challenger.lineage.plan["methods"], self.champion.lineage.plan["methods"]
        return [name for name, method in theirs.items() if ours.get(name, {}).get("method") != method["method"]]

    def _replay(self) -> Replay | None:
        if self._repeats_champion():
            return None
        log.info("Fitting the champion's settings on today's folds, to compare like with like")
        fitter, ours, champion = self._fitter, self.challenger.trained.plan, self.champion.lineage
        try:
            theirs = Plan.from_json(champion.plan)
        except (RecsysError, ValidationError) as error:
            raise RecsysError(
                "The champion has a method or a setting that this release lacks, so the two cannot be compared. "
                "Retrain once with --accept-change."
            ) from error
        # Today's data may have an objective that the champion's had not. There, the challenger's members stand in.
        objectives = {name: theirs.objectives.get(name, own) for name, own in ours.objectives.items()}
        budget = Budget.of(fitter.resources.model_copy(update=champion.budgets.model_dump()), fitter.shape)
        plan = Plan(ours.methods | theirs.methods, objectives, extras=theirs.extras)
        trained = train(fitter, afford(plan, fitter.shape, budget))
        return Replay(self._test(trained), sorted(trained.failures.keys() & champion.members))

    def _repeats_champion(self) -> bool:
        """Presets follow the data's size, so the same settings may give another plan. That is no change of recipe."""
        ours, theirs, plan = self.challenger.lineage, self.champion.lineage, self.challenger.trained.plan
        settings = attrgetter("recipe", "budgets", "code", "tuned")
        kept_all = set(theirs.members) <= plan.methods.keys() - plan.notes
        return ours.plan == theirs.plan or (kept_all and settings(ours) == settings(theirs))

    def _can_rerun(self, test: StoredTest) -> bool:
        time = self._dataset.events.time
        if test.newest is None:
            return -NEAR <= len(time) / test.events - 1 <= FAR
        dropped = FAR if _question(self.champion.lineage)["split"] == "time" else NEAR
        events = int(np.count_nonzero(time <= test.newest))
        return self._dataset.timed and -dropped <= events / test.events - 1 <= NEAR

    def _rerun(self, test: StoredTest) -> Scorecard | None:
        """Today's pipeline on the events of a stored test's period, with that test's question."""
        if not self._can_rerun(test):
            return None
        fitter, question = self._fitter, _question(self.champion.lineage)
        then = self._dataset if test.newest is None else self._dataset.until(test.newest)
        if len(then.events) == len(self._dataset.events) and question == _question(self.challenger.lineage):
            return self.challenger.scorecard  # today's test is that test
        log.info("Running today's pipeline on the test of version %d, to compare like with like", test.version)
        recipe = fitter.recipe.model_copy(update=question)
        test_size = recipe.test_size
        if isinstance(test_size, float) and recipe.split == "time":
            test_size *= test.events / len(then.events)  # the same rows, although a window has dropped old ones
        earlier = Fitter(Split(then, recipe.split, test_size), recipe, fitter.resources, fitter.store, fitter.runner)
        return self._test(train(earlier, self.challenger.trained.plan))

    def _head_to_head(self) -> Scorecards | None:
        if not (fold := self._newest_events()):
            return None
        log.info("Comparing the challenger with the champion on the newest events")
        methods = self.challenger.trained.plan.methods
        outcomes = self._fitter.fit({name: (method, [fold]) for name, method in methods.items()})
        if any(outcome.error for outcome in outcomes.values()):
            return None
        test = self.challenger.trained.holdout(fold, methods)
        try:
            theirs = evaluate_stored(unpack(self.champion.version.folder()), self._dataset, test)
        except RecsysError as error:
            log.warning("The champion could not be measured on the newest events: %s", error)
            return None
        return Scorecards(self._scorecard(evaluate(test, *self.challenger.blends)), self._scorecard(theirs))

    def _newest_events(self) -> Fold | None:
        """Of the test's events that came after the champion's data, the later half; and all earlier events to fit."""
        times, time = self.champion.lineage.profile.times, self._dataset.events.time
        if times is None:
            return None
        new = self._fitter.split.test.held_out & (time > (times.end or times.newest))
        if not new.any():
            return None
        start = np.quantile(time[new], 0.5, method="higher")  # events of that very moment, or day, are answered too
        fit = time < start
        return Fold("the newest events", fit, new & ~fit) if fit.any() else None

    def _test(self, trained: Trained) -> Scorecard:
        return self._scorecard(evaluate(trained.test(), *stack(trained)))

    def _scorecard(self, evaluation: Evaluation) -> Scorecard:
        return Scorecard.of(evaluation, self._dataset.users)


def _question(version: Lineage) -> dict[str, Any]:
    """The settings that decide what a version's test asks. Results under different ones cannot be compared."""
    recipe = version.recipe
    split = recipe.split or ("time" if version.profile.times else "random")
    return {"split": split, "test_size": recipe.test_size, "repeats": recipe.repeats, "liked_from": recipe.liked_from}
