"""The evaluated model, against the champion's settings and against the baselines, all on today's test."""

from collections.abc import Iterator

from recsys.blending.answers import BIASES, BLEND, TRENDING
from recsys.evaluation.bootstrap import Tally
from recsys.evaluation.evaluate import Evaluation
from recsys.evaluation.lists import ListTest
from recsys.evaluation.ratings import RatingTest
from recsys.gate.comparison import Comparison, Finding
from recsys.gate.settings import GateSettings

CHAMPION = "the champion's settings"


def against_champion(challenger: Evaluation, champion: Evaluation, settings: GateSettings) -> Iterator[Finding]:
    """Thin evidence favours the challenger, unless it has fewer members: then a loss is what one would expect."""
    reduced = len(challenger.metrics) < len(champion.metrics)
    for objective, ours, theirs, margin in (
        ("ratings", challenger.rating, champion.rating, settings.rmse_margin),
        ("lists", challenger.ranking, champion.ranking, settings.ndcg_margin),
    ):
        if ours and theirs:
            reference = theirs.tally(BLEND)
            overall = _compare(ours, reference, CHAMPION, margin, settings.confidence, reduced)
            yield overall
            # Every model gives new users much the same fallback, so a test that is full of them hides a loss.
            if not overall.fault and len(known := reference.among(ours.known_users)):
                text, fault = _compare(ours, known, CHAMPION, margin, settings.confidence, reduced)
                if fault:
                    yield Finding(f"For known users, {text}", fault)
        elif theirs:
            yield Finding(f"Only {CHAMPION} gave {objective} for today's test.", f"it gives no {objective}")


def against_baselines(challenger: Evaluation, settings: GateSettings) -> Iterator[Finding]:
    for test, name, label, margin in (
        (challenger.rating, BIASES, "plain user and item biases", settings.baseline_rmse_margin),
        (challenger.ranking, TRENDING, "what is trending", settings.trending_ndcg_margin),
    ):
        if test:
            yield _compare(test, test.tally(name), label, margin, settings.confidence)
    if not challenger.ranking:
        yield Finding("Its lists could not be measured: no user in the test liked an item that a list could hold.")


def _compare(
    test: RatingTest | ListTest, reference: Tally, label: str, margin: float, confidence: float, reduced: bool = False
) -> Finding:
    metric, answers = (f"NDCG@{test.k}", "lists") if isinstance(test, ListTest) else ("RMSE", "predicted ratings")
    found = Comparison.of(test.tally(BLEND), reference, confidence, higher_is_better=isinstance(test, ListTest))
    text = f"{metric} is {found.value:.4f}, against {found.reference:.4f} for {label}{_change(found)}."
    allowed, users = margin * found.reference, f"{found.users:,} user{'s' * (found.users != 1)}"
    if found.worse_by(allowed):
        text += f" That is beyond the margin of {_percent(margin)}, with {_percent(confidence)} confidence on {users}."
        return Finding(text, f"its {answers} are worse than those of {label}")
    if not found.within(allowed):
        text += f" The evidence is thin: {users} cannot settle whether it is within the margin of {_percent(margin)}."
        if reduced and found.shortfall > allowed:
            text += " A model with fewer members does not get the benefit of the doubt."
            return Finding(text, f"it has fewer members, and its {answers} seem worse than those of {label}")
    elif found.shortfall > 0:
        text += f" That is within the margin of {_percent(margin)}."
    return Finding(text)


def _change(found: Comparison) -> str:
    if not found.reference:
        return ""
    share = found.shortfall / found.reference
    return ": a tie" if abs(share) < 0.0005 else f": {abs(share):.1%} {'worse' if share > 0 else 'better'}"


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
