"""Putting right what an earlier `recsys up` left on the Prefect server, before any run starts."""

from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import FlowRun
from prefect.client.schemas.sorting import FlowRunSort
from prefect.deployments.runner import RunnerDeployment
from prefect.states import Cancelled, Crashed

from recsys.flows.supervision import mask_passwords

SLUG = "config"  # names the schedule that comes from the config


def tidy(deployment: RunnerDeployment, deployment_id: UUID) -> list[str]:
    """Tidy a deployment that was just registered, and give the names of its runs that crashed."""
    if not deployment.schedules:
        _remove_schedule(deployment_id)
    _keep_one_missed_run(deployment, deployment_id)
    mask_passwords(_runs(deployment_id))
    return _close_abandoned(deployment_id)


def _remove_schedule(deployment_id: UUID) -> None:
    """Registering a deployment with no schedules leaves those that have a slug. Their queued runs go with them."""
    with get_client(sync_client=True) as client:
        for schedule in client.read_deployment_schedules(deployment_id):
            if schedule.slug == SLUG:
                client.delete_deployment_schedule(deployment_id, schedule.id)


def _keep_one_missed_run(deployment: RunnerDeployment, deployment_id: UUID) -> None:
    """Missed runs would all read today's data, so the newest is enough. Runs that were queued by hand stay."""
    due = _runs(
        deployment_id, state={"type": {"any_": ["SCHEDULED"]}}, expected_start_time={"before_": datetime.now(UTC)}
    )
    missed = [run for run in due if run.auto_scheduled]
    with get_client(sync_client=True) as client:
        for run in missed[:-1]:
            client.set_flow_run_state(run.id, Cancelled(message="It was missed, and a later run replaces it."))
        for run in missed[-1:]:  # it may name the config of the folder that this home was copied from
            others = {name: value for name, value in run.parameters.items() if name not in ("config", "model")}
            client.update_flow_run(run.id, parameters=others | deployment.parameters)


def _close_abandoned(deployment_id: UUID) -> list[str]:
    """The runs of a runner that was killed would show as running for ever."""
    runs = _runs(deployment_id, state={"type": {"any_": ["PENDING", "RUNNING", "CANCELLING"]}})
    with get_client(sync_client=True) as client:
        for run in runs:
            client.set_flow_run_state(run.id, Crashed(message="Its runner was killed."), force=True)
    return [run.name for run in runs]


def _runs(deployment_id: UUID, **conditions: Any) -> list[FlowRun]:
    """Every run of the deployment that meets the conditions, in the order in which they were due."""
    wanted = FlowRunFilter.model_validate({"deployment_id": {"any_": [deployment_id]}, **conditions})
    runs: list[FlowRun] = []
    with get_client(sync_client=True) as client:
        order = FlowRunSort.EXPECTED_START_TIME_ASC
        while page := client.read_flow_runs(flow_run_filter=wanted, sort=order, offset=len(runs)):
            runs += page
    return runs
