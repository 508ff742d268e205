"""The decision: does the challenger replace the champion?"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from recsys.evaluation.evaluate import Evaluation
from recsys.gate.accuracy import against_baselines, against_champion
from recsys.gate.artifact import check_artifact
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
    refitted: Callable[[], Recommender],
    settings: GateSettings,
    *,
    has_champion: bool,
    champion_recipe: Evaluation | None = None,
    accepted: bool = False,
) -> Verdict:
    """`evaluated` was fitted on the test fold and gave `evaluation`. `refitted` loads the packaged model.

    `champion_recipe` is the champion's settings on today's folds, or None where they are the challenger's own.
    A change that the user has `accepted` excuses a less accurate model, but never a damaged one.
    """
    accuracy = [*_recipe(evaluation, champion_recipe, settings, accepted)] if has_champion else []
    accuracy += against_baselines(evaluation, settings)
    service, *agreement = check_artifact(evaluated, refitted)
    damage, weakness = _first_fault([service, *agreement]), _first_fault(accuracy)
    findings = [service, *agreement, *accuracy] if damage else [*accuracy, service, *agreement]
    evidence = [finding.text for finding in sorted(findings, key=lambda finding: not finding.fault)]
    doubt = f", although {damage or weakness}" if damage or weakness else ""

    if not has_champion:
        promote = not service.fault
        reason = f"there was no champion to compare it with{doubt}" if promote else damage
    elif damage:
        promote, reason = False, f"{damage}. The champion stays"
    elif accepted:
        promote, reason = True, f"the change was accepted{doubt}"
    elif weakness:
        promote, reason = False, f"{weakness}. The champion stays"
        evidence.append("If you want this model anyway, retrain with --accept-change, or promote it by hand.")
    else:
        promote, reason = True, "it passed every check, and replaces the champion"
    return Verdict(promote, f"{'Promoted' if promote else 'Refused'}: {reason}.", evidence)


def _recipe(ours: Evaluation, theirs: Evaluation | None, settings: GateSettings, accepted: bool) -> Iterable[Finding]:
    if accepted:
        return [Finding("The comparison with the champion's settings was waived by --accept-change.")]
    return against_champion(ours, theirs, settings) if theirs else [Finding("The settings are those of the champion.")]


def _first_fault(findings: Iterable[Finding]) -> str | None:
    return next((finding.fault for finding in findings if finding.fault), None)
