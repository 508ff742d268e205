"""Tuning members' settings with Optuna, on validation rows.

The number of trials comes from the cost estimates and not from the clock, so the same seed finds the same settings.
The clock only stops a search that runs to twice its budget.
"""

import logging
import math
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from recsys.arrays import Array
from recsys.blending.fitted import FittedMembers, Holdout
from recsys.blending.ranking.blend import RankingBlend
from recsys.core.metrics import ndcg, rmse
from recsys.evaluation.evaluate import sample_relevant
from recsys.members.contract import Method, Rater, Span
from recsys.system import machine
from recsys.training.fitter import Fitter
from recsys.training.jobs import Outcome
from recsys.training.plan import Plan, footprint
from recsys.training.split import Fold

log = logging.getLogger(__name__)

BEST_MINUTES = 5
TRIAL_SECONDS = 1.5  # to start a process and to score its result
LEAST_TRIALS, MOST_TRIALS = 3, 60
AT_ONCE = 2  # trials of each member in a round
MAX_SLOWDOWN = 3  # settings that cost more than this many times the first are not tried
STANDARD_ERRORS, LEAST_LOSSES = 2, 30
UNMEASURED: tuple[Array, dict[str, float]] = np.array([np.inf]), {}


class Trial(NamedTuple):
    member: str
    number: int
    settings: dict[str, Any]
    metrics: dict[str, float]
    outcome: Outcome


@dataclass(frozen=True)
class Tuned:
    plan: Plan
    found: dict[str, dict[str, Any]] = field(default_factory=dict)  # by member: the settings that beat the first
    trials: list[Trial] = field(default_factory=list)


class Search:
    """One member's study. Its first trial is the settings that it came with, which stay unless clearly beaten."""

    def __init__(self, fitter: Fitter, name: str, method: Method, fold: Fold, rates: bool) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.fitter, self.name, self.first, self.fold, self.rates = fitter, name, method, fold, rates
        self.space = {key: span for key, span in method.space.items() if key not in fitter.recipe.member.get(name, {})}
        sampler = optuna.samplers.TPESampler(seed=fitter.recipe.seed, n_startup_trials=4, constant_liar=True)
        self.study = optuna.create_study(sampler=sampler)
        self.best: dict[str, Any] = {}
        self.first_losses, self.least_loss = UNMEASURED[0], math.inf
        self.asked = 0

    def ask(self) -> tuple[Any, Method]:
        self.asked += 1
        if self.asked == 1:
            return None, self.first
        trial = self.study.ask()
        return trial, self.first.model_copy(update={key: _draw(trial, key, span) for key, span in self.space.items()})

    def affordable(self, method: Method) -> bool:
        shape = self.fitter.shape
        quick = method.cost(shape).seconds <= MAX_SLOWDOWN * max(self.first.cost(shape).seconds, 1)
        return quick and footprint(method, shape) <= self.fitter.budget.memory

    def tell(self, trial: Any, method: Method | None) -> dict[str, float]:
        """Score a fitted method; None stands for one that failed or cost too much."""
        losses, metrics = self._measure(method) if method else UNMEASURED
        loss = float(losses.mean(dtype=float))
        if not trial:
            self.first_losses, self.least_loss = losses, loss
            return metrics
        self.study.tell(trial, loss)
        if loss < self.least_loss and _clearly_less(losses, self.first_losses):
            self.least_loss, self.best = loss, trial.params
        return metrics

    def _measure(self, method: Method) -> tuple[Array, dict[str, float]]:
        """A loss for each user, whose errors go together and so count as one, and the metrics to record."""
        member, training = self.fitter.member(method, self.fold), self.fitter.training(self.fold)
        holdout = Holdout(
            FittedMembers(training, {self.name: member}), self.fitter.split.dataset.events[self.fold.held_out]
        )
        if self.rates and isinstance(method, Rater) and len(holdout.rated):
            scale, ratings = training.rating_scale, holdout.rated.rating
            query, pairs = holdout.rating_pairs()
            guesses = method.predict(member.state, query, pairs).clip(scale.low, scale.high)
            return np.bincount(pairs.row, (guesses - ratings) ** 2), {"validation_rmse": rmse(guesses, ratings)}
        users, relevant = sample_relevant(holdout)
        if self.rates or not len(users):
            return UNMEASURED
        lists = RankingBlend.fit([], [self.name], 0).each(holdout.fitted, training.query(users), 10)[self.name]
        gains = ndcg(lists, relevant, 10)
        return -gains, {"validation_ndcg_at_10": float(gains.mean())}


def _clearly_less(losses: Array, first: Array) -> bool:
    """The best of many trials is ahead by luck alone, so it must be ahead by more than chance."""
    if not np.isfinite(first).all():
        return True
    saved = first - losses
    return len(saved) >= LEAST_LOSSES and bool(saved.mean() > STANDARD_ERRORS * saved.std() / math.sqrt(len(saved)))


def tune(fitter: Fitter, plan: Plan) -> Tuned:
    recipe = fitter.recipe
    minutes = BEST_MINUTES * (recipe.preset == "best") if recipe.tuning_minutes is None else recipe.tuning_minutes
    quotas = _quotas(fitter, plan, 60 * minutes * machine.cores()) if minutes else {}
    deadline, trials = time.time() + 2 * 60 * minutes, []
    while (unfinished := [search for search in quotas if search.asked < quotas[search]]) and time.time() < deadline:
        log.info("Tuning %s", ", ".join(search.name for search in unfinished))
        trials += _round(fitter, [search for search in unfinished for _ in range(AT_ONCE)])
    found = {search.name: search.best for search in quotas if search.best}
    better = {name: plan.methods[name].model_copy(update=settings) for name, settings in found.items()}
    return Tuned(plan.using(better), found, trials)


def _quotas(fitter: Fitter, plan: Plan, seconds: float) -> dict[Search, int]:
    """The most valuable member is served first, with a larger part; what it cannot use goes to the next."""
    searches: dict[str, Search] = {}
    for objective, (members, wish) in plan.objectives.items():  # a member that serves both is tuned for its lists
        for fold in fitter.split.holdouts(wish)[:1]:
            searches |= {
                name: Search(fitter, name, plan.methods[name], fold, objective == "rating") for name in members
            }
    if plan.extras and fitter.split.strategy == "time":
        # Settings that win one window may lose the next, so the raters that the blend falls back on stay as they are.
        searches = {name: search for name, search in searches.items() if name in plan.extras or not search.rates}
    waiting = [searches[name] for name in plan.methods if name in searches and searches[name].space]
    quotas = {}
    for place, search in enumerate(waiting):
        each = search.first.cost(fitter.shape).seconds + TRIAL_SECONDS
        share = min(1, 2 / (len(waiting) - place))
        if (count := min(int(seconds * share / each), MOST_TRIALS)) >= LEAST_TRIALS:
            quotas[search] = count
            seconds -= count * each
    return quotas


def _round(fitter: Fitter, searches: list[Search]) -> list[Trial]:
    asked = {}
    for search in searches:
        trial, method = search.ask()
        asked[f"{search.name} trial {search.asked}"] = search, search.asked, trial, method
    work = {
        label: (method, [search.fold]) for label, (search, _, _, method) in asked.items() if search.affordable(method)
    }
    outcomes, trials = fitter.fit(work), []
    for label, (search, number, trial, method) in asked.items():
        outcome = outcomes.get(label, Outcome(time.time(), time.time(), None))
        metrics = search.tell(trial, method if label in work and not outcome.error else None)
        if label in work:
            trials.append(Trial(search.name, number, method.model_dump(mode="json"), metrics, outcome))
    return trials


def _draw(trial: Any, key: str, span: Span | list[object]) -> Any:
    if not isinstance(span, Span):
        return trial.suggest_categorical(key, span)
    whole = isinstance(span.low, int) and isinstance(span.high, int)
    return (trial.suggest_int if whole else trial.suggest_float)(key, *span, log=True)
