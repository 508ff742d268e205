"""Watching over a flow run: its name, its parameters' passwords, its failure message and its alerts."""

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
from recsys.system.failures import explain
from recsys.system.home import home
from recsys.system.secrets import HOLDS_PASSWORD, redact

log = logging.getLogger(__name__)


# Services refuse a longer message, subject included. The default is Discord's, which any webhook may lead to.
MAX_CHARACTERS, SHORTER = 2000, {"pager-duty-webhook": 1024, "twilio-sms": 1600}
MARGIN = 100  # for what a block puts round the subject and the body
CUT = "\n… The run in Prefect's UI has the rest."


def notifier(name: str) -> NotificationBlock:
    """The block that a name such as `slack-webhook/team` stands for."""
    try:
        block = Block.load(name, _sync=True)  # type: ignore[call-arg]
    except ValueError:
        block = None
    if not isinstance(block, NotificationBlock):
        raise RecsysError(
            f"`alerts` names {name!r}, which is no notification block on this Prefect server. "
            "Create it under Blocks in Prefect's UI, and name it as TYPE/NAME, such as slack-webhook/team."
        )
    return block


def alert(block_names: Sequence[str], subject: str, body: str) -> None:
    """Tell every block. An alert that cannot be sent is logged, and never hides what it was about."""
    for name in block_names:
        try:
            block = notifier(name)
            room = SHORTER.get(block.get_block_type_slug(), MAX_CHARACTERS) - MARGIN - len(subject)
            with block.raise_on_failure():
                block.notify(_shortened(redact(body), room), subject, _sync=True)  # type: ignore[call-arg, unused-coroutine]
        except RecsysError as error:
            log.warning("%s", error)
        except Exception as error:  # its text would hold the webhook's URL, which is a secret
            log.warning("The alert to %s was not sent (%s). Check the block.", name, type(error).__name__)


def _shortened(text: str, room: int) -> str:
    """The start of the text. Length is counted in UTF-16, as services count it, so an emoji takes two."""
    units = text.encode("utf-16-le", "replace")
    return text if len(units) <= 2 * room else units[: 2 * (room - len(CUT))].decode("utf-16-le", "ignore") + CUT


def alert_crash(flow: Flow[Any, Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A hook for `on_crashed`. The runner calls it when a flow's process was killed and could not speak for itself."""
    alert(alerts_in(flow_run.parameters.get("config")), f"The {flow.name} flow crashed", state.message or "Killed.")


# JSON Schema for one parameter. A failed `const` shows its own text; a failed `pattern` would show the password.
NO_PASSWORD: dict[str, Any] = {
    "if": {"type": "string", "pattern": HOLDS_PASSWORD},
    "then": {"const": "A URL with ${NAME} in place of its password, and NAME exported where `recsys up` runs"},
}


def mask_passwords(runs: Iterable[FlowRun]) -> None:
    """Mask the passwords in runs that Prefect has stored already. A flow's own arguments are not affected."""
    changes = {}
    for run in runs:
        masked = {name: redact(value) if isinstance(value, str) else value for name, value in run.parameters.items()}
        if masked != run.parameters:
            changes[run.id] = masked
    if not changes:
        return
    with get_client(sync_client=True) as client:
        for run_id, parameters in changes.items():
            client.update_flow_run(run_id, parameters=parameters)
    if (database := home() / "prefect" / "prefect.db").is_file():
        with suppress(RecsysError, sqlite3.OperationalError):  # if it is busy, the old rows are overwritten in time
            compact_database(database)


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
