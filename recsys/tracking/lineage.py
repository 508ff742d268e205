"""Where a version came from. It lies beside the model, as `lineage.json`."""

from datetime import datetime
from typing import Any, NamedTuple

from pydantic import BaseModel

from recsys.config import Budgets, Recipe
from recsys.data.settings import Schema
from recsys.evaluation.scorecard import CumulativeLoss, Scorecard
from recsys.validation.profile import Profile

FILE = "lineage.json"


class Setup(NamedTuple):
    """Everything but the events that decides which model a retrain gives."""

    recipe: Recipe
    budgets: Budgets
    code: str
    inputs: dict[str, Any]  # the settings for reading, and the feature files


class StoredTest(BaseModel):
    """A version's test: enough to run it again and compare, even after the version is deleted."""

    version: int
    events: int  # in the data that it was cut from
    newest: float | None  # the time of the newest of them
    scorecard: Scorecard


class Lineage(BaseModel):
    """The data, settings, code and test results of one version. Its fields are a stored format."""

    source: str | None  # with no password; None for the generated sample
    read_at: datetime
    fingerprint: str  # a hash of the dataset
    profile: Profile  # what later data is checked against for drift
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
    reference: StoredTest | None = None  # that of an earlier version with the same setup, to notice slow decay by
    losses: dict[
        str, CumulativeLoss
    ] = {}  # by score: what the changes up to this version have cost, though each one passed
    forgotten_events: int = 0  # those that `recsys forget` has since taken out of the profile, but not of the test

    @property
    def setup(self) -> Setup:
        inputs = {name: self.settings.get(name) or None for name in ("item_features", "user_features")}
        # Excluding a user changes the data, not the setup.
        reading = {name: value for name, value in self.settings.get("input", {}).items() if name != "exclude_users"}
        return Setup(self.recipe, self.budgets, self.code, inputs | reading)

    @property
    def protocol(self) -> dict[str, Any]:
        """The settings that decide how the version was tested. Results under different ones cannot be compared."""
        split = self.recipe.split or ("time" if self.profile.times else "random")
        return {"split": split} | {name: getattr(self.recipe, name) for name in ("test_size", "repeats", "liked_from")}

    @property
    def stored_scorecard(self) -> Scorecard:
        """The scorecard, or for a version that stored none, one made from its metrics."""
        return self.scorecard or Scorecard.from_metrics(self.metrics)

    def stored_test(self, version: int) -> StoredTest:
        """The version's test, given its number in the registry."""
        return StoredTest(
            version=version,
            events=self.profile.events + self.forgotten_events,
            newest=self.profile.times.newest if self.profile.times else None,
            scorecard=self.stored_scorecard,
        )
