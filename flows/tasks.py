"""How tasks run: which failures are tried again, and whether fits go to this machine or to Dask."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError

from prefect import State, Task, task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import TaskRun
from prefect.task_runners import TaskRunner

from recsys.config import Resources
from recsys.errors import RecsysError
from recsys.training import jobs
from recsys.training.jobs import Job, Outcome, Runner
from recsys.training.store import Store
from recsys.training.workspace import mirror

RETRY_DELAYS = [1, 5, 30]  # seconds

# The libraries are optional or slow to import, so their errors are known by package and class.
_LOST_CONNECTION = {
    ("aiohttp", "ClientConnectionError"),
    ("aiohttp", "ClientPayloadError"),
    ("botocore", "ConnectionError"),
    ("botocore", "HTTPClientError"),
    ("botocore", "IncompleteReadError"),
    ("psycopg", "OperationalError"),
    ("psycopg2", "OperationalError"),
    ("pymysql", "OperationalError"),
    ("socket", "gaierror"),
    ("urllib3", "HTTPError"),
}


def is_transient(error: BaseException | None) -> bool:
    """Whether an error, or any in its chain of causes, is a lost connection, a timeout or a server's 5xx."""
    while error:
        classes = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(error).__mro__}
        lost = isinstance(error, ConnectionError | TimeoutError | HTTPException) or classes & _LOST_CONNECTION
        if lost or _http_status(error) >= 500:
            return True
        error = error.__cause__ or error.__context__
    return False


def _http_status(error: BaseException) -> int:
    """The status in an error of urllib or botocore, else 0. MLflow retries a 5xx, then raises urllib3's error."""
    if isinstance(error, HTTPError):
        return error.code
    response = getattr(error, "response", None)
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0) if isinstance(response, dict) else 0


def _failed_transiently(task: Task[..., Any], run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, BaseException) and is_transient(state.data)


# The options of a task that is safe to repeat.
RETRIES: dict[str, Any] = {
    "retries": len(RETRY_DELAYS),
    "retry_delay_seconds": RETRY_DELAYS,
    "retry_condition_fn": _failed_transiently,
}


@task(name="fit", task_run_name="fit {job.label}", cache_policy=NO_CACHE, persist_result=False, **RETRIES)
def fit(job: Job, resources: Resources) -> Outcome:
    """Run one fitting job. A failure raises `FitError`, so this task shows the traceback while the others go on."""
    with mirror(Store(job.store), resources):
        return jobs.run(job)


@contextmanager
def dask_workers(address: str) -> Iterator[TaskRunner[Any]]:
    """Connect to the Dask scheduler at an address, and wait for a worker. Raises `RecsysError` if that fails."""
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError:
        raise RecsysError("`resources.dask` needs prefect-dask. Install this project with its `dask` extra.") from None
    with DaskTaskRunner(address=address) as workers:
        try:
            workers.client.wait_for_workers(1, timeout=120)
        except OSError as error:
            raise RecsysError(f"Dask at {address} cannot be used: {error}. Check `resources.dask`.") from None
        yield workers


@contextmanager
def fit_runner(resources: Resources) -> Iterator[Runner]:
    """Give a function that runs a fitting job as a task: on Dask if `resources.dask` is set, else here."""
    if not resources.dask:
        yield lambda job: fit(job, resources)
        return
    with dask_workers(resources.dask) as workers:
        context = copy_context()  # the flow's. From a task's, Prefect would send that task's data to the worker.
        yield lambda job: context.copy().run(workers.submit, fit, {"job": job, "resources": resources}).result()
