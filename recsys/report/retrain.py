"""What the report is given of one retrain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from recsys.evaluation.evaluate import Evaluation
from recsys.gate.policy import Verdict
from recsys.model.recommender import Recommender
from recsys.validation.checks import Validation
from recsys.validation.profile import Profile


class Version(NamedTuple):
    """An earlier version of the model."""

    number: int
    promoted: bool  # by the gate, on its day
    metrics: Mapping[str, float]  # of its blend, on the test of its day


@dataclass(frozen=True)
class Retrain:
    name: str  # of the registered model
    version: int
    trained_at: datetime
    split: str  # "time", "last" or "random"
    verdict: Verdict
    evaluation: Evaluation
    model: Recommender  # it has the blends' summaries, and gives the example lists
    fits: Mapping[str, Mapping[str, Any]]  # by member: `seconds` and `peak_memory` in bytes, of its fit for the test
    facts: Mapping[str, str]  # about the data, by label
    validation: Validation
    champion_profile: Profile | None = None
    notes: Mapping[str, str] = field(default_factory=dict)  # by member: what the planner changed, and why
    failures: Mapping[str, str] = field(default_factory=dict)  # by member
    live: Mapping[str, float] = field(default_factory=dict)  # the champion's accuracy since it was trained
    history: Sequence[Version] = ()
