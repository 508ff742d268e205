"""Writing a retrain down: its MLflow runs and its report."""

import logging
import time
from dataclasses import dataclass, field

from recsys.core.results import BLEND
from recsys.erasure.forgotten import without_secrets
from recsys.evaluation.evaluate import Evaluation
from recsys.evaluation.live import live_accuracy
from recsys.members import describe
from recsys.report import page
from recsys.report import retrain as story
from recsys.report.summary import Summary
from recsys.retraining.challenger import Challenger, cost_metrics
from recsys.retraining.contest import Decision
from recsys.retraining.intake import Intake
from recsys.system.failures import explain
from recsys.system.home import folder
from recsys.tracking.packaging import unpack
from recsys.tracking.runs import Run, past_runs
from recsys.tracking.version import Version
from recsys.training.fitter import Fitter
from recsys.training.jobs import Outcome
from recsys.training.plan import Plan
from recsys.training.stages import Trained
from recsys.training.tuning import Tuned
from recsys.validation.checks import Validation

log = logging.getLogger(__name__)

HISTORY = 60  # the runs that the report looks back on


def record_data(run: Run, intake: Intake, validation: Validation) -> None:
    config = without_secrets(intake.config.model_dump(mode="json"))
    run.log(params=config | {"fingerprint": intake.dataset.fingerprint}, metrics={"events": len(intake.dataset.events)})
    run.log_data(intake.source or "sample", intake.dataset.fingerprint)
    run.write("config.json", config)
    run.write("validation.json", validation.as_json() | {"data": intake.reading.facts()})


def record_live(run: Run, intake: Intake) -> dict[str, float]:
    """How the champion did on the events that came after it was trained."""
    if not intake.rival or intake.accept_change:
        return {}
    try:
        live = live_accuracy(unpack(intake.rival.version.folder()), intake.dataset)
    except Exception as error:  # a champion whose files are damaged is all the more in need of a successor
        log.warning("The champion could not be measured on the new events: %s", error)
        return {}
    run.log(metrics={f"live_{name}": value for name, value in live.items()})
    return live


def record_trials(run: Run, tuned: Tuned) -> None:
    for trial in tuned.trials:
        run.child(f"{trial.member} trial {trial.number}", "trial", *trial.outcome).log(trial.settings, trial.metrics)


@dataclass(frozen=True)
class MemberRuns:
    """A child run for each member. It is logged when the member's fits end, and gets the test's metrics later."""

    parent: Run
    fitter: Fitter
    plan: Plan
    children: dict[str, Run] = field(default_factory=dict)
    failed: set[str] = field(default_factory=set)

    def ended(self, name: str, outcome: Outcome) -> None:
        """MLflow being away for a moment must not stop the other fits, so `tested` makes up for a failure here."""
        try:
            self._log(name, outcome)
        except Exception as error:
            log.warning("%s could not be logged yet: %s", name, explain(error))

    def tested(self, trained: Trained, evaluation: Evaluation) -> None:
        for name in self.plan.methods:
            outcome = trained.outcomes.get(name) or Outcome(time.time(), time.time(), None)  # none if it was cached
            failed_in_refit = outcome.error and name not in self.failed
            if name not in self.children or failed_in_refit:
                self._log(name, outcome)
            self.children[name].log(metrics=evaluation.metrics.get(name, {}))

    def _log(self, name: str, outcome: Outcome) -> None:
        method, metrics, curves = self.plan.methods[name], {}, {}
        if outcome.error:
            self.failed.add(name)
        else:
            facts = self.fitter.facts(method, self.fitter.split.test)
            metrics, curves = cost_metrics(facts), facts["curves"]
        child = self.parent.child(name, "member", *outcome)
        child.log(describe(method), metrics, curves)
        self.children[name] = child


def record_test(members: MemberRuns, challenger: Challenger) -> None:
    run, metrics, now = members.parent, challenger.metrics, time.time()
    members.tested(challenger.trained, challenger.evaluation)
    summaries = challenger.blends.summaries
    weights = {
        objective: {key: summary[key] for key in ("form", "weights")} for objective, summary in summaries.items()
    }
    for holder in (run, run.child(BLEND, "blend", now, now)):
        holder.log({BLEND: weights}, metrics[BLEND])
    run.write("blend.json", summaries)


def record_repeat(run: Run, version: Version) -> Summary:
    headline = f"Nothing is new: these data and settings gave version {version.number}, so no version was added."
    return _conclude(run, Summary("unchanged", version.name, version.number, headline))


def record_decision(
    run: Run, intake: Intake, validation: Validation, challenger: Challenger, decision: Decision, live: dict[str, float]
) -> Summary:
    (version, verdict), trained = decision, challenger.trained
    html = page.render(_story(intake, validation, challenger, decision, live))
    run.write("report.html", html)
    (latest := folder("reports") / f"{version.name}.html").write_text(html, "utf-8")
    summary = Summary(
        outcome="promoted" if verdict.promote else "refused",
        model=version.name,
        version=version.number,
        headline=verdict.headline,
        evidence=verdict.evidence,
        metrics=challenger.metrics,
        members=challenger.lineage.members,
        notes=[f"{name} is {note}." for name, note in trained.plan.notes.items()]
        + [f"{name} failed: {error}." for name, error in trained.failures.items()],
        report=str(latest),
        overruled=verdict.overruled,
    )
    return _conclude(run, summary)


def _story(
    intake: Intake, validation: Validation, challenger: Challenger, decision: Decision, live: dict[str, float]
) -> story.Retrain:
    (version, verdict), trained = decision, challenger.trained
    history = [
        story.Version(past.version, past.outcome == "promoted", past.metrics)
        for past in reversed(past_runs(version.name, HISTORY))
        if past.version and past.outcome != "unchanged"
    ]
    return story.Retrain(
        name=version.name,
        version=version.number,
        trained_at=version.created,
        split=trained.fitter.split.strategy,
        verdict=verdict,
        evaluation=challenger.evaluation,
        model=challenger.refitted if verdict.promote else challenger.evaluated,  # a refused refit may not even load
        fits={name: trained.facts(name) for name in trained.plan.methods},
        facts=intake.reading.facts(),
        validation=validation,
        champion_profile=intake.rival.lineage.profile if intake.rival else None,
        notes=trained.plan.notes,
        failures=trained.failures,
        live=live,
        history=history,
    )


def _conclude(run: Run, summary: Summary) -> Summary:
    run.tag(outcome=summary.outcome, verdict=summary.headline, version=str(summary.version))
    run.describe(f"v{summary.version} {summary.outcome}", summary.markdown())
    return summary
