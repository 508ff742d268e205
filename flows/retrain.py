"""The retrain flow: from a table of events to a registered ensemble."""

from prefect import flow

from recsys import pipeline
from recsys.config import Config, Preset, Strategy
from recsys.erasure.forget import finish_erasure_afterwards, forgotten_users_erased_from
from recsys.flows import steps
from recsys.flows.inputs import RunInputs, with_champions_source
from recsys.flows.supervision import alert_crash, announce, run_name, supervised
from recsys.flows.tasks import fit_runner
from recsys.gate.promotion import Challenger, Registered, already_trained
from recsys.report.summary import Summary
from recsys.tracking.runs import Run, retrain_run
from recsys.training.fitter import Fitter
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
    """Train members, blend them, and promote the result if it passes the gate. Parameters override the config.

    Args:
        data: The events. By default the config's, else the champion's, else a generated sample.
        config: The path of the config. By default `./recsys.toml`, if there is one.
        model: The name in the registry.
        preset: Which members to train.
        split: Which rows to hold out.
        members: The members to train instead of the preset's.
        item_features: A table whose first column is the item id.
        user_features: A table whose first column is the user id.
        accept_change: The data or settings changed on purpose, so do not compare with the champion.
        scheduled: Set by the schedule. Such a run refuses the sample, and alerts if the data is stale.

    Returns:
        The outcome, the version and its metrics. A refusal is an outcome too, unless there is no champion to keep.

    Raises:
        RecsysError: For any failure, with its cause and remedy. Before registering, none changes the champion.
    """
    with supervised(config):
        sources = {"data": data, "item_features": item_features, "user_features": user_features}
        settings = Config.load(config, **sources, model=model, preset=preset, split=split, members=members)
        with (
            finish_erasure_afterwards(settings),  # first, so that it ends after the workspace is released
            retrain_run(settings.model) as run,
            workspace(settings.resources) as space,
            fit_runner(settings.resources) as runner,
        ):
            steps.link(run, settings)
            champion = steps.find_champion(settings.model, ignore_damaged=accept_change)
            settings = with_champions_source(settings, champion)
            inputs = steps.read(settings, champion, accept_change, scheduled)
            validation = steps.validate(run, inputs, scheduled)
            if version := already_trained(inputs.key, settings, champion, accept_change):
                return announce(steps.report_unchanged(run, version), settings)
            live = steps.measure_champion(run, inputs)

            folds = steps.split(inputs.dataset, settings.recipe)
            fitter = Fitter(folds, settings.recipe, settings.resources, space.store, runner)
            tasks = steps.TrackedTasks(run)
            ensemble = pipeline.build(fitter, inputs.tuned_before, tasks)  # plan, tune, train, stack, refit, evaluate

            challenger = steps.package(fitter, inputs, validation, ensemble, space.scratch)
            steps.track(tasks.member_runs, ensemble)
            registered = _gate_and_register(run, fitter, inputs, challenger)
            summary = steps.report(run, inputs, validation, challenger, registered, live)
            steps.prune(settings)
            return announce(summary, settings)


def _gate_and_register(run: Run, fitter: Fitter, inputs: RunInputs, challenger: Challenger) -> Registered:
    """Judge and register the challenger. If the champion changes in between, it is judged against the new one."""
    settings, accept_change = inputs.config, inputs.accept_change
    result = steps.gate(fitter, inputs, challenger)
    with forgotten_users_erased_from(challenger.folder):  # someone may have been forgotten since the data was read
        uri = steps.upload(run, challenger)
        while True:
            if registered := steps.register(run, uri, challenger, result, inputs.champion, settings, accept_change):
                return registered
            inputs, result = steps.gate_again(fitter, inputs, challenger)
