"""Taking a new model through the gate and into the registry: package, judge, register."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from recsys import pipeline
from recsys.config import Config, GateSettings
from recsys.errors import RecsysError
from recsys.gate import policy
from recsys.gate.comparisons import ChampionComparisons
from recsys.gate.integrity import check_refit
from recsys.gate.policy import Verdict
from recsys.model.recommender import Recommender
from recsys.pipeline import Ensemble
from recsys.tracking import packaging
from recsys.tracking.lineage import FILE as LINEAGE_FILE
from recsys.tracking.lineage import Lineage, StoredTest
from recsys.tracking.registry import CHALLENGER, Champion, Registry, Version, find_champion
from recsys.tracking.runs import MODEL, Run
from recsys.training.fitter import Fitter
from recsys.training.store import key_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Challenger:
    """A packaged model that has yet to pass the gate."""

    ensemble: Ensemble
    lineage: Lineage
    key: str  # a hash of its data, settings and code, by which `already_trained` finds it
    evaluated: Recommender  # the model that took the test
    folder: Path  # an MLflow model, refitted on all rows

    @cached_property
    def refitted(self) -> Recommender:
        """The packaged model, loaded as a user would load it."""
        return packaging.unpack(self.folder)


class GateResult(NamedTuple):
    """The gate's verdict on a challenger, before it is registered."""

    verdict: Verdict
    reference: StoredTest | None  # the earlier test that the challenger's successors will also be held to


class Registered(NamedTuple):
    """A challenger's version in the registry, and whether it became the champion."""

    version: Version
    verdict: Verdict


def package(fitter: Fitter, ensemble: Ensemble, lineage: Lineage, key: str, folder: Path) -> Challenger:
    """Write the refitted ensemble and its lineage to a new folder, as an MLflow model."""
    log.info("Packaging the model")
    packaging.package(pipeline.assemble(fitter, ensemble, fitter.split.final, {"metrics": lineage.metrics}), folder)
    (folder / LINEAGE_FILE).write_text(lineage.model_dump_json())
    return Challenger(ensemble, lineage, key, pipeline.assemble(fitter, ensemble, fitter.split.test), folder)


def judge(
    fitter: Fitter, challenger: Challenger, champion: Champion | None, settings: GateSettings, accept_change: bool
) -> GateResult:
    """Gather the evidence on a challenger, and let the policy decide. This may fit members to compare them."""
    log.info("Judging the challenger")
    scorecard = challenger.lineage.stored_scorecard
    integrity = check_refit(challenger.evaluated, lambda: challenger.refitted)
    if champion is None:
        return GateResult(policy.decide(scorecard, integrity, None, settings, accept_change), None)
    comparisons = ChampionComparisons(fitter, challenger.ensemble, challenger.lineage, champion)
    verdict = policy.decide(scorecard, integrity, comparisons.evidence(), settings, accept_change)
    return GateResult(verdict, comparisons.reference if verdict.keeps_reference else None)


def register(
    run: Run,
    uri: str,
    challenger: Challenger,
    result: GateResult,
    champion: Champion | None,
    config: Config,
    accept_change: bool,
) -> Registered | None:
    """Add the challenger to the registry, under the alias `champion` or `challenger`. It is safe to repeat.

    Args:
        run: The retrain's MLflow run.
        uri: Where the challenger's folder was uploaded.
        challenger: The model.
        result: The gate's verdict on it.
        champion: The champion when it was judged.
        config: The retrain's settings.
        accept_change: Whether the user gave --accept-change, which lifts a hold on promotion.

    Returns:
        None, with nothing registered, if another champion has been promoted since it was judged.
    """
    registry = Registry(config.model)
    with registry.lock():  # MLflow sets an alias unconditionally, so the check and the change share a lock
        if _number(find_champion(config.model, ignore_damaged=accept_change)) != _number(champion):
            return None
        # From the file, out of which any users who were forgotten during this retrain have been erased.
        lineage = Lineage.model_validate_json((challenger.folder / LINEAGE_FILE).read_bytes())
        lineage = lineage.model_copy(update={"reference": result.reference, "losses": result.verdict.losses})
        run.write(f"{MODEL}/{LINEAGE_FILE}", lineage.model_dump_json())
        verdict = policy.under_hold(result.verdict, registry.hold(), accept_change)
        version = next((one for one in registry.versions() if one.run_id == run.id), None)  # if this is a retry
        if version is None:
            description = (
                f"{verdict.headline}\n\nTrained on {challenger.lineage.profile.events:,} events from "
                f"{lineage.source or 'the generated sample'}. Members: {', '.join(lineage.members) or 'none'}."
            )
            version = registry.register(run.id, uri, description, is_sample=not lineage.source)
        if verdict.promote:
            registry.promote(version.number)
        else:
            registry.alias(version, CHALLENGER)
        # The key comes last, so that a retrain is done again if it was cut short, lost a member or met a hold.
        if not lineage.failures and verdict == result.verdict:
            registry.tag(version, key=challenger.key if verdict.promote else _refusal_key(challenger.key, config))
        return Registered(version, verdict)


def already_trained(key: str, config: Config, champion: Champion | None, accept_change: bool) -> Version | None:
    """The version that this key of data, settings and code already gave, unless it should be judged again."""
    if champion is None:
        return None
    registry = Registry(config.model)
    if accept_change:
        versions = [] if registry.hold() else [champion.version]
    else:
        versions = [champion.version, *registry.versions()[:1]]
    for version in versions:
        if version.tags.get("key") in (key, _refusal_key(key, config)):
            with suppress(RecsysError):  # if its files are damaged, it is made again
                packaging.unpack(version.folder())
                return version
    return None


def _refusal_key(key: str, config: Config) -> str:
    """The key of a refused version, which might pass under other settings of the gate."""
    return key_of(key, config.gate.model_dump())


def _number(champion: Champion | None) -> int | None:
    return champion.version.number if champion else None
