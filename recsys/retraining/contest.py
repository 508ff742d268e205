"""Taking a challenger through the gate and into the registry."""

import logging
from dataclasses import replace
from typing import NamedTuple

from recsys.errors import RecsysError
from recsys.gate.integrity import check_artifact
from recsys.gate.policy import Verdict, judge, under_hold
from recsys.retraining.challenger import Challenger
from recsys.retraining.experiments import Experiments
from recsys.retraining.intake import Champion, Intake, find_champion, validate
from recsys.tracking import lineage
from recsys.tracking.lineage import Lineage, StoredTest
from recsys.tracking.registry import CHALLENGER
from recsys.tracking.runs import MODEL, Run
from recsys.tracking.version import Version

log = logging.getLogger(__name__)


class Ruling(NamedTuple):
    verdict: Verdict
    reference: StoredTest | None  # the earlier test that the challenger's successors will also be held to


class Decision(NamedTuple):
    version: Version
    verdict: Verdict


def gate(intake: Intake, challenger: Challenger) -> Ruling:
    """Put the challenger and the evidence to the policy.

    Raises:
        RecsysError: If a first model is refused, which leaves nothing to serve.
    """
    log.info("Judging the challenger")
    experiments = Experiments(challenger, intake.rival) if intake.rival else None
    integrity = check_artifact(challenger.evaluated, lambda: challenger.refitted)
    evidence = experiments.evidence() if experiments else None
    verdict = judge(challenger.scorecard, integrity, evidence, intake.config.gate, intake.accept_change)
    if not (verdict.promote or intake.champion):
        raise RecsysError(f"{verdict.headline} {verdict.evidence[0]} Nothing was registered; try other --members.")
    return Ruling(verdict, experiments.reference if experiments and verdict.keeps_reference else None)


def upload(run: Run, challenger: Challenger) -> str:
    """Store the model with the run, and return its URI."""
    return run.upload_model(challenger.folder)


def register(intake: Intake, challenger: Challenger, ruling: Ruling, run: Run, source: str) -> Decision:
    """Setting an alias is unconditional, so check under the lock that the champion is the one that was judged."""
    while True:
        with intake.registry.lock():
            champion = find_champion(intake.config.model, intake.accept_change)
            if _number(champion) == _number(intake.champion):
                return _enter(intake, challenger, ruling, run, source)
        log.info("The champion changed meanwhile, so the challenger is judged again")
        intake = replace(intake, champion=champion)
        validate(intake).require(intake.accept_change)
        ruling = gate(intake, challenger)


def _enter(intake: Intake, challenger: Challenger, ruling: Ruling, run: Run, source: str) -> Decision:
    # From the file, out of which any users who were forgotten during this retrain have been erased.
    packaged = Lineage.model_validate_json((challenger.folder / lineage.FILE).read_bytes())
    origin = packaged.model_copy(update={"reference": ruling.reference, "losses": ruling.verdict.losses})
    registry = intake.registry
    verdict = under_hold(ruling.verdict, registry.hold(), intake.accept_change)
    run.write(f"{MODEL}/{lineage.FILE}", origin.model_dump_json())
    description = (
        f"{verdict.headline}\n\nTrained on {len(intake.dataset.events):,} events from "
        f"{origin.source or 'the generated sample'}. Members: {', '.join(origin.members) or 'none'}."
    )
    version = next((one for one in registry.versions() if one.run_id == run.id), None)  # if this is a retry
    version = version or registry.register(run.id, source, description, is_sample=not origin.source)
    if verdict.promote:
        registry.promote(version.number)
    else:
        registry.alias(version, CHALLENGER)
    # Last, so that a retrain is done again if it was cut short, lost a member or met a hold.
    if not origin.failures and verdict == ruling.verdict:
        registry.tag(version, key=intake.key if verdict.promote else intake.refusal_key)
    return Decision(version, verdict)


def _number(champion: Champion | None) -> int | None:
    return champion.version.number if champion else None
