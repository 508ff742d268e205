"""One MLflow run for each retrain, with a child for each member, for the blend and for each trial."""

import json
import math
import re
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

from mlflow.entities import Dataset, DatasetInput, Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NAME, MLFLOW_RUN_NOTE

from recsys.system.failures import explain
from recsys.system.home import folder, tracking_uri
from recsys.tracking.client import client, delete_files, is_served
from recsys.tracking.embedded import is_embedded, is_empty, move_experiment
from recsys.tracking.liveness import heartbeat, is_abandoned, remove_lock, run_lock

MAX_TEXT = 6000  # MLflow's limit on a parameter; a tag may be longer
KILLED = "The process was killed, perhaps for lack of memory."
MODEL = "model"
KIND, TRAINING = "mlflow.experimentKind", "custom_model_development"
NAME_PART = re.compile(
    r"[\w-]{1,100}"
)  # MLflow takes `\w`, which lacks the vowel signs of Hindi or Thai, and 250 in all
RETRAINS = "tags.kind = 'retrain'"


@dataclass(frozen=True)
class Run:
    id: str
    experiment: str

    def log(
        self,
        params: Mapping[str, Any] = {},
        metrics: Mapping[str, float] = {},
        curves: Mapping[str, Sequence[float]] = {},
    ) -> None:
        """Nested parameters get dotted names."""
        now = _milliseconds(time.time())
        points = [(name, value, 0) for name, value in metrics.items()]
        points += [(name, value, epoch) for name, curve in curves.items() for epoch, value in enumerate(curve, 1)]
        client().log_batch(
            self.id,
            metrics=[Metric(name, value, now, step) for name, value, step in points if math.isfinite(value)],
            params=[Param(name, str(value)[:MAX_TEXT]) for name, value in _flat(params).items()],
        )

    def log_data(self, source: str, fingerprint: str) -> None:
        dataset = Dataset(PurePosixPath(source).name[:500], fingerprint, "local", json.dumps({"uri": source}))
        client().log_inputs(self.id, [DatasetInput(dataset, [])])

    def tag(self, **tags: str) -> None:
        for name, value in tags.items():
            client().set_tag(self.id, name, value[:MAX_TEXT])

    def describe(self, name: str, description: str) -> None:
        self.tag(**{MLFLOW_RUN_NAME: name, MLFLOW_RUN_NOTE: description})

    def write(self, name: str, content: str | dict[str, Any]) -> None:
        if isinstance(content, str):
            client().log_text(self.id, content, name)
        else:
            client().log_dict(self.id, content, name)

    def upload_model(self, source: Path) -> str:
        """Log the folder, and give its URI."""
        client().log_artifacts(self.id, str(source), MODEL)
        return f"{client().get_run(self.id).info.artifact_uri}/{MODEL}"

    def link(self, local_ui: str) -> str:
        server = re.sub("://.*@", "://", tracking_uri()).rstrip("/") if is_served() else local_ui
        return f"{server}/#/experiments/{self.experiment}/runs/{self.id}?workflowType=machine_learning"

    def child(self, name: str, kind: str, started: float, ended: float, error: str | None = None) -> Self:
        """Record work that is over, at the times when it really ran."""
        tags = {MLFLOW_PARENT_RUN_ID: self.id, "kind": kind} | ({"error": error[:MAX_TEXT]} if error else {})
        run_id = client().create_run(self.experiment, _milliseconds(started), tags, name).info.run_id
        client().set_terminated(run_id, "FAILED" if error else "FINISHED", _milliseconds(ended))
        return type(self)(run_id, self.experiment)


@contextmanager
def retrain_run(model: str) -> Iterator[Run]:
    """The parent run, in the experiment that has the model's name. It ends as the block does."""
    experiment = _experiment(model)
    _close_abandoned(experiment)
    with run_lock() as lock:
        tags = {"kind": "retrain", "host": socket.gethostname(), **lock}
        name = f"retrain {datetime.now(UTC):%Y-%m-%d %H:%M}"
        run = Run(client().create_run(experiment, tags=tags, run_name=name).info.run_id, experiment)
        try:
            with heartbeat(run.id):
                yield run
        except BaseException as error:
            with suppress(Exception):  # MLflow itself may be what failed, and the first error is the one to show
                _record_failure(run, error)
            raise
        client().set_terminated(run.id)


def _record_failure(run: Run, error: BaseException) -> None:
    failed = isinstance(error, Exception)
    run.tag(outcome="failed" if failed else "interrupted", verdict=explain(error) if failed else "Interrupted.")
    _end_early(run.id, "FAILED" if failed else "KILLED")


class PastRun(NamedTuple):
    started: datetime
    outcome: str  # promoted, refused, unchanged, failed, interrupted or running
    verdict: str
    version: int | None
    metrics: dict[str, float]
    stale: str  # why its data was stale, if it was


def past_runs(model: str, most: int) -> list[PastRun]:
    """The newest first."""
    experiment = None if is_empty() else client().get_experiment_by_name(model)
    runs = client().search_runs([experiment.experiment_id], RETRAINS, max_results=most) if experiment else []
    return [_past_run(run) for run in runs]


def _past_run(run: Any) -> PastRun:
    tags = run.data.tags
    killed = "outcome" not in tags and is_abandoned(run)
    return PastRun(
        datetime.fromtimestamp(run.info.start_time / 1000, UTC),
        tags.get("outcome", "interrupted" if killed else "running"),
        tags.get("verdict", KILLED if killed else ""),
        int(tags.get("version", 0)) or None,
        run.data.metrics,
        tags.get("stale", ""),
    )


def _experiment(name: str) -> str:
    location = None if is_served() else folder("artifacts", name).as_uri()  # else MLflow would use ./mlruns
    if (found := client().get_experiment_by_name(name)) is None:
        try:
            return client().create_experiment(name, location, {KIND: TRAINING})
        except MlflowException:
            if (found := client().get_experiment_by_name(name)) is None:  # unless another retrain just made it
                raise
    if found.lifecycle_stage == "deleted":
        client().restore_experiment(found.experiment_id)
    if is_embedded() and location and found.artifact_location != location:  # it was made or renamed by hand
        client().set_experiment_tag(found.experiment_id, KIND, TRAINING)
        move_experiment(found.experiment_id, location)
    return found.experiment_id


def _close_abandoned(experiment: str) -> None:
    """A retrain that was killed could not end its own run."""
    for run in client().search_runs([experiment], f"{RETRAINS} and attributes.status = 'RUNNING'"):
        if is_abandoned(run):
            if "outcome" not in run.data.tags:
                Run(run.info.run_id, experiment).tag(outcome="interrupted", verdict=KILLED)
            _end_early(run.info.run_id, "KILLED")
            remove_lock(run)


def _end_early(run_id: str, status: str) -> None:
    """A model that was uploaded and never registered would stay on disk for ever."""
    client().set_terminated(run_id, status)
    if client().list_artifacts(run_id, MODEL) and not client().search_model_versions(f"run_id = '{run_id}'"):
        delete_files(f"{client().get_run(run_id).info.artifact_uri}/{MODEL}")


def _flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Users' own keys, such as event kinds, may hold characters that MLflow refuses in a name: those stay nested."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, Mapping) and all(NAME_PART.fullmatch(key) for key in value):
            flat |= _flat(value, f"{prefix}{name}.")
        elif value is not None:
            flat[f"{prefix}{name}"] = value
    return flat


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
