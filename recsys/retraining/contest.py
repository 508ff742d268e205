"""Taking a challenger through the gate and into the registry."""

import logging
from dataclasses import replace
from typing import NamedTuple

from recsys.errors import RecsysError
from recsys.evaluation.evaluate import evaluate
from recsys.gate.verdict import Verdict, judge
from recsys.retraining.challenger import Challenger
from recsys.retraining.intake import Champion, Intake, find_champion, validate
from recsys.tracking.registry import CHALLENGER
from recsys.tracking.runs import Run
from recsys.tracking.version import Version
from recsys.training.plan import Budget, Plan, afford
from recsys.training.stages import Trained, stack, train

log = logging.getLogger(__name__)


class Decision(NamedTuple):
    version: Version
    verdict: Verdict


def gate(intake: Intake, challenger: Challenger) -> Verdict:
    log.info("Judging the challenger")
    rival = intake.rival
    replay = _replay(rival, challenger) if rival and not intake.accept_change else None
    verdict = judge(
        challenger.evaluation,
        challenger.evaluated(),
        challenger.refitted,
        intake.config.gate,
        has_champion=rival is not None,
        champion_recipe=evaluate(replay.test(), *stack(replay)) if replay else None,
        accepted=intake.accept_change,
    )
    if not (verdict.promote or intake.champion):
        raise RecsysError(f"{verdict.headline} {verdict.evidence[0]} Nothing was registered; try other --members.")
    if verdict.promote and rival and replay and (lost := replay.failures.keys() & set(rival.lineage.members)):
        return _refuse(
            verdict,
            f"the champion's {', '.join(sorted(lost))} failed on today's data, so the challenger may be worse",
            "--accept-change goes on without it",
        )
    if verdict.promote and rival and rival.lineage.source and not intake.source:
        return _refuse(verdict, "the sample never replaces real data", "name your data, or another --model")
    if verdict.promote and rival and rival.lineage.read_at > intake.read_at:
        return _refuse(verdict, "the champion read its data after this retrain did", "the next retrain catches up")
    return verdict


def register(intake: Intake, challenger: Challenger, verdict: Verdict, run: Run) -> Decision:
    """Setting an alias is unconditional, so check under the lock that the champion is the one that was judged."""
    registry, source = intake.registry, run.upload_model(challenger.folder)
    while True:
        with registry.lock():
            champion = find_champion(intake.config, intake.accept_change)
            if _number(champion) == _number(intake.champion):
                return _enter(intake, challenger, verdict, run, source)
        log.info("The champion changed meanwhile, so the challenger is judged again")
        intake = replace(intake, champion=champion)
        validate(intake).require(intake.accept_change)
        verdict = gate(intake, challenger)


def _enter(intake: Intake, challenger: Challenger, verdict: Verdict, run: Run, source: str) -> Decision:
    registry, origin = intake.registry, challenger.lineage
    if verdict.promote and not intake.accept_change and (hold := registry.hold()):
        verdict = _refuse(verdict, f"promotion is on hold, as {hold}", "`recsys promote` or --accept-change lifts it")
    description = (
        f"{verdict.headline}\n\nTrained on {len(intake.dataset.events):,} events from "
        f"{origin.source or 'the generated sample'}. Members: {', '.join(origin.members) or 'none'}."
    )
    version = registry.register(run.id, source, description, is_sample=not origin.source)
    if verdict.promote:
        registry.promote(version.number)
    else:
        registry.alias(version, CHALLENGER)
    if not origin.failures:  # last, so that a retrain which was cut short, or lost a member, is done again
        registry.tag(version, key=intake.key if verdict.promote else intake.refusal_key)
    return Decision(version, verdict)


def _replay(champion: Champion, challenger: Challenger) -> Trained | None:
    """The champion's members, settings and budgets on today's folds, unless the challenger already is just that."""
    ours, theirs, fitter = challenger.lineage, champion.lineage, challenger.trained.fitter
    if ours.plan == theirs.plan:
        return None
    kept_all = set(theirs.members) <= challenger.trained.plan.methods.keys() - challenger.trained.plan.notes
    if kept_all and (ours.recipe, ours.code, ours.tuned) == (theirs.recipe, theirs.code, theirs.tuned):
        return None
    log.info("Fitting the champion's settings on today's folds, to compare like with like")
    plan = Plan.from_json(theirs.plan)
    shared = {name: plan.objectives.get(name, own) for name, own in challenger.trained.plan.objectives.items()}
    methods = challenger.trained.plan.methods | plan.methods
    budget = Budget.of(fitter.resources.model_copy(update=theirs.recipe["budgets"]), fitter.shape)
    return train(fitter, afford(Plan(methods, shared), fitter.shape, budget))


def _refuse(verdict: Verdict, reason: str, remedy: str) -> Verdict:
    return Verdict(False, f"Refused: {reason}. The champion stays; {remedy}.", verdict.evidence)


def _number(champion: Champion | None) -> int | None:
    return champion.version.number if champion else None
