"""A finished model that has yet to face the gate."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path

from recsys.blending.answers import BLEND
from recsys.data.secrets import redact
from recsys.evaluation.evaluate import Evaluation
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

    def evaluated(self) -> Recommender:
        """The model that took the test."""
        return assemble(self.trained, self.blends, self.trained.fitter.split.test)

    def refitted(self) -> Recommender:
        return packaging.unpack(self.folder)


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
        recipe=intake.recipe,
        code=code_version(),
        plan=trained.plan.as_json(),
        tuned={name: intake.tuned.get(name, {}) | tuned.found.get(name, {}) for name in intake.tuned | tuned.found},
        failures=trained.failures,
        members=blends.members,
        metrics=evaluation.metrics[BLEND],
    )
    folder = scratch / "model"
    packaging.package(assemble(trained, blends, trained.fitter.split.final, {"metrics": origin.metrics}), folder)
    (folder / lineage.FILE).write_text(origin.model_dump_json())
    return Challenger(trained, blends, evaluation, origin, folder)


def without_secrets(settings: dict[str, object]) -> dict[str, object]:
    return json.loads(json.dumps(settings), object_hook=lambda table: {key: _safe(one) for key, one in table.items()})


def _safe(value: object) -> object:
    return redact(value) if isinstance(value, str) else value
