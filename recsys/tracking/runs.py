"""One MLflow run for each retrain, with a child for each member, for the blend and for each tuning trial.

A retrain that is killed cannot end its own run. So it holds a file lock in its home, which dies with it. Those who
share its MLflow server but not its home cannot see that lock, so there it also renews a heartbeat tag.
"""

import json
import math
import re
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self
from uuid import uuid4

from filelock import FileLock, Timeout
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Metric, Param
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_PARENT_RUN_ID, MLFLOW_RUN_NAME, MLFLOW_RUN_NOTE

from recsys.system.failures import error_message
from recsys.system.home import folder, tracking_uri
from recsys.tracking.client import client, delete_files, uses_server
from recsys.tracking.embedded import is_embedded, is_empty, move_experiment
from recsys.tracking.registry import refresh_index

MODEL = "model"  # the folder of a run's artifacts that holds its packaged model
RETRAINS = "tags.kind = 'retrain'"  # MLflow's filter for the parent runs
KILLED = "The process was killed, perhaps for lack of memory."
KIND, TRAINING = "mlflow.experimentKind", "custom_model_development"  # a tag of our experiments, and its value
MAX_TEXT = 6000  # MLflow's limit on a parameter; a tag may be longer
# A part of a parameter's name. MLflow takes `\w`, which lacks the vowel signs of Hindi or Thai, and 250 in all.
NAME_PART = re.compile(r"[\w-]{1,100}")

LOCK, HEARTBEAT = "lock", "heartbeat"  # tags of a retrain's run
HEARTBEAT_SECONDS = 60
MAX_SILENCE_SECONDS = 15 * 60


@dataclass(frozen=True)
class Run:
    """An MLflow run that can be written to."""

    id: str
    experiment: str

    def log(
        self,
        params: Mapping[str, Any] = {},
        metrics: Mapping[str, float] = {},
        curves: Mapping[str, Sequence[float]] = {},
    ) -> None:
        """Log parameters (nested ones get dotted names), finite metrics, and curves with a value for each epoch."""
        now = _milliseconds(time.time())
        points = [(name, value, 0) for name, value in metrics.items()]
        points += [(name, value, epoch) for name, curve in curves.items() for epoch, value in enumerate(curve, 1)]
        client().log_batch(
            self.id,
            metrics=[Metric(name, value, now, step) for name, value, step in points if math.isfinite(value)],
            params=[Param(name, str(value)[:MAX_TEXT]) for name, value in _flatten(params).items()],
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
        """Store text, or a dictionary as JSON, among the run's artifacts."""
        if isinstance(content, str):
            client().log_text(self.id, content, name)
        else:
            client().log_dict(self.id, content, name)

    def upload_model(self, source: Path) -> str:
        """Store a packaged model's folder among the run's artifacts, and return its URI."""
        client().log_artifacts(self.id, str(source), MODEL)
        return self._model_uri()

    def link(self, local_ui: str) -> str:
        """The address of the run's page: on the MLflow server if there is one, and otherwise at `local_ui`."""
        server = re.sub("://.*@", "://", tracking_uri()).rstrip("/") if uses_server() else local_ui
        return f"{server}/#/experiments/{self.experiment}/runs/{self.id}?workflowType=machine_learning"

    def child(self, name: str, kind: str, started: float, ended: float, error: str | None = None) -> Self:
        """Add a child run for work that is over, at the Unix times when it really ran."""
        tags = {MLFLOW_PARENT_RUN_ID: self.id, "kind": kind}
        if error:
            tags["error"] = error[:MAX_TEXT]
        run_id = client().create_run(self.experiment, _milliseconds(started), tags, name).info.run_id
        client().set_terminated(run_id, "FAILED" if error else "FINISHED", _milliseconds(ended))
        return type(self)(run_id, self.experiment)

    def end_early(self, status: str) -> None:
        """End a run that did not finish, and delete any model that it uploaded but never registered."""
        client().set_terminated(self.id, status)
        if client().list_artifacts(self.id, MODEL) and not client().search_model_versions(f"run_id = '{self.id}'"):
            delete_files(self._model_uri())

    def _model_uri(self) -> str:
        return f"{client().get_run(self.id).info.artifact_uri}/{MODEL}"


@contextmanager
def retrain_run(model: str) -> Iterator[Run]:
    """Open a retrain's parent run, in the experiment that has the model's name. The run ends as the block does."""
    experiment = _experiment(model)
    _close_abandoned(experiment)
    tags = {"kind": "retrain", "host": socket.gethostname(), LOCK: uuid4().hex}
    with ExitStack() as at_end:
        at_end.callback(refresh_index)  # every write to the run outdates the index
        at_end.callback(_lock_file(tags).unlink, missing_ok=True)
        at_end.enter_context(FileLock(_lock_file(tags)))
        name = f"retrain {datetime.now(UTC):%Y-%m-%d %H:%M}"
        run = Run(client().create_run(experiment, tags=tags, run_name=name).info.run_id, experiment)
        if not is_embedded():
            ended = threading.Event()
            at_end.callback(ended.set)
            threading.Thread(target=_renew_heartbeat, args=(client(), run.id, ended), daemon=True).start()
        try:
            yield run
        except BaseException as error:
            with suppress(Exception):  # MLflow itself may be what failed, and the first error is the one to show
                _record_failure(run, error)
            raise
        client().set_terminated(run.id)


class PastRun(NamedTuple):
    """What a retrain's run records of how it went."""

    started: datetime
    outcome: str  # promoted, refused, unchanged, failed, interrupted or running
    verdict: str
    version: int | None
    metrics: dict[str, float]
    stale: str  # why its data was stale, if it was


def past_runs(model: str, most: int) -> list[PastRun]:
    """Up to `most` of a model's retrains, the newest first."""
    experiment = None if is_empty() else client().get_experiment_by_name(model)
    runs = client().search_runs([experiment.experiment_id], RETRAINS, max_results=most) if experiment else []
    return [_past_run(run) for run in runs]


def _past_run(run: Any) -> PastRun:
    tags = run.data.tags
    killed = "outcome" not in tags and _is_abandoned(run)
    return PastRun(
        started=datetime.fromtimestamp(run.info.start_time / 1000, UTC),
        outcome=tags.get("outcome", "interrupted" if killed else "running"),
        verdict=tags.get("verdict", KILLED if killed else ""),
        version=int(tags.get("version", 0)) or None,
        metrics=run.data.metrics,
        stale=tags.get("stale", ""),
    )


def _experiment(name: str) -> str:
    """The id of a model's experiment, which is made, restored or pointed at the home's artifacts as need be."""
    location = None if uses_server() else folder("artifacts", name).as_uri()  # else MLflow would use ./mlruns
    found = client().get_experiment_by_name(name)
    if found is None:
        try:
            return client().create_experiment(name, location, {KIND: TRAINING})
        except MlflowException:
            found = client().get_experiment_by_name(name)  # another retrain may just have made it
            if found is None:
                raise
    if found.lifecycle_stage == "deleted":
        client().restore_experiment(found.experiment_id)
    if is_embedded() and location and found.artifact_location != location:  # it was made or renamed by hand
        client().set_experiment_tag(found.experiment_id, KIND, TRAINING)
        move_experiment(found.experiment_id, location)
    return found.experiment_id


def _record_failure(run: Run, error: BaseException) -> None:
    failed = isinstance(error, Exception)
    run.tag(outcome="failed" if failed else "interrupted", verdict=error_message(error) if failed else "Interrupted.")
    run.end_early("FAILED" if failed else "KILLED")


def _renew_heartbeat(connection: MlflowClient, run_id: str, ended: threading.Event) -> None:
    while not ended.wait(HEARTBEAT_SECONDS):
        with suppress(Exception):  # if MLflow stays down, the retrain's own calls will say so
            connection.set_tag(run_id, HEARTBEAT, str(int(time.time())))


def _is_abandoned(run: Any) -> bool:
    """Whether the process of a retrain that has not ended its run is gone."""
    tags = run.data.tags
    if _lock_file(tags).exists():
        try:
            with FileLock(_lock_file(tags), blocking=False):
                return True
        except Timeout:
            return False
    last_heard = float(tags.get(HEARTBEAT, run.info.start_time / 1000))
    return is_embedded() or time.time() - last_heard > MAX_SILENCE_SECONDS


def _close_abandoned(experiment: str) -> None:
    """End the runs of retrains that were killed."""
    for found in client().search_runs([experiment], f"{RETRAINS} and attributes.status = 'RUNNING'"):
        if _is_abandoned(found):
            run = Run(found.info.run_id, experiment)
            if "outcome" not in found.data.tags:
                run.tag(outcome="interrupted", verdict=KILLED)
            run.end_early("KILLED")
            _lock_file(found.data.tags).unlink(missing_ok=True)


def _lock_file(tags: dict[str, str]) -> Path:
    name = tags.get(LOCK, "")
    return folder("locks") / f"run-{name if name.isalnum() else ''}.lock"  # anyone on the server can edit a tag


def _flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Give nested values dotted names. Users' own keys, such as kinds of event, stay nested if MLflow refuses them."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, Mapping) and all(NAME_PART.fullmatch(key) for key in value):
            flat |= _flatten(value, f"{prefix}{name}.")
        elif value is not None:
            flat[f"{prefix}{name}"] = value
    return flat


def _milliseconds(seconds: float) -> int:
    return int(seconds * 1000)
