"""The connection to MLflow."""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from filelock import FileLock

from recsys.system.home import bypass_proxy, folder, make_private, tracking_uri
from recsys.tracking.embedded import database, follow_home, is_embedded, local_path

os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")  # half a minute of backoff; MLflow's 7 take four
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.runs_artifact_repo import RunsArtifactRepository

logging.getLogger("mlflow").setLevel(logging.ERROR)


def client() -> MlflowClient:
    return _connect(tracking_uri())


def files(uri: str) -> ArtifactRepository:
    return get_artifact_repository(uri, tracking_uri=tracking_uri())


def location(entry: Any) -> str:
    """The URI of a model version's files. Its `source` may only name another version or a run, as a copy's does."""
    uri = entry.source
    if uri.startswith("models:"):
        uri = client().get_model_version_download_uri(entry.name, entry.version)
    if uri.startswith("runs:"):
        uri = RunsArtifactRepository.get_underlying_uri(uri, tracking_uri())
    return path.as_uri() if (path := local_path(uri)) else uri.rstrip("/")


def delete_files(uri: str) -> None:
    """Delete a folder of artifacts. A home with its own database deletes nothing outside its `artifacts`."""
    path = local_path(uri)
    if is_embedded() and not (path and path.resolve().is_relative_to(folder("artifacts").resolve())):
        return
    if path is None:
        files(uri).delete_artifacts()
    elif path.exists():
        shutil.rmtree(path)  # MLflow would decode the path twice, and delete under `pAc` for `p%41c`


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
        bypass_proxy()
        return MlflowClient(uri, uri)
    from recsys.tracking.schema import require_current_schema

    with FileLock(folder("locks") / "mlflow.lock"):  # the first connection makes or migrates the tables
        if is_embedded():
            follow_home()
        require_current_schema(uri)
        connection = MlflowClient(uri, uri)
        if is_embedded():
            make_private(database())
        return connection
