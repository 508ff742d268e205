"""The runner: the process that defines the retrain and score deployments, registers them and starts their runs.

Before the first run it tidies what an earlier `recsys up` left on the Prefect server. It tells `up` how its start
went in one line of JSON, on its standard output.
"""

import asyncio
import json
import logging
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime
from multiprocessing import get_context
from typing import Any
from uuid import UUID

from prefect import Flow, get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.states import Cancelled, Crashed

from recsys.config import Config, alerts_in
from recsys.errors import RecsysError
from recsys.flows.supervision import alert, mask_passwords, notification_block
from recsys.system import watchdog
from recsys.system.failures import error_message
from recsys.system.secrets import HOLDS_PASSWORD, redact

POLL_SECONDS = 3
SCHEDULE_SLUG = "config"  # tells the config's schedule from any that were added in Prefect's UI

# JSON Schema for one parameter. A failed `const` shows its own text; a failed `pattern` would show the password.
NO_PASSWORD = {
    "if": {"type": "string", "pattern": HOLDS_PASSWORD},
    "then": {"const": "A URL with ${NAME} in place of its password, and NAME exported where `recsys up` runs"},
}


def serve(config_path: str | None, model: str | None, shared: bool) -> None:
    """Register the deployments, report to `up`, and start their runs one at a time until this process is stopped."""
    # Concurrency is limited here, and not on the deployment, whose slot would stay taken for minutes after a kill.
    runner = Runner("recsys", query_seconds=POLL_SECONDS, prefetch_seconds=POLL_SECONDS, limit=1)
    try:
        # The flows' libraries take hundreds of megabytes, which a process that mostly waits should not hold.
        with ProcessPoolExecutor(1, get_context("spawn")) as child:
            deployments, facts = child.submit(_define_or_explain, config_path, model, shared).result()
        alerts = alerts_in(config_path)
        facts["Alerts"] = ", ".join(map(_describe_block, alerts)) or "none; set `alerts` in the config"
        for deployment in deployments:
            for name in tidy(deployment, asyncio.run(runner.aadd_deployment(deployment))):
                alert(alerts, f"The run {name} crashed", "`recsys up` was killed while it ran, and has started again.")
    except Exception as error:
        _report(error=error_message(error))
        return
    _report(facts=facts, deployment=f"{deployments[0].flow_name}/{deployments[0].name}")
    logging.getLogger("prefect.runner").setLevel(logging.WARNING)  # it would report a waiting run at every poll
    asyncio.run(runner.start())


def define(config_path: str | None, model: str | None, shared: bool) -> tuple[list[RunnerDeployment], dict[str, str]]:
    """Define the two deployments, and give facts to print about them. A run reads the config afresh, from its path.

    On a Prefect server that is `shared`, they take the model's name, so that a team's models keep apart.
    """
    from recsys.flows.retrain import retrain
    from recsys.flows.score import score
    from recsys.tracking.registry import find_champion

    config = Config.load(config_path, model=model)
    champion = find_champion(config.model)
    source = config.data or (champion.lineage.source if champion else None)
    if config.schedule.score and not config.scoring.out:
        raise RecsysError("The config schedules lists that have nowhere to go. Set `out` under [scoring].")
    name = config.model if shared and config.model != Config().model else None
    parameters = {key: value for key, value in {"config": config_path, "model": model}.items() if value}
    deployments = []
    facts = {"Data": redact(source or "the generated sample; `recsys init DATA` names your own")}
    for flow, cron in ((retrain, config.schedule.retrain), (score, config.schedule.score)):
        when = _next_run(flow.name, cron, config.schedule.timezone) if cron else f"none; set schedule.{flow.name}"
        facts[f"Next {flow.name}"] = when if source else "none; the sample is never scheduled"
        deployments.append(_deployment(flow, name, parameters, cron if source else None, config.schedule.timezone))
    return deployments, facts


def _define_or_explain(*arguments: Any) -> tuple[list[RunnerDeployment], dict[str, str]]:
    try:
        return define(*arguments)
    except Exception as error:
        raise RecsysError(error_message(error)) from None  # its causes would be lost on the way to the parent process


def _deployment(
    flow: Flow[Any, Any], name: str | None, parameters: dict[str, str], cron: str | None, timezone: str
) -> RunnerDeployment:
    schedules = [Cron(cron, timezone=timezone, parameters={"scheduled": True}, slug=SCHEDULE_SLUG)] if cron else []
    deployment = RunnerDeployment.from_flow(
        flow, name or flow.name, schedules=schedules, parameters=parameters, entrypoint_type=EntrypointType.MODULE_PATH
    )
    for schema in deployment._parameter_openapi_schema.properties.values():
        schema.update(NO_PASSWORD)  # the server checks a run's parameters before it stores them
    return deployment


def _next_run(flow: str, cron: str, timezone: str) -> str:
    from prefect.server.schemas.schedules import CronSchedule

    try:
        (moment,) = asyncio.run(CronSchedule(cron=cron, timezone=timezone).get_dates(1))
    except ValueError:
        message = f"schedule.{flow} is {cron!r}, which is no cron expression. '0 2 * * *' is every night at two."
        raise RecsysError(message) from None
    return f"{moment:%a %Y-%m-%d %H:%M} {timezone}"


def tidy(deployment: RunnerDeployment, deployment_id: UUID) -> list[str]:
    """Put right the schedule and the runs of a deployment that was just registered. Gives the crashed runs' names."""
    with get_client(sync_client=True) as client:
        # Registering a deployment with no schedules leaves those that have a slug. Their queued runs go with them.
        for schedule in client.read_deployment_schedules(deployment_id):
            if schedule.slug == SCHEDULE_SLUG and not deployment.schedules:
                client.delete_deployment_schedule(deployment_id, schedule.id)
        _keep_one_missed_run(client, deployment, deployment_id)
        mask_passwords(_runs(client, deployment_id))
        # The runs of a runner that was killed would show as running for ever.
        abandoned = _runs(client, deployment_id, state={"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}})
        for run in abandoned:
            client.set_flow_run_state(run.id, Crashed(message="Its runner was killed."), force=True)
    return [run.name for run in abandoned]


def _keep_one_missed_run(client: SyncPrefectClient, deployment: RunnerDeployment, deployment_id: UUID) -> None:
    """Cancel all missed runs but the newest, since all would read today's data. Runs that were queued by hand stay."""
    overdue = {"state": {"type": {"any_": ["SCHEDULED"]}}, "expected_start_time": {"before_": datetime.now(UTC)}}
    missed = [run for run in _runs(client, deployment_id, **overdue) if run.auto_scheduled]
    for run in missed[:-1]:
        client.set_flow_run_state(run.id, Cancelled(message="It was missed, and a later run replaces it."))
    if missed:  # the newest may name the config of the folder that this home was copied from
        others = {name: value for name, value in missed[-1].parameters.items() if name not in ("config", "model")}
        client.update_flow_run(missed[-1].id, parameters=others | deployment.parameters)


def _runs(client: SyncPrefectClient, deployment_id: UUID, **conditions: Any) -> list[FlowRun]:
    """Every run of the deployment that meets the conditions, in the order in which they were due."""
    matching = FlowRunFilter.model_validate({"deployment_id": {"any_": [deployment_id]}, **conditions})
    runs: list[FlowRun] = []
    order = FlowRunSort.EXPECTED_START_TIME_ASC
    while page := client.read_flow_runs(flow_run_filter=matching, sort=order, offset=len(runs)):
        runs += page
    return runs


def _describe_block(name: str) -> str:
    """A notification block's name, marked if it is missing. That is no error: it is made in the UI that is starting."""
    return name if notification_block(name) else f"{name} (missing: create it under Blocks in Prefect's UI)"


def _report(**report: Any) -> None:
    print(json.dumps(report), flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads the pipe from here on


if __name__ == "__main__":
    watchdog.exit_with_parent()
    serve(**json.loads(sys.argv[1]))
