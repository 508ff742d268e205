"""Where a version came from. It lies beside the model, as `lineage.json`."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel

from recsys.config import Budgets
from recsys.data.schema import Schema
from recsys.gate.scorecard import Scorecard
from recsys.recipe import Recipe
from recsys.validation.profile import Profile

FILE = "lineage.json"


class Pipeline(BaseModel):
    """All that turns data into a model."""

    recipe: Recipe
    budgets: Budgets
    code: str
    inputs: dict[str, Any]  # the settings for reading, and the feature files


class Reference(BaseModel):
    """What the gate needs of a version to compare challengers with it, even after the version is deleted."""

    version: int
    pipeline: Pipeline
    plan: dict[str, Any]
    events: int
    newest: float | None  # the time of its newest event
    scorecard: Scorecard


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
    data_schema: Schema | None = None  # how the events were read
    scorecard: Scorecard | None = None  # the same test by groups of users; the first release stored none
    reference: Reference | None = None  # the earlier version that its challengers face, if not this one

    @property
    def pipeline(self) -> Pipeline:
        inputs = {name: self.settings.get(name) or None for name in ("input", "item_features", "user_features")}
        return Pipeline(recipe=self.recipe, budgets=self.budgets, code=self.code, inputs=inputs)

    def as_reference(self, version: int) -> Reference:
        return Reference(
            version=version,
            pipeline=self.pipeline,
            plan=self.plan,
            events=self.profile.events,
            newest=self.profile.times.newest if self.profile.times else None,
            scorecard=self.scorecard or Scorecard.from_metrics(self.metrics),
        )
