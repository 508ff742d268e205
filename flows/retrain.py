"""The retrain flow: from a table of events to a registered ensemble."""

from prefect import flow

from recsys.config import Config, Preset, Strategy
from recsys.erasure.forget import finishing, kept_out_of
from recsys.flows import steps
from recsys.flows.supervision import alert_crash, announce, run_name, supervised
from recsys.flows.tasks import fit_runner
from recsys.report.summary import Summary
from recsys.retraining.intake import already_trained
from recsys.retraining.records import MemberRuns, record_repeat
from recsys.tracking.runs import retrain_run
from recsys.training.workspace import workspace


@flow(persist_result=False, flow_run_name=run_name, on_crashed=[alert_crash])
def retrain(
    data: str | None = None,
    config: str | None = None,
    model: str | None = None,
    preset: Preset | None = None,
    split: Strategy | None = None,
    members: list[str] | None = None,
    item_features: str | None = None,
    user_features: str | None = None,
    accept_change: bool = False,
    scheduled: bool = False,
) -> Summary:
    """Train members, blend them, and promote the result if it passes the gate. Parameters override the config."""
    with supervised(config):
        sources = {"data": data, "item_features": item_features, "user_features": user_features}
        settings = Config.load(config, **sources, model=model, preset=preset, split=split, members=members)
        with (
            finishing(settings),  # first, so that it ends after the workspace is released
            retrain_run(settings.model) as run,
            workspace(settings.resources) as space,
            fit_runner(settings.resources) as runner,
        ):
            steps.link(run, settings)
            intake = steps.read(settings, accept_change, scheduled)
            validation = steps.validate(run, intake, scheduled)
            if version := already_trained(intake):
                return announce(record_repeat(run, version), settings)
            live = steps.measure_champion(run, intake)

            fitter = steps.split(intake, space.store, runner)
            tuned = steps.tune(fitter, steps.plan(intake, fitter))
            if tuned.trials:
                steps.track_trials(run, tuned)
            member_runs = MemberRuns(run, fitter, tuned.plan)
            trained = steps.train(fitter, tuned.plan, member_runs.ended)
            trained, blends = steps.refit(trained, steps.stack(trained))
            evaluation = steps.evaluate(trained, blends)

            challenger = steps.package(intake, validation, tuned, trained, blends, evaluation, space.scratch)
            steps.track(member_runs, challenger)
            ruling = steps.gate(intake, challenger)
            with kept_out_of(challenger.folder):  # someone may have been forgotten since the data was read
                decision = steps.register(intake, challenger, ruling, run, steps.upload(run, challenger))
            summary = steps.report(run, intake, validation, challenger, decision, live)
            steps.prune(settings)
            return announce(summary, settings)
