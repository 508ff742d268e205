"""The evaluated model, against the champion's settings and against the yardsticks, all on today's test."""

from collections.abc import Iterator

from recsys.blending.answers import BIASES, BLEND, TRENDING
from recsys.evaluation.evaluate import Evaluation
from recsys.evaluation.lists import ListTest
from recsys.evaluation.ratings import RatingTest
from recsys.gate.comparison import Comparison, Finding
from recsys.gate.settings import GateSettings

CHAMPION = "the champion's settings"


def against_champion(challenger: Evaluation, champion: Evaluation, settings: GateSettings) -> Iterator[Finding]:
    for objective, ours, theirs, margin in (
        ("ratings", challenger.rating, champion.rating, settings.rmse_margin),
        ("lists", challenger.ranking, champion.ranking, settings.ndcg_margin),
    ):
        if ours and theirs:
            yield _compare(ours, theirs, BLEND, CHAMPION, margin, settings.confidence)
        elif theirs:
            yield Finding(f"Only {CHAMPION} gave {objective} for today's test.", f"it gives no {objective}")


def against_yardsticks(challenger: Evaluation, settings: GateSettings) -> Iterator[Finding]:
    if rating := challenger.rating:
        label = "plain user and item biases"
        yield _compare(rating, rating, BIASES, label, settings.baseline_rmse_margin, settings.confidence)
    if ranking := challenger.ranking:
        label = "what is trending"
        yield _compare(ranking, ranking, TRENDING, label, settings.trending_ndcg_margin, settings.confidence)
    else:
        yield Finding("Its lists could not be measured: no user in the test liked an item that a list could hold.")


def _compare(
    ours: RatingTest | ListTest, theirs: RatingTest | ListTest, name: str, label: str, margin: float, confidence: float
) -> Finding:
    metric, answers = (f"NDCG@{ours.k}", "lists") if isinstance(ours, ListTest) else ("RMSE", "predicted ratings")
    found = Comparison.of(ours.tally(BLEND), theirs.tally(name), confidence, isinstance(ours, ListTest))
    text = f"{metric} is {found.value:.4f}, against {found.reference:.4f} for {label}{_change(found)}."
    allowed, users = margin * found.reference, f"{found.users:,} user{'s' * (found.users != 1)}"
    if found.worse_by(allowed):
        text += f" That is beyond the margin of {_percent(margin)}, with {_percent(confidence)} confidence on {users}."
        return Finding(text, f"its {answers} are worse than those of {label}")
    if not found.within(allowed):
        text += f" The evidence is thin: {users} cannot settle whether it is within the margin of {_percent(margin)}."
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
