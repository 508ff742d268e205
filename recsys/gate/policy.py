"""Every rule of promotion. docs/gate.md gives the same rules in words.

A challenger is compared with a *reference*: the champion, or an earlier version if the champion was itself a little
worse than that one. So small losses add up against a fixed mark.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from recsys.gate.comparison import MIN_USERS, Comparison, Finding
from recsys.gate.scorecard import Objective, Score, Scorecard, Scorecards
from recsys.gate.settings import GateSettings

METRICS = {"ratings": "RMSE", "lists": "NDCG@10"}
ANSWERS = {"ratings": "predicted ratings", "lists": "lists"}
BASELINES = {"ratings": "plain user and item biases", "lists": "what is trending"}
OVERRIDE = "If you want this model anyway, retrain with --accept-change, or promote it by hand."


@dataclass(frozen=True)
class Verdict:
    promote: bool
    headline: str
    evidence: list[str]  # plain sentences; those of failed checks come first
    keeps_reference: bool = False  # whether the next challenger faces today's reference, and not this version
    overruled: bool = False  # whether it was promoted in spite of a loss, because the champion does worse still


class Replay(NamedTuple):
    """The reference's members and settings, fitted by today's code on today's folds."""

    scorecard: Scorecard
    failed: Sequence[str] = ()  # the champion's members that failed to fit


@dataclass(frozen=True)
class Champion:
    """What is known of the champion. Evidence that needs fitting is a function, called only if a rule needs it.

    The pipeline is all that turns data into a model: the code, the libraries, the settings and the feature files.
    """

    scorecard: Scorecard  # as stored when it was trained
    reference: Scorecard | None = None  # likewise; None if today's test asks another question, as under another split
    reference_name: str = "the champion"
    pipeline_changed: bool = False  # since the champion
    changed_before: bool = False  # between the reference and the champion
    needs_rerun: bool = False  # whether anything changed that a replay cannot undo, such as the code
    missing_members: Sequence[str] = ()  # the reference's members that the challenger lacks
    replaces_data_with_sample: bool = False
    has_newer_data: bool = False
    replay: Callable[[], Replay | None] = lambda: None  # None if the challenger has the champion's members and settings
    rerun: Callable[[], Scorecards | None] = lambda: None  # today's pipeline on a stored test, and the stored result
    head_to_head: Callable[[], Scorecards | None] = lambda: None  # both models, on new events that neither has seen


def judge(
    scorecard: Scorecard,
    integrity: Sequence[Finding],
    champion: Champion | None,
    settings: GateSettings,
    accepted: bool = False,
) -> Verdict:
    """Decide whether a challenger becomes the champion.

    Args:
        scorecard: The challenger's accuracy on today's test.
        integrity: The checks of the packaged model. The first is whether it loads and scores.
        champion: None for a first model, which need only load and score.
        settings: The margins, and the confidence with which a loss must exceed them.
        accepted: Whether the user gave --accept-change. It excuses a less accurate model, but never a damaged one.
    """
    accuracy = _Accuracy(scorecard, settings)
    damage = _first_fault(integrity)
    if champion and accepted:
        accuracy.findings.append(Finding("The comparison with the champion was waived by --accept-change."))
    elif champion and not damage:
        accuracy.against_reference(champion)
    accuracy.against_baselines()

    def verdict(promote: bool, reason: str, remedy: Sequence[str] = (), overruled: bool = False) -> Verdict:
        findings = [*integrity, *accuracy.findings] if damage else [*accuracy.findings, *integrity]
        evidence = [finding.text for finding in sorted(findings, key=lambda finding: not finding.fault)]
        headline = f"Promoted: {reason}." if promote else f"Refused: {reason}."
        keeps_reference = promote and accuracy.keeps_reference and not overruled
        return Verdict(promote, headline, [*evidence, *remedy], keeps_reference, overruled)

    weakness = _first_fault(accuracy.findings)
    doubt = damage or weakness or ("its lists could not be measured" if "lists" not in scorecard.objectives else None)
    although = f", although {doubt}" if doubt else ""
    if champion is None:
        if integrity[0].fault:
            return verdict(False, integrity[0].fault)
        return verdict(True, f"there was no champion to compare it with{although}")
    if damage:
        return verdict(False, f"{damage}. The champion stays")
    if objection := _objection(scorecard, champion, accuracy.failed, accepted):
        return verdict(False, "{}. The champion stays; {}".format(*objection))
    if accepted:
        return verdict(True, f"the change was accepted{although}")
    if not weakness:
        return verdict(True, f"it passed every check, and replaces the champion{although}")
    if accuracy.outweighed(champion):
        return verdict(True, f"the champion does no better on the newest events{although}", overruled=True)
    return verdict(False, f"{weakness}. The champion stays", [OVERRIDE])


def under_hold(verdict: Verdict, hold: str | None, accepted: bool) -> Verdict:
    """The verdict while promotion is on hold for the given reason, as it is after a rollback."""
    if not (verdict.promote and hold) or accepted:
        return verdict
    remedy = "`recsys promote` or --accept-change lifts it"
    return Verdict(False, f"Refused: promotion is on hold, as {hold}. The champion stays; {remedy}.", verdict.evidence)


def _objection(
    scorecard: Scorecard, champion: Champion, failed: Sequence[str], accepted: bool
) -> tuple[str, str] | None:
    """A reason to keep the champion that no metric shows, and its remedy."""
    if champion.replaces_data_with_sample:
        return "the sample never replaces real data", "name your data, or another --model"
    if champion.has_newer_data:
        return "the champion read its data after this retrain did", "the next retrain catches up"
    if accepted:
        return None
    if lost := [ANSWERS[objective] for objective in sorted(champion.scorecard.objectives - scorecard.objectives)]:
        return f"its {' and '.join(lost)} could not be measured, and the champion's could", "--accept-change goes on"
    if failed:
        reason = f"the champion's {', '.join(failed)} failed on today's data, so the challenger may be worse"
        return reason, "--accept-change goes on without it"
    return None


class _Rule(NamedTuple):
    """How one comparison is judged. By default a loss counts only if it is surely beyond the margin."""

    other: str  # what the challenger is compared with
    lift: bool = False  # whether the metrics are multiples of their baselines'
    cumulative: bool = False  # for a sum of changes that each passed, it is enough to be sure of some loss
    missing_members: Sequence[str] = ()  # without these, a loss is what one would expect, and need not be sure


@dataclass
class _Accuracy:
    """The findings on a challenger's accuracy, as they are gathered."""

    scorecard: Scorecard
    settings: GateSettings
    findings: list[Finding] = field(default_factory=list)
    regressed: set[Objective] = field(default_factory=set)  # shown to be worse than the reference
    below_baseline: set[Objective] = field(default_factory=set)
    failed: Sequence[str] = ()
    lost_any: bool = False  # whether any comparison with the reference measured a loss, however small
    keeps_reference: bool = False

    def against_reference(self, champion: Champion) -> None:
        """A replay shows what other settings cost. Stored results show the rest, since today's code cannot alter them.

        The lift over the baselines also falls when users change their ways, as in a sale. So a fall is first put to
        a rerun on the stored test, whose events have not changed.
        """
        name, cumulative = champion.reference_name, champion.changed_before
        if replay := champion.replay():
            self.failed = replay.failed
            rule = _Rule(f"{name}'s settings", cumulative=cumulative, missing_members=champion.missing_members)
            self._require(self._compared(Scorecards(self.scorecard, replay.scorecard)), rule)
        if self.regressed:
            return
        if champion.reference is None:
            self.findings.append(Finding("The champion's stored results are from another kind of test."))
            return
        lifts = list(self._lifts(champion.reference))
        by_lift = _Rule(f"{name} on its own test", lift=True)
        fell = any(self._beyond_margin(*lift) for lift in (*lifts, *self._lifts(champion.scorecard)))
        if (fell or champion.needs_rerun) and (rerun := champion.rerun()):
            self._require(self._compared(rerun), _Rule(f"{name} on the same earlier test", cumulative=cumulative))
        elif champion.needs_rerun:
            self._require(lifts, by_lift)
        else:
            # With the same pipeline, a fall that no rerun can trace to the older events is the users' own doing.
            self.findings += [Finding(_stated(*lift, by_lift)) for lift in _overall(lifts)]
            self.lost_any |= replay is None
        # After a change the mark stays until a model beats it. Otherwise it stays until a fall has been looked into.
        self.keeps_reference = self.lost_any if champion.pipeline_changed else not fell

    def against_baselines(self) -> None:
        margins = {"ratings": self.settings.baseline_rmse_margin, "lists": self.settings.trending_ndcg_margin}
        for score in self.scorecard.scores:
            if not score.known_only and (found := score.against_baseline(self.settings.confidence)):
                finding = self._finding(score, found, _Rule(BASELINES[score.objective]), margins[score.objective])
                self.findings.append(finding)
                if finding.fault:
                    self.below_baseline.add(score.objective)
        if "lists" not in self.scorecard.objectives:
            self.findings.append(Finding("No user in the test liked an item that a list could hold."))

    def outweighed(self, champion: Champion) -> bool:
        """Whether keeping the champion would be no better, by how both do on the same new events.

        Where the challenger regressed or its pipeline changed, the champion must be surely worse. Otherwise the two
        differ only in their data, and the champion stays only if it is surely better.
        """
        if not (both := champion.head_to_head()):
            return False
        excused = set()
        for score, found in _overall(self._compared(both)):
            self.findings.append(Finding(f"On the newest events, {_stated(score, found, _Rule('the champion'))}"))
            if score.objective in self.regressed or champion.pipeline_changed:
                passes = found.better()
            else:
                passes = found.users >= MIN_USERS and not self._beyond_margin(score, found)
            if passes:
                excused.add(score.objective)
        return excused >= self.regressed | self.below_baseline

    def _compared(self, both: Scorecards) -> Iterator[tuple[Score, Comparison]]:
        for ours, theirs in both.matched():
            yield ours, ours.against(theirs, self.settings.confidence)

    def _lifts(self, stored: Scorecard) -> Iterator[tuple[Score, Comparison]]:
        for ours, theirs in Scorecards(self.scorecard, stored).matched():
            if found := ours.lift_against(theirs, self.settings.confidence):
                yield ours, found

    def _margin(self, score: Score) -> float:
        return self.settings.rmse_margin if score.objective == "ratings" else self.settings.ndcg_margin

    def _beyond_margin(self, score: Score, found: Comparison) -> bool:
        return found.worse_by(self._margin(score) * found.reference)

    def _require(self, comparisons: Iterable[tuple[Score, Comparison]], rule: _Rule) -> None:
        """Record each comparison for all users, and that for known users where only it shows a loss."""
        for score, found in comparisons:
            finding = self._finding(score, found, rule, self._margin(score))
            if not score.known_only or (finding.fault and score.objective not in self.regressed):
                self.findings.append(finding)
            if finding.fault:
                self.regressed.add(score.objective)
            self.lost_any |= found.shortfall > 0

    def _finding(self, score: Score, found: Comparison, rule: _Rule, margin: float) -> Finding:
        text, allowed, answers = _stated(score, found, rule), margin * found.reference, ANSWERS[score.objective]
        fault = f"its {answers} are worse than those of {rule.other}"
        users = f"{found.users:,} user" if found.users == 1 else f"{found.users:,} users"
        if found.worse_by(allowed):
            sure = f"with {_percent(self.settings.confidence)} confidence on {users}"
            return Finding(f"{text} That is beyond the margin of {_percent(margin)}, {sure}.", fault)
        if found.within(allowed):
            return Finding(f"{text} That is within the margin of {_percent(margin)}." if found.shortfall > 0 else text)
        if found.shortfall > allowed and rule.cumulative and found.worse_by(0):
            return Finding(f"{text} The losses since then add up to more than the margin of {_percent(margin)}.", fault)
        text += f" The evidence is thin: {users} cannot settle whether it is within the margin of {_percent(margin)}."
        if found.shortfall > allowed and rule.missing_members:
            text += " A model that lacks members does not get the benefit of the doubt."
            missing = ", ".join(rule.missing_members)
            return Finding(text, f"it lacks {missing}, and its {answers} seem worse than those of {rule.other}")
        return Finding(text)


def _overall(comparisons: Iterable[tuple[Score, Comparison]]) -> list[tuple[Score, Comparison]]:
    return [(score, found) for score, found in comparisons if not score.known_only]


def _stated(score: Score, found: Comparison, rule: _Rule) -> str:
    """One comparison as a sentence."""
    metric = METRICS[score.objective]
    subject = f"For known users, {metric}" if score.known_only else metric
    if rule.lift:
        values = f"{found.value:.3f} times that of {BASELINES[score.objective]}, against {found.reference:.3f}"
    else:
        values = f"{found.value:.4f}, against {found.reference:.4f}"
    if not found.reference:
        return f"{subject} is {values} for {rule.other}."
    share = found.shortfall / found.reference
    change = "a tie" if abs(share) < 0.0005 else f"{abs(share):.1%} {'worse' if share > 0 else 'better'}"
    return f"{subject} is {values} for {rule.other}: {change}."


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _first_fault(findings: Iterable[Finding]) -> str | None:
    return next((finding.fault for finding in findings if finding.fault), None)
