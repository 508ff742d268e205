"""The process that serves the deployments. It tells `up` how it started, in one line of JSON."""

import asyncio
import json
import logging
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any
from uuid import UUID

from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner

from recsys.config import alerts_in
from recsys.deployments.restart import tidy
from recsys.errors import RecsysError
from recsys.flows.supervision import alert, notifier
from recsys.system import watchdog
from recsys.system.failures import explain

POLL_SECONDS = 3


def serve(config_path: str | None, model: str | None, shared: bool) -> None:
    # The runner's own limit ends with it. A deployment's limit would stay taken for minutes after a kill.
    runner = Runner("recsys", query_seconds=POLL_SECONDS, prefetch_seconds=POLL_SECONDS, limit=1)
    try:
        with ProcessPoolExecutor(1, get_context("spawn")) as brief:
            deployments, facts = brief.submit(_define, config_path, model, shared).result()
        ids = asyncio.run(_add(runner, deployments))
        alerts = alerts_in(config_path)
        facts["Alerts"] = ", ".join(map(_checked, alerts)) or "none; set `alerts` in the config"
        for deployment, deployment_id in zip(deployments, ids, strict=True):
            for name in tidy(deployment, deployment_id):
                alert(alerts, f"The run {name} crashed", "`recsys up` was killed while it ran, and has started again.")
    except Exception as error:
        _report(error=explain(error))
        return
    _report(facts=facts, deployment=f"{deployments[0].flow_name}/{deployments[0].name}")
    logging.getLogger("prefect.runner").setLevel(logging.WARNING)  # it would report a waiting run at every poll
    asyncio.run(runner.start())


def _define(*arguments: Any) -> tuple[list[RunnerDeployment], dict[str, str]]:
    """The flows' libraries take hundreds of megabytes, which a process that mostly waits should not hold."""
    from recsys.deployments.definitions import define

    try:
        return define(*arguments)
    except Exception as error:
        raise RecsysError(explain(error)) from None  # its causes would not survive the way back


async def _add(runner: Runner, deployments: list[RunnerDeployment]) -> list[UUID]:
    return [await runner.aadd_deployment(deployment) for deployment in deployments]


def _checked(name: str) -> str:
    """A missing block is no error here, because it is made in the UI that is now starting."""
    try:
        notifier(name)
    except RecsysError:
        return f"{name} (missing: create it under Blocks in Prefect's UI)"
    return name


def _report(**report: Any) -> None:
    print(json.dumps(report), flush=True)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # nobody reads the pipe from here on


if __name__ == "__main__":
    watchdog.exit_with_parent()
    serve(**json.loads(sys.argv[1]))
