"""Alerts, through Prefect's own notification blocks."""

import logging
from collections.abc import Sequence
from typing import Any

from prefect import Flow, State
from prefect.blocks.abstract import NotificationBlock
from prefect.blocks.core import Block
from prefect.client.schemas.objects import FlowRun

from recsys.config import alerts_in
from recsys.data.secrets import redact
from recsys.errors import RecsysError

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
