"""What surrounds a flow run: its name, its failure message, its alerts, and the masking of its passwords."""

import logging
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from prefect import Flow, State, get_client, get_run_logger, runtime
from prefect.artifacts import create_markdown_artifact
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext

from recsys.config import Config, alerts_in
from recsys.erasure.records import compact_database
from recsys.errors import RecsysError
from recsys.report.summary import Summary
from recsys.system.failures import error_message
from recsys.system.home import home
from recsys.system.secrets import redact

log = logging.getLogger(__name__)
logging.getLogger("recsys").setLevel(logging.INFO)  # so that a run's progress reaches Prefect's logs

# Chat services refuse a longer message, subject included. The default is Discord's, which any webhook may lead to.
MAX_CHARACTERS = 2000
MAX_CHARACTERS_BY_BLOCK = {"pager-duty-webhook": 1024, "twilio-sms": 1600}
MARKUP_CHARACTERS = 100  # for what a block puts round the subject and the body
TRUNCATED = "\n… The run in Prefect's UI has the rest."


def run_name() -> str:
    """The current flow run's name in Prefect's UI: the flow and the time, in UTC."""
    return f"{runtime.flow_run.flow_name} {datetime.now(UTC):%Y-%m-%d %H:%M}"


@contextmanager
def supervised(config: str | None) -> Iterator[None]:
    """Wrap a flow's body, so that any failure becomes a `RecsysError` with one plain message.

    The message is the run's state in Prefect, and goes to the `alerts` of the config file at the path `config`.
    """
    try:
        if (context := FlowRunContext.get()) and context.flow_run:  # a direct call skips the deployment's check
            mask_passwords([context.flow_run])
        yield
    except Exception as error:
        message = error_message(error)
        alert(alerts_in(config), f"The {runtime.flow_run.flow_name} flow failed", message)
        raise RecsysError(message) from error


def announce(summary: Summary, config: Config) -> Summary:
    """Show a retrain's summary in Prefect, alert if the gate refused or was overruled, and return the summary."""
    run_log = get_run_logger()  # for Prefect's UI and the terminal of `up`; `recsys retrain` prints the summary itself
    run_log.info("Version %d: %s", summary.version, summary.headline)
    if summary.report:
        run_log.info("Report: %s", summary.report)
    create_markdown_artifact(summary.markdown(), key="verdict", description=summary.headline)
    if summary.outcome == "refused" or summary.overruled:
        ending = "promoted in spite of a loss" if summary.overruled else "refused"
        alert(config.alerts, f"Version {summary.version} of {summary.model} was {ending}", summary.markdown())
    return summary


def alert_crash(flow: Flow[Any, Any], flow_run: FlowRun, state: State[Any]) -> None:
    """Alert that a flow's process was killed. This is a hook for `on_crashed`, which the runner calls."""
    alert(alerts_in(flow_run.parameters.get("config")), f"The {flow.name} flow crashed", state.message or "Killed.")


def alert(block_names: Sequence[str], subject: str, body: str) -> None:
    """Send a message to each notification block. A failure is only logged, so it never hides the alert's cause."""
    for name in block_names:
        try:
            if block := notification_block(name):
                limit = MAX_CHARACTERS_BY_BLOCK.get(block.get_block_type_slug(), MAX_CHARACTERS)
                text = _truncate(redact(body), limit - MARKUP_CHARACTERS - len(subject))
                with block.raise_on_failure():
                    block.notify(text, subject, _sync=True)  # type: ignore[call-arg, unused-coroutine]
            else:
                log.warning(
                    f"`alerts` names {name!r}, which is no notification block on this Prefect server. "
                    "Create it under Blocks in Prefect's UI, and name it as TYPE/NAME, such as slack-webhook/team."
                )
        except Exception as error:  # its text would hold the webhook's URL, which is a secret
            log.warning("The alert to %s was not sent (%s). Check the block.", name, type(error).__name__)


def notification_block(name: str) -> NotificationBlock | None:
    """The notification block with a name such as `slack-webhook/team`, or None if the Prefect server has none."""
    try:
        block = Block.load(name, _sync=True)  # type: ignore[call-arg]
    except ValueError:
        return None
    return block if isinstance(block, NotificationBlock) else None


def _truncate(text: str, limit: int) -> str:
    """Cut a text to a length that is counted in UTF-16, as chat services count it, so an emoji takes two."""
    encoded = text.encode("utf-16-le", "replace")
    if len(encoded) <= 2 * limit:
        return text
    return encoded[: 2 * (limit - len(TRUNCATED))].decode("utf-16-le", "ignore") + TRUNCATED


def mask_passwords(runs: Iterable[FlowRun]) -> None:
    """Mask the passwords in the parameters that Prefect has stored. A running flow's arguments are not affected."""
    changed = False
    for run in runs:
        masked = {name: redact(value) if isinstance(value, str) else value for name, value in run.parameters.items()}
        if masked != run.parameters:
            with get_client(sync_client=True) as client:
                client.update_flow_run(run.id, parameters=masked)
            changed = True
    database = home() / "prefect" / "prefect.db"
    if changed and database.is_file():
        with suppress(RecsysError, sqlite3.OperationalError):  # if it is busy, the old rows are overwritten in time
            compact_database(database)
