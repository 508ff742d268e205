"""The connection to MLflow."""

import logging
import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cache
from typing import Any

from filelock import FileLock

from recsys.home import folder, home, tracking_uri

os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")  # half a minute of backoff; MLflow's 7 take four
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")

from mlflow import MlflowClient
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

logging.getLogger("mlflow").setLevel(logging.ERROR)

PATH_COLUMNS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
]


def client() -> MlflowClient:
    return _connect(tracking_uri())


def files(uri: str) -> ArtifactRepository:
    return get_artifact_repository(uri, tracking_uri=tracking_uri())


def is_served() -> bool:
    """Whether a server keeps the runs and their files, rather than a database that we open ourselves."""
    return not tracking_uri().startswith(("sqlite", "postgres", "mysql", "mssql"))


def is_empty() -> bool:
    """Whether the embedded store is yet to be made. Commands that only read then need not make it."""
    return not os.environ.get("MLFLOW_TRACKING_URI") and not (home() / "mlflow.db").exists()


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
        _follow_home()
        return MlflowClient(uri, uri)


def _follow_home() -> None:
    """MLflow keeps absolute paths, so a home that was moved would lose its models, and a copy share the original's."""
    note, here = home() / "location", f"{(home() / 'artifacts').as_uri()}/"
    if (before := note.read_text() if note.exists() else None) == here:
        return
    if before and (database := home() / "mlflow.db").exists():
        with closing(sqlite3.connect(database)) as connection, connection:
            for table, column in PATH_COLUMNS:
                connection.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, here))
    note.write_text(here)
