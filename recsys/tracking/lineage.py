"""Where a version came from. It lies beside the model, as `lineage.json`."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from recsys.config import Budgets
from recsys.recipe import Recipe
from recsys.validation.profile import Profile

FILE = "lineage.json"


class Lineage(BaseModel):
    source: str | None  # with no password; None for the generated sample
    read_at: datetime
    fingerprint: str
    profile: Profile
    settings: dict[str, Any]  # as they were given: what a bare `recsys retrain` repeats
    recipe: Recipe
    budgets: Budgets
    code: str  # a hash of the library's source
    plan: dict[str, Any]  # every member that was trained, with its settings
    tuned: dict[str, dict[str, Any]]  # by member: what this and earlier retrains' tuning found
    failures: dict[str, str]  # by member
    members: list[str]  # those that the model holds
    metrics: dict[str, float]  # of the blends, on the test
