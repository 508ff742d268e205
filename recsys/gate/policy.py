"""The decision on a challenger, from integrity.py's checks and comparisons.py's results. See also docs/gate.md.

The *setup* is all that turns data into a model: the code, the libraries, the settings and the feature files.

- If it changed, the challenger is measured against the champion, and the small losses of changes that passed add up.
- If it did not, a fall in accuracy comes either from users' behaviour, as in a sale, or from data that has decayed.
  Running an earlier test again tells which.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from recsys.config import GateSettings
from recsys.evaluation.bootstrap import MIN_USERS, Comparison
from recsys.evaluation.scorecard import CumulativeLoss, MetricSums, Objective, Scorecard, Scorecards

METRICS = {"ratings": "RMSE", "lists": "NDCG@10"}
ANSWERS = {"ratings": "predicted ratings", "lists": "lists"}
BASELINES = {"ratings": "plain user and item biases", "lists": "what is trending"}
TIE = 0.0005  # a smaller relative difference counts as none
ANYWAY = "retrain with --accept-change to promote it anyway"

Comparisons = list[tuple[MetricSums, Comparison]]  # each with the challenger's score


class Finding(NamedTuple):
    """The outcome of one check."""

    text: str
    fault: str | None = None  # if it failed: why, as a clause such as "its lists are not full"


@dataclass(frozen=True)
class Verdict:
    """Whether a challenger is promoted, and why."""

    promote: bool
    headline: str
    reasons: list[str]  # plain sentences; those of failed checks come first
    overruled: bool = False  # whether it was promoted in spite of a loss, because the champion was not worth keeping
    losses: Mapping[str, CumulativeLoss] = field(default_factory=dict)  # what the next challenger inherits
    keeps_reference: bool = False  # whether the next challenger is still held to today's reference


class Replay(NamedTuple):
    """The champion's members and settings, fitted by today's code on today's folds."""

    scorecard: Scorecard
    failed: Sequence[str] = ()  # the champion's members that failed to fit


class EarlierTest(NamedTuple):
    """The test that an earlier version took."""

    name: str  # of the version that took it
    stored: Scorecard  # its result then, which today's code cannot alter
    rerun: Callable[[], Scorecard | None] = lambda: None  # today's pipeline on it; None if its events are gone


@dataclass(frozen=True)
class Evidence:
    """What is known of the champion. Whatever needs fitting is a function, called only if a rule needs it."""

    champion: EarlierTest
    reference: EarlierTest | None = None  # of an older version with the champion's setup
    same_protocol: bool = True  # false if today's test is set up otherwise, as under another split
    settings_changed: bool = False
    code_or_inputs_changed: bool = False  # which a replay cannot undo
    losses: Mapping[str, CumulativeLoss] = field(default_factory=dict)  # by score: those of earlier changes
    missing_members: Sequence[str] = ()  # the champion's members that the challenger lacks
    replaces_data_with_sample: bool = False
    champion_read_later: bool = False
    replay: Callable[[], Replay | None] = lambda: None  # None if the challenger has the champion's members and settings
    head_to_head: Callable[[], Scorecards | None] = lambda: None  # both models, on new events that neither has seen

    @property
    def setup_changed(self) -> bool:
        return self.settings_changed or self.code_or_inputs_changed


def decide(
    scorecard: Scorecard,
    integrity: Sequence[Finding],
    evidence: Evidence | None,
    settings: GateSettings,
    accepted: bool = False,
) -> Verdict:
    """Decide whether a challenger becomes the champion.

    Args:
        scorecard: The challenger's accuracy on today's test.
        integrity: The checks of the packaged model. The first is whether it loads and scores.
        evidence: None if there is no champion. A first model need only load and score.
        settings: The margins, and the confidence with which a loss must exceed them.
        accepted: Whether the user gave --accept-change. It excuses a less accurate model, but never a damaged one.
    """
    damage = _first_fault(integrity)
    accuracy = _Accuracy(scorecard, evidence, settings)
    if evidence and accepted:
        accuracy.findings.append(Finding("The comparison with the champion was waived by --accept-change."))
    elif evidence and not damage:
        accuracy.against_champion(evidence)
    accuracy.against_baselines()

    def verdict(promote: bool, reason: str) -> Verdict:
        findings = [*integrity, *accuracy.findings] if damage else [*accuracy.findings, *integrity]
        texts = [finding.text for finding in sorted(findings, key=lambda finding: not finding.fault)]
        return Verdict(promote, f"Promoted: {reason}." if promote else f"Refused: {reason}.", texts)

    weakness = _first_fault(accuracy.findings)
    caveat = damage or weakness
    if not caveat and "lists" not in scorecard.objectives:
        caveat = "its lists could not be measured"
    although = f", although {caveat}" if caveat else ""
    if evidence is None:
        if integrity[0].fault:
            return verdict(False, integrity[0].fault)
        return verdict(True, f"there was no champion to compare it with{although}")
    if damage:
        return verdict(False, f"{damage}. The champion stays")
    if objection := _objection(scorecard, evidence, accuracy.failed, accepted):
        reason, remedy = objection
        return verdict(False, f"{reason}. The champion stays; {remedy}")
    if accepted:
        return verdict(True, f"the change was accepted{although}")
    if not weakness:
        passed = verdict(True, f"it passed every check, and replaces the champion{although}")
        return replace(passed, losses=accuracy.losses, keeps_reference=accuracy.keeps_reference)
    if accuracy.champion_is_not_worth_keeping():
        promotion = verdict(True, f"the newest events give no reason to keep the champion{although}")
        return replace(promotion, overruled=True)
    refusal = verdict(False, f"{weakness}. The champion stays")
    remedy = "If you want this model anyway, retrain with --accept-change, or promote it by hand."
    return replace(refusal, reasons=[*refusal.reasons, remedy])


def under_hold(verdict: Verdict, hold: str | None, accepted: bool) -> Verdict:
    """The verdict while promotion is on hold for the given reason, as it is after a rollback."""
    if not (verdict.promote and hold) or accepted:
        return verdict
    remedy = "`recsys promote` or --accept-change lifts it"
    return Verdict(False, f"Refused: promotion is on hold, as {hold}. The champion stays; {remedy}.", verdict.reasons)


def _objection(
    scorecard: Scorecard, evidence: Evidence, failed: Sequence[str], accepted: bool
) -> tuple[str, str] | None:
    """A reason to keep the champion that no metric shows, and its remedy."""
    if evidence.replaces_data_with_sample:
        return "the sample never replaces real data", "name your data, or another --model"
    if evidence.champion_read_later:
        return "the champion read its data after this retrain did", "the next retrain catches up"
    if accepted:
        return None
    if lost := sorted(evidence.champion.stored.objectives - scorecard.objectives):
        answers = " and ".join(ANSWERS[objective] for objective in lost)
        return f"its {answers} could not be measured, and the champion's could", ANYWAY
    if failed:
        return f"the champion's {', '.join(failed)} failed on today's data, so the challenger may be worse", ANYWAY
    return None


class _Rule(NamedTuple):
    """How one comparison is judged. By default a loss counts only if it is surely beyond the margin."""

    other: str  # what the challenger is compared with
    lift: bool = False  # whether each metric is divided by its baseline's
    adds_up: bool = False  # whether it measures a change of setup, whose loss joins those of earlier changes
    missing_members: Sequence[str] = ()  # without these, a loss is what one would expect, and need not be sure


_HEAD_TO_HEAD = _Rule("the champion on the newest events")


class _Accuracy:
    """The findings on a challenger's accuracy, as they are gathered."""

    def __init__(self, scorecard: Scorecard, evidence: Evidence | None, settings: GateSettings) -> None:
        self.scorecard, self.evidence, self.settings = scorecard, evidence, settings
        self.margins = {"ratings": settings.rmse_margin, "lists": settings.ndcg_margin}
        self.wide_margins = {"ratings": settings.baseline_rmse_margin, "lists": settings.trending_ndcg_margin}
        self.earlier_losses = evidence.losses if evidence else {}
        self.losses = dict(self.earlier_losses)
        self.findings: list[Finding] = []
        self.regressed: set[Objective] = set()  # those in which it was shown to be worse than an earlier version
        self.below_baseline: set[Objective] = set()
        self.failed: Sequence[str] = ()  # the champion's members that failed in the replay
        self.head_to_head_reported = False
        self.keeps_reference = False

    def against_champion(self, evidence: Evidence) -> None:
        """Check a change of settings by the replay, and anything else by the stored results."""
        if replay := evidence.replay():
            self.failed = replay.failed
            rule = _Rule("the champion's settings", adds_up=True, missing_members=evidence.missing_members)
            self._require(self._compare(Scorecards(self.scorecard, replay.scorecard)), rule)
        if self.regressed:
            return
        if evidence.code_or_inputs_changed:
            self._check_change(evidence)
        elif evidence.same_protocol:
            self._check_for_decay(evidence)

    def against_baselines(self) -> None:
        """Check the challenger against the baselines. It may trail one that the champion trailed as much."""
        lifts = self._lifts(self.evidence.champion.stored) if self.evidence and self.evidence.same_protocol else []
        excused = {
            score.objective
            for score, found in _overall(lifts)
            if self._trails(score, found.other) and not self._surely_worse(score, found)
        }
        for score in self.scorecard.scores:
            if not score.known_only and (found := score.against_baseline(self.settings.confidence)):
                rule = _Rule(BASELINES[score.objective])
                text, fault = self._finding(score, found, rule, self.wide_margins[score.objective])
                if fault and score.objective in excused:
                    text, fault = f"{text} The champion was as far behind.", None
                self.findings.append(Finding(text, fault))
                if fault:
                    self.below_baseline.add(score.objective)
        if "lists" not in self.scorecard.objectives:
            self.findings.append(Finding("No user in the test liked an item that a list could hold."))

    def champion_is_not_worth_keeping(self) -> bool:
        """Whether the head-to-head on the newest events excuses every objective in which the challenger failed.

        Where the challenger regressed or its setup changed, the champion must be surely worse. Otherwise the two
        differ only in their data, and the champion stays only if it is surely better by more than the margin.
        """
        changed = self.evidence is not None and self.evidence.setup_changed
        excused = set()
        for score, found in _overall(self._head_to_head):
            if not self.head_to_head_reported:
                self.findings.append(Finding(_stated(score, found, _HEAD_TO_HEAD)))
            if score.objective in self.regressed or changed:
                passes = found.better()
            else:
                passes = found.users >= MIN_USERS and not self._surely_worse(score, found)
            if passes:
                excused.add(score.objective)
        return excused >= self.regressed | self.below_baseline

    def _check_change(self, evidence: Evidence) -> None:
        """Rerun the champion's test. If its events are gone, compare the lifts, and compare head to head."""
        if self._rerun(evidence.champion, adds_up=True):
            return
        if evidence.same_protocol:
            self._require(self._lifts(evidence.champion.stored), _Rule("the champion on its own test", lift=True))
        self._require_head_to_head()

    def _check_for_decay(self, evidence: Evidence) -> None:
        """If accuracy has fallen since the champion or the reference, rerun that version's test to see why."""
        fallen_from = [test for test in (evidence.reference, evidence.champion) if test and self._fell(test.stored)]
        for test in fallen_from:
            if not self.regressed and not self._rerun(test):
                self._require_head_to_head()
        if not fallen_from:
            rule = _Rule("the champion on its own test", lift=True)
            self.findings += [Finding(_stated(*lift, rule)) for lift in _overall(self._lifts(evidence.champion.stored))]
            self.keeps_reference = not evidence.setup_changed

    def _fell(self, stored: Scorecard) -> bool:
        """Whether the lift over a baseline fell, or a metric fell far. Decay that harms the baseline too does that."""
        return any(self._surely_worse(score, found) for score, found in self._lifts(stored)) or any(
            found.worse_by(self.wide_margins[score.objective] * found.other)
            for score, found in self._compare(Scorecards(self.scorecard, stored))
        )

    def _rerun(self, test: EarlierTest, adds_up: bool = False) -> bool:
        """Compare today's pipeline with an earlier test's result, and return whether that test could be rerun."""
        if result := test.rerun():
            rule = _Rule(f"{test.name} on the same earlier test", adds_up=adds_up)
            self._require(self._compare(Scorecards(result, test.stored)), rule)
        return result is not None

    def _require_head_to_head(self) -> None:
        self._require(self._head_to_head, _HEAD_TO_HEAD)
        self.head_to_head_reported = True

    @cached_property
    def _head_to_head(self) -> Comparisons:
        both = self.evidence.head_to_head() if self.evidence else None
        return self._compare(both) if both else []

    def _compare(self, both: Scorecards) -> Comparisons:
        return [(ours, ours.against(theirs, self.settings.confidence)) for ours, theirs in both.matched()]

    def _lifts(self, stored: Scorecard) -> Comparisons:
        pairs = Scorecards(self.scorecard, stored).matched()
        lifts = [(ours, ours.lift_against(theirs, self.settings.confidence)) for ours, theirs in pairs]
        return [(score, found) for score, found in lifts if found]

    def _surely_worse(self, score: MetricSums, found: Comparison) -> bool:
        return found.worse_by(self.margins[score.objective] * found.other)

    def _trails(self, score: MetricSums, lift: float) -> bool:
        """Whether a metric of this multiple of its baseline's is beyond the margin for baselines."""
        shortfall = lift - 1 if score.objective == "ratings" else 1 - lift
        return shortfall > self.wide_margins[score.objective]

    def _require(self, comparisons: Comparisons, rule: _Rule) -> None:
        """Add a finding for each comparison. One for known users is added only if it alone shows a loss."""
        for score, found in comparisons:
            finding = self._finding(score, found, rule, self.margins[score.objective])
            if rule.adds_up:
                finding = self._added_up(score, found, finding)
            if not score.known_only or (finding.fault and score.objective not in self.regressed):
                self.findings.append(finding)
            if finding.fault:
                self.regressed.add(score.objective)

    def _added_up(self, score: MetricSums, found: Comparison, finding: Finding) -> Finding:
        """Add a change's loss to the earlier ones. The finding fails once their sum is past the margin and noise."""
        earlier, margin = self.earlier_losses.get(score.name, CumulativeLoss()), self.margins[score.objective]
        total = self.losses[score.name] = earlier.plus(found)
        adds = earlier.share > TIE and total.share > earlier.share + TIE and found.users >= MIN_USERS
        if finding.fault or not adds or total.share <= max(margin, total.doubt):
            return finding
        text = f"{finding.text} With the losses of earlier changes it comes to {total.share:.1%}."
        return Finding(text, f"its {ANSWERS[score.objective]} have got worse by more than {_percent(margin)} in all")

    def _finding(self, score: MetricSums, found: Comparison, rule: _Rule, margin: float) -> Finding:
        text = _stated(score, found, rule)
        allowed = margin * found.other
        answers = ANSWERS[score.objective]
        users = f"{found.users:,} user" if found.users == 1 else f"{found.users:,} users"
        if found.worse_by(allowed):
            sure = f"with {_percent(self.settings.confidence)} confidence on {users}"
            text += f" That is beyond the margin of {_percent(margin)}, {sure}."
            return Finding(text, f"its {answers} are worse than those of {rule.other}")
        if found.within(allowed):
            lost = found.shortfall > TIE * found.other
            return Finding(f"{text} That is within the margin of {_percent(margin)}." if lost else text)
        text += f" The evidence is thin: {users} cannot settle whether it is within the margin of {_percent(margin)}."
        if found.shortfall > allowed and rule.missing_members:
            text += " A model that lacks members does not get the benefit of the doubt."
            missing = ", ".join(rule.missing_members)
            return Finding(text, f"it lacks {missing}, and its {answers} seem worse than those of {rule.other}")
        return Finding(text)


def _overall(comparisons: Comparisons) -> Comparisons:
    """The comparisons that are over all users."""
    return [(score, found) for score, found in comparisons if not score.known_only]


def _stated(score: MetricSums, found: Comparison, rule: _Rule) -> str:
    """One comparison as a sentence."""
    metric = METRICS[score.objective]
    subject = f"For known users, {metric}" if score.known_only else metric
    if rule.lift:
        values = f"{found.value:.3f} times that of {BASELINES[score.objective]}, against {found.other:.3f}"
    else:
        values = f"{found.value:.4f}, against {found.other:.4f}"
    if not found.other:
        return f"{subject} is {values} for {rule.other}."
    share = found.shortfall / found.other
    change = "a tie" if abs(share) < TIE else f"{abs(share):.1%} {'worse' if share > 0 else 'better'}"
    return f"{subject} is {values} for {rule.other}: {change}."


def _percent(share: float) -> str:
    return f"{100 * share:g}%"


def _first_fault(findings: Iterable[Finding]) -> str | None:
    return next((finding.fault for finding in findings if finding.fault), None)
