"""Keeping passwords out of flow runs' parameters, which Prefect stores and shows to anyone who can reach it."""

import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from prefect import get_client
from prefect.client.schemas.objects import FlowRun

from recsys.data.secrets import HOLDS_PASSWORD, redact
from recsys.erasure.records import compact_database
from recsys.errors import RecsysError
from recsys.home import home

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
