"""Keeping passwords out of flow runs' parameters, which Prefect stores and shows to anyone who can reach it."""

from typing import Any

from prefect import get_client
from prefect.client.schemas.objects import FlowRun

from recsys.data.secrets import HOLDS_PASSWORD, redact

# JSON Schema for one parameter. A failed `const` shows its own text; a failed `pattern` would show the password.
NO_PASSWORD: dict[str, Any] = {
    "if": {"type": "string", "pattern": HOLDS_PASSWORD},
    "then": {"const": "A URL with ${NAME} in place of its password, and NAME exported where `recsys up` runs"},
}


def mask_passwords(run: FlowRun) -> None:
    """Mask the passwords in a run that Prefect has stored already. The flow's own arguments are not affected."""
    masked = {name: redact(value) if isinstance(value, str) else value for name, value in run.parameters.items()}
    if masked != run.parameters:
        with get_client(sync_client=True) as client:
            client.update_flow_run(run.id, parameters=masked)
