"""The connection to MLflow."""

import logging
import os
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from filelock import FileLock

from recsys.home import folder, tracking_uri
from recsys.tracking.embedded import follow_home

os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")  # half a minute of backoff; MLflow's 7 take four
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

logging.getLogger("mlflow").setLevel(logging.ERROR)


def client() -> MlflowClient:
    return _connect(tracking_uri())


def files(uri: str) -> ArtifactRepository:
    return get_artifact_repository(uri, tracking_uri=tracking_uri())


def is_served() -> bool:
    """Whether a server keeps the runs and their files, rather than a database that we open ourselves."""
    return not tracking_uri().startswith(("sqlite", "postgres", "mysql", "mssql"))


def every_page(search: Callable[..., Any], *arguments: Any, **options: Any) -> Iterator[Any]:
    token = None
    while True:
        page = search(*arguments, **options, page_token=token)
        yield from page
        if not (token := page.token):
            return


@cache
def _connect(uri: str) -> MlflowClient:
    if is_served():
        return MlflowClient(uri, uri)
    with FileLock(folder("locks") / "mlflow.lock"):  # the first connection makes the tables
        follow_home()
        return MlflowClient(uri, uri)
