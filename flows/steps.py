"""The library's steps, as Prefect tasks."""

import logging
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Task, runtime
from prefect.artifacts import create_link_artifact
from prefect.cache_policies import NO_CACHE

from recsys.config import Config
from recsys.evaluation import evaluate as evaluation
from recsys.flows.supervision import alert
from recsys.flows.tasks import RETRIES
from recsys.retraining import challenger, contest, records
from recsys.retraining import intake as intakes
from recsys.retraining.intake import Intake
from recsys.tracking.registry import Registry
from recsys.tracking.runs import Run
from recsys.training import stages, tuning
from recsys.validation.checks import Validation

log = logging.getLogger(__name__)
P = ParamSpec("P")
R = TypeVar("R")


def step(work: Callable[P, R], name: str | None = None, **options: Any) -> Callable[P, R]:
    """Prefect neither hashes nor keeps a step's data: the store caches what is worth caching."""
    name = name or work.__name__
    return Task(work, name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False, **options)


def retried(work: Callable[P, R], name: str | None = None) -> Callable[P, R]:
    """A step that is safe to repeat, and is tried again if a connection drops."""
    return step(work, name, **RETRIES)


def link(run: Run, config: Config) -> None:
    """Point the Prefect run and the MLflow run at each other."""
    address = run.link(f"http://{config.servers.host}:{config.servers.mlflow_port}")
    create_link_artifact(address, "This retrain in MLflow", key="mlflow-run")
    run.tag(prefect_run=str(runtime.flow_run.id))


@retried
def read(config: Config, accept_change: bool, scheduled: bool) -> Intake:
    intake = intakes.read(config, accept_change, scheduled)
    for label, fact in intake.reading.facts().items():
        log.info("  %s: %s", label, fact)
    return intake


@retried
def validate(run: Run, intake: Intake, scheduled: bool) -> Validation:
    validation = intakes.validate(intake)
    records.record_data(run, intake, validation)
    if scheduled and (reasons := " ".join(intakes.stale(intake, validation))):
        log.warning("%s", reasons)
        run.tag(stale=reasons)
        alert(intake.config.alerts, f"{intake.config.model} is stale", reasons)
    validation.require(intake.accept_change)
    return validation


@step
def evaluate(trained: stages.Trained, blends: stages.Blends) -> evaluation.Evaluation:
    log.info("Evaluating on the test")
    return evaluation.evaluate(trained.test(), *blends)


@retried
def prune(config: Config) -> None:
    if config.keep_versions and (deleted := Registry(config.model).prune(config.keep_versions)):
        log.info("Deleted old versions: %s", ", ".join(map(str, deleted)))


measure_champion = retried(records.record_live, "measure champion")
split = step(intakes.split)
plan = step(intakes.plan)
tune = step(tuning.tune)
track_trials = retried(records.record_trials, "track trials")
train = step(stages.train)
stack = step(stages.stack)
refit = step(stages.refit)
package = step(challenger.package)
track = retried(records.record_test, "track")
gate = step(contest.gate)
upload = retried(contest.upload)
register = retried(contest.register)
report = retried(records.record_decision, "report")
