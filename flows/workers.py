"""Where tasks run: on this machine, or on Dask's workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.task_runners import TaskRunner

from recsys.config import Resources
from recsys.errors import RecsysError
from recsys.flows.retries import RETRIES
from recsys.training import jobs
from recsys.training.jobs import Job, Outcome, Runner
from recsys.training.store import Store
from recsys.training.workspace import mirror


@task(name="fit", task_run_name="fit {job.label}", cache_policy=NO_CACHE, persist_result=False, **RETRIES)
def fit(job: Job, resources: Resources) -> Outcome:
    """A fit that fails raises `FitError`, so that its task fails with the traceback. Its siblings go on."""
    with mirror(Store(job.store), resources):
        return jobs.run(job)


@contextmanager
def dask_workers(address: str) -> Iterator[TaskRunner[Any]]:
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
    if not resources.dask:
        yield lambda job: fit(job, resources)
        return
    with dask_workers(resources.dask) as workers:
        flow = copy_context()  # from inside a task, Prefect would send that task's parameters along: all the data
        yield lambda job: flow.copy().run(workers.submit, fit, {"job": job, "resources": resources}).result()
