"""The two deployments, and their schedules."""

import asyncio
from typing import Any

from prefect import Flow
from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.schedules import Cron
from prefect.server.schemas.schedules import CronSchedule

from recsys.config import Config
from recsys.deployments.restart import SLUG
from recsys.errors import RecsysError
from recsys.flows.retrain import retrain
from recsys.flows.score import score
from recsys.flows.supervision import NO_PASSWORD
from recsys.system.secrets import redact
from recsys.tracking.registry import find_champion


def define(config_path: str | None, model: str | None, shared: bool) -> tuple[list[RunnerDeployment], dict[str, str]]:
    """The deployments, and facts to print. Runs read the config afresh, so their parameters hold only its path."""
    config = Config.load(config_path, model=model)
    champion = find_champion(config.model)
    source = config.data or (champion.lineage.source if champion else None)
    if config.schedule.score and not config.scoring.out:
        raise RecsysError("The config schedules lists that have nowhere to go. Set `out` under [scoring].")
    name = config.model if shared and config.model != Config().model else None  # so that a team's models keep apart
    parameters = {key: value for key, value in {"config": config_path, "model": model}.items() if value}
    deployments, facts = [], {"Data": redact(source or "the generated sample; `recsys init DATA` names your own")}
    for flow, cron in ((retrain, config.schedule.retrain), (score, config.schedule.score)):
        when = _next_run(flow.name, cron, config.schedule.timezone) if cron else f"none; set schedule.{flow.name}"
        facts[f"Next {flow.name}"] = when if source else "none; the sample is never scheduled"
        deployments.append(_deploy(flow, name, parameters, cron if source else None, config.schedule.timezone))
    return deployments, facts


def _deploy(
    flow: Flow[Any, Any], name: str | None, parameters: dict[str, str], cron: str | None, timezone: str
) -> RunnerDeployment:
    schedules = [Cron(cron, timezone=timezone, parameters={"scheduled": True}, slug=SLUG)] if cron else []
    deployment = RunnerDeployment.from_flow(
        flow, name or flow.name, schedules=schedules, parameters=parameters, entrypoint_type=EntrypointType.MODULE_PATH
    )
    for schema in deployment._parameter_openapi_schema.properties.values():
        schema.update(NO_PASSWORD)  # the server checks a run's parameters before it stores them
    return deployment


def _next_run(flow: str, cron: str, timezone: str) -> str:
    try:
        (moment,) = asyncio.run(CronSchedule(cron=cron, timezone=timezone).get_dates(1))
    except ValueError:
        message = f"schedule.{flow} is {cron!r}, which is no cron expression. '0 2 * * *' is every night at two."
        raise RecsysError(message) from None
    return f"{moment:%a %Y-%m-%d %H:%M} {timezone}"
