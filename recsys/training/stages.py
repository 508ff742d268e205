"""From a plan to a recommender: train, stack, refit. The flow and `recsys.fit` both go through these steps."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from recsys.blending.fitted import FittedMembers, Holdout
from recsys.blending.ranking.blend import RankingBlend
from recsys.blending.rating.blend import RatingBlend
from recsys.errors import RecsysError
from recsys.model.recommender import Recommender
from recsys.training.fitter import Fitter, Listener
from recsys.training.jobs import Outcome
from recsys.training.plan import Plan
from recsys.training.split import Fold

log = logging.getLogger(__name__)

QUICK_SECONDS = 1  # such a fit costs less than starting a process for it later


@dataclass(frozen=True)
class Trained:
    """A plan's members, fitted on their hold-outs and for the test."""

    fitter: Fitter
    plan: Plan  # less the members that failed
    outcomes: dict[str, Outcome]

    @property
    def failures(self) -> dict[str, str]:
        return {name: outcome.error for name, outcome in self.outcomes.items() if outcome.error}

    def fitted(self, fold: Fold, names: Iterable[str]) -> FittedMembers:
        members = {name: self.fitter.member(self.plan.methods[name], fold) for name in names}
        return FittedMembers(self.fitter.training(fold), members)

    def holdout(self, fold: Fold, names: Iterable[str]) -> Holdout:
        return Holdout(self.fitted(fold, names), self.fitter.split.dataset.events[fold.held_out])

    def test(self) -> Holdout:
        return self.holdout(self.fitter.split.test, self.plan.methods)

    def facts(self, name: str) -> dict[str, Any]:
        """Time, memory and curves of the member's fit for the test."""
        return self.fitter.facts(self.plan.methods[name], self.fitter.split.test)

    def after(self, outcomes: dict[str, Outcome]) -> "Trained":
        """Go on without the members that failed."""
        failed = {name: outcome for name, outcome in outcomes.items() if outcome.error}
        rest = Trained(self.fitter, self.plan.without(failed), outcomes | self.outcomes | failed)
        if not rest.plan.methods:
            causes = "; ".join(f"{name}: {error}" for name, error in rest.failures.items())
            raise RecsysError(f"Every member failed ({causes}). Check their settings and the limits under [resources].")
        return rest


class Blends(NamedTuple):
    rating: RatingBlend | None
    ranking: RankingBlend

    @property
    def members(self) -> list[str]:
        return list(dict.fromkeys(name for blend in self if blend for name in blend.members))

    @property
    def summaries(self) -> dict[str, dict[str, Any]]:
        return {objective: blend.summary for objective, blend in self._asdict().items() if blend}


def train(fitter: Fitter, plan: Plan, ended: Listener | None = None) -> Trained:
    """Fit the plan's members on their hold-outs and for the test. `ended` hears of each as soon as it is done."""
    split = fitter.split
    folds = {name: [split.test] for name in plan.methods}
    for members, wish in plan.objectives.values():
        for name in members:
            folds[name] += [fold for fold in split.holdouts(wish) if fold not in folds[name]]
    for name, method in plan.methods.items():
        if method.cost(fitter.shape).seconds < QUICK_SECONDS:
            folds[name].append(split.final)
    log.info("Training %s", ", ".join(plan.methods))
    work = {name: (method, folds[name]) for name, method in plan.methods.items()}
    return Trained(fitter, plan, {}).after(fitter.fit(work, ended))


def stack(trained: Trained) -> Blends:
    """Each blend learns from its hold-outs alone."""

    def fit(objective: str, kind: Any, **options: Any) -> Any:
        if objective not in trained.plan.objectives:
            return None
        log.info("Stacking the %s blend", objective)
        members, wish = trained.plan.objectives[objective]
        holdouts = [trained.holdout(fold, members) for fold in trained.fitter.split.holdouts(wish)]
        return kind.fit(holdouts, members, trained.fitter.recipe.seed, **options)

    return Blends(fit("rating", RatingBlend, extras=trained.plan.extras), fit("ranking", RankingBlend))


def refit(trained: Trained, blends: Blends) -> tuple[Trained, Blends]:
    """Fit the members that the blends use on all rows. If one fails now, the rest are stacked again without it."""
    log.info("Refitting %s on all rows", ", ".join(blends.members) or "the blends' statistics")
    work = {name: (trained.plan.methods[name], [trained.fitter.split.final]) for name in blends.members}
    rest = trained.after(trained.fitter.fit(work))
    return (trained, blends) if rest.plan == trained.plan else refit(rest, stack(rest))


def assemble(trained: Trained, blends: Blends, fold: Fold, about: dict[str, Any] | None = None) -> Recommender:
    fitted = trained.fitted(fold, blends.members)
    return Recommender.assemble(trained.fitter.split.dataset, fitted, blends.rating, blends.ranking, about or {})
