"""Where a version came from. It lies beside the model, as `lineage.json`."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from recsys.validation.profile import Profile

FILE = "lineage.json"


class Lineage(BaseModel):
    source: str | None  # with no password; None for the generated sample
    read_at: datetime
    fingerprint: str
    profile: Profile
    settings: dict[str, Any]  # as they were given: what a bare `recsys retrain` repeats
    recipe: dict[str, Any]  # in full
    code: str
    plan: dict[str, Any]  # every member that was trained, with its settings
    tuned: dict[str, dict[str, Any]]
    failures: dict[str, str]
    members: list[str]  # those that the model holds
    metrics: dict[str, float]  # of the blends, on the test
