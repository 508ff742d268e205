"""Taking a challenger through the gate and into the registry."""

import logging
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

from pydantic import ValidationError

from recsys.errors import RecsysError
from recsys.evaluation.evaluate import evaluate
from recsys.gate.verdict import Verdict, judge
from recsys.retraining.challenger import Challenger
from recsys.retraining.intake import Champion, Intake, find_champion, validate
from recsys.tracking.lineage import Lineage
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
    replay = _replay(rival.lineage, challenger) if rival and not intake.accept_change else None
    verdict = judge(
        challenger.evaluation,
        challenger.evaluated,
        lambda: challenger.refitted,
        intake.config.gate,
        has_champion=rival is not None,
        champion_recipe=evaluate(replay.test(), *stack(replay)) if replay else None,
        accepted=intake.accept_change,
    )
    if not (verdict.promote or intake.champion):
        raise RecsysError(f"{verdict.headline} {verdict.evidence[0]} Nothing was registered; try other --members.")
    if verdict.promote and rival and (objection := _objection(intake, rival.lineage, replay)):
        return _refuse(verdict, *objection)
    return verdict


def _objection(intake: Intake, champion: Lineage, replay: Trained | None) -> tuple[str, str] | None:
    """A reason to keep the champion that no metric shows, and its remedy."""
    if replay and (lost := ", ".join(sorted(replay.failures.keys() & champion.members))):
        reason = f"the champion's {lost} failed on today's data, so the challenger may be worse"
        return reason, "--accept-change goes on without it"
    if champion.source and not intake.source:
        return "the sample never replaces real data", "name your data, or another --model"
    if champion.read_at > intake.read_at:
        return "the champion read its data after this retrain did", "the next retrain catches up"
    return None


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


def _replay(champion: Lineage, challenger: Challenger) -> Trained | None:
    """The champion's members, settings and budgets on today's folds, unless the challenger already is just that."""
    if _is_repeat(champion, challenger):
        return None
    log.info("Fitting the champion's settings on today's folds, to compare like with like")
    fitter, ours = challenger.trained.fitter, challenger.trained.plan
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
    return train(fitter, afford(Plan(ours.methods | theirs.methods, objectives), fitter.shape, budget))


def _is_repeat(champion: Lineage, challenger: Challenger) -> bool:
    """Presets follow the data's size, so the same settings may give another plan. That is no change of recipe."""
    origin, plan = challenger.lineage, challenger.trained.plan
    settings = attrgetter("recipe", "budgets", "code", "tuned")
    kept_all = set(champion.members) <= plan.methods.keys() - plan.notes
    return origin.plan == champion.plan or (kept_all and settings(origin) == settings(champion))


def _refuse(verdict: Verdict, reason: str, remedy: str) -> Verdict:
    return Verdict(False, f"Refused: {reason}. The champion stays; {remedy}.", verdict.evidence)


def _number(champion: Champion | None) -> int | None:
    return champion.version.number if champion else None
