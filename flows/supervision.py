"""Telling people how a run ended."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from prefect import get_run_logger, runtime
from prefect.artifacts import create_markdown_artifact
from prefect.context import FlowRunContext

from recsys.config import Config, alerts_in
from recsys.errors import RecsysError
from recsys.failures import explain
from recsys.flows.alerts import alert
from recsys.flows.parameters import mask_passwords
from recsys.retraining.summary import Summary

logging.getLogger("recsys").setLevel(logging.INFO)


def run_name() -> str:
    return f"{runtime.flow_run.flow_name} {datetime.now(UTC):%Y-%m-%d %H:%M}"


@contextmanager
def supervised(config: str | None) -> Iterator[None]:
    """Give any failure one plain message, which becomes the run's state, and send it as an alert."""
    try:
        if (context := FlowRunContext.get()) and context.flow_run:  # a call from Python is not checked beforehand
            mask_passwords([context.flow_run])
        yield
    except Exception as error:
        message = explain(error)
        alert(alerts_in(config), f"The {runtime.flow_run.flow_name} flow failed", message)
        raise RecsysError(message) from error


def announce(summary: Summary, config: Config) -> Summary:
    log = get_run_logger()  # for Prefect's UI and the terminal of `up`; `recsys retrain` prints the summary itself
    log.info("Version %d: %s", summary.version, summary.headline)
    if summary.report:
        log.info("Report: %s", summary.report)
    create_markdown_artifact(summary.markdown(), key="verdict", description=summary.headline)
    if summary.outcome == "refused" or summary.overruled:
        ending = "promoted in spite of a loss" if summary.overruled else "refused"
        alert(config.alerts, f"Version {summary.version} of {summary.model} was {ending}", summary.markdown())
    return summary
