"""The decision: does the challenger replace the champion?"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from recsys.evaluation.evaluate import Evaluation
from recsys.gate.accuracy import against_champion, against_yardsticks
from recsys.gate.artifact import check_agreement, check_service
from recsys.gate.comparison import Finding
from recsys.gate.settings import GateSettings

if TYPE_CHECKING:
    from recsys.model.recommender import Recommender


@dataclass(frozen=True)
class Verdict:
    promote: bool
    headline: str
    evidence: list[str]  # plain sentences; those of failed checks come first


def judge(
    evaluation: Evaluation,
    evaluated: Recommender,
    refitted: Recommender,
    settings: GateSettings,
    *,
    has_champion: bool,
    champion_recipe: Evaluation | None = None,
) -> Verdict:
    """`evaluated` was fitted on the test fold and gave `evaluation`; `refitted` is loaded from its packaged folder.

    `champion_recipe` is the champion's settings on today's folds, or None if settings and code are unchanged.
    """
    service = check_service(refitted)
    findings = list(against_champion(evaluation, champion_recipe, settings)) if champion_recipe else []
    if has_champion and not champion_recipe:
        findings.append(Finding("The settings and the code are those of the champion."))
    findings += [*against_yardsticks(evaluation, settings), service]
    if not service.fault:
        findings += check_agreement(evaluated, refitted)
    findings.sort(key=lambda finding: not finding.fault)
    evidence, fault = [finding.text for finding in findings], findings[0].fault

    if not has_champion and service.fault:
        return Verdict(False, f"Refused: {service.fault}.", evidence)
    if not has_champion:
        doubt = f", although {fault}" if fault else ""
        return Verdict(True, f"Promoted: there was no champion to compare it with{doubt}.", evidence)
    if fault:
        return Verdict(False, f"Refused: {fault}. The champion stays.", evidence)
    return Verdict(True, "Promoted: it passed every check, and replaces the champion.", evidence)
