"""A finished model that has yet to face the gate."""

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from recsys.core.results import BLEND
from recsys.erasure.forgotten import without_secrets
from recsys.evaluation.evaluate import Evaluation
from recsys.evaluation.scorecard import Scorecard
from recsys.model.recommender import Recommender
from recsys.retraining.intake import Intake
from recsys.tracking import lineage, packaging
from recsys.tracking.lineage import Lineage
from recsys.training.stages import Blends, Trained, assemble
from recsys.training.store import code_version
from recsys.training.tuning import Tuned
from recsys.validation.checks import Validation

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Challenger:
    trained: Trained
    blends: Blends
    evaluation: Evaluation
    lineage: Lineage
    folder: Path  # an MLflow model, refitted on all rows

    @property
    def scorecard(self) -> Scorecard:
        assert self.lineage.scorecard is not None
        return self.lineage.scorecard

    @cached_property
    def evaluated(self) -> Recommender:
        """The model that took the test."""
        return assemble(self.trained, self.blends, self.trained.fitter.split.test)

    @cached_property
    def refitted(self) -> Recommender:
        """The packaged model, loaded as a user would load it."""
        return packaging.unpack(self.folder)

    @cached_property
    def metrics(self) -> dict[str, dict[str, float]]:
        """Accuracy and cost, by member, blend and reference. The blend costs what its members do."""
        metrics = {name: dict(row) for name, row in self.evaluation.metrics.items()}
        for name in self.trained.plan.methods:
            metrics.setdefault(name, {}).update(cost_metrics(self.trained.facts(name)))
        kept = [metrics[name] for name in self.blends.members]
        metrics[BLEND].update(
            fit_seconds=sum(row["fit_seconds"] for row in kept),
            peak_memory_mb=max((row["peak_memory_mb"] for row in kept), default=0),
        )
        return metrics


def cost_metrics(facts: dict[str, Any]) -> dict[str, float]:
    return {"fit_seconds": facts["seconds"], "peak_memory_mb": facts["peak_memory"] / 2**20}


def package(
    intake: Intake,
    validation: Validation,
    tuned: Tuned,
    trained: Trained,
    blends: Blends,
    evaluation: Evaluation,
    scratch: Path,
) -> Challenger:
    log.info("Packaging the model")
    origin = Lineage(
        source=intake.source,
        read_at=intake.read_at,
        fingerprint=intake.dataset.fingerprint,
        profile=validation.profile,
        settings=without_secrets(intake.config.repeatable()),
        recipe=intake.config.recipe,
        budgets=intake.config.budgets,
        code=code_version(),
        plan=trained.plan.as_json(),
        tuned={name: intake.tuned.get(name, {}) | tuned.found.get(name, {}) for name in intake.tuned | tuned.found},
        failures=trained.failures,
        members=blends.members,
        metrics=evaluation.metrics[BLEND],
        data_schema=intake.reading.schema,
        scorecard=Scorecard.of(evaluation, intake.dataset.users),
    )
    folder = scratch / "model"
    packaging.package(assemble(trained, blends, trained.fitter.split.final, {"metrics": origin.metrics}), folder)
    (folder / lineage.FILE).write_text(origin.model_dump_json())
    return Challenger(trained, blends, evaluation, origin, folder)
