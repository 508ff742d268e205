"""The connection to MLflow, and the folders of files that it keeps for runs and versions.

MLflow takes longer to import than most scoring takes, so it is imported only when it is first used.
"""

import logging
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory, mkdtemp
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from recsys.system.files import replace_file
from recsys.system.home import bypass_proxy, folder, home, make_private, sqlite_url, tracking_uri
from recsys.system.secrets import redact
from recsys.tracking import embedded

if TYPE_CHECKING:
    from mlflow import MlflowClient

os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "4")  # half a minute of backoff; MLflow's 7 take four
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")
os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")


def client() -> "MlflowClient":
    """MLflow's client for `tracking_uri()`. The first call makes, migrates or repairs the home's database."""
    return _connect(tracking_uri())


@cache
def _connect(uri: str) -> "MlflowClient":
    from mlflow import MlflowClient

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    if uses_server():
        bypass_proxy()
        return MlflowClient(uri, uri)
    make_store_private()
    if embedded.is_read_only():
        copy = sqlite_url(embedded.readable_copy())
        return MlflowClient(copy, copy)
    with FileLock(folder("locks") / "mlflow.lock"):
        if embedded.is_embedded():
            embedded.follow_home(embedded.database())
        embedded.require_current_schema(uri)
        connection = MlflowClient(uri, uri)
        make_store_private()  # MLflow may just have made the database
        return connection


def make_store_private() -> None:
    """Close the home, its artifacts and MLflow's database to other accounts."""
    for path in (home(), home() / "artifacts", embedded.database()):
        if path.exists():
            make_private(path)


def uses_server() -> bool:
    """Whether a server keeps the runs and their files, rather than a database that we open ourselves."""
    return not tracking_uri().startswith(("sqlite", "postgres", "mysql", "mssql"))


def every_page(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    """All the results of one of the client's `search_` methods."""
    token = None
    while True:
        page = search(*arguments, page_token=token)
        yield from page
        token = page.token
        if not token:
            return


@contextmanager
def suppress_missing() -> Iterator[None]:
    """Leave the block quietly if MLflow says that a model, version or run does not exist."""
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise


@dataclass(frozen=True)
class LocalFiles:
    """A folder on this machine. A `name` is a path within it, with forward slashes."""

    root: Path

    def __str__(self) -> str:
        return str(self.root)

    def names(self) -> list[str]:
        """The files at the top of the folder."""
        return [path.name for path in self.root.glob("*") if path.is_file()]

    def exists(self, name: str) -> bool:
        return (self.root / name).exists()

    def fetch(self, name: str, scratch: Path) -> Path:
        """A file or folder as a local path to read, which does not exist if there is none. It may lie in `scratch`."""
        return self.root / name

    def read(self, name: str) -> bytes | None:
        """A file's content, or None if it is missing."""
        return (self.root / name).read_bytes() if self.exists(name) else None

    def put(self, name: str, file: Path) -> None:
        """Make or replace a file with a copy of another. A reader, or a kill, finds the old content or the new."""
        target = self.root / name
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.draft")  # a fixed name, so the next try replaces what a kill left
        shutil.copyfile(file, draft)
        replace_file(target, draft)

    def delete(self, name: str = "") -> None:
        """Delete a file or folder, if it is there; by default, everything."""
        if (self.root / name).is_dir():
            shutil.rmtree(self.root / name)
        else:
            (self.root / name).unlink(missing_ok=True)


@dataclass(frozen=True)
class RemoteFiles:
    """A folder behind an MLflow server or in an object store, with the methods of `LocalFiles`."""

    uri: str

    def __str__(self) -> str:
        return redact(self.uri)

    def names(self) -> list[str]:
        return [file.path for file in self._repository().list_artifacts(None) if not file.is_dir]

    def exists(self, name: str) -> bool:
        return not name or name in {file.path for file in self._repository().list_artifacts(_parent(name))}

    def fetch(self, name: str, scratch: Path) -> Path:
        destination = mkdtemp(dir=scratch)
        if not self.exists(name):
            return Path(destination, name)
        return Path(self._repository().download_artifacts(name, destination))

    def read(self, name: str) -> bytes | None:
        with TemporaryDirectory() as scratch:
            file = self.fetch(name, Path(scratch))
            return file.read_bytes() if file.exists() else None

    def put(self, name: str, file: Path) -> None:
        assert file.name == PurePosixPath(name).name, "MLflow names an artifact after its local file"
        self._repository().log_artifact(str(file), _parent(name))

    def delete(self, name: str = "") -> None:
        if self.exists(name):
            self._repository().delete_artifacts(name or None)

    def _repository(self) -> Any:
        # MLflow's client cannot delete an artifact, nor write one by its URI.
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        return get_artifact_repository(self.uri, tracking_uri=tracking_uri())


Files = LocalFiles | RemoteFiles


def files_at(uri: str) -> Files:
    """The folder that an artifact's URI names. MLflow would decode a local path twice, and take `p%41c` for `pAc`."""
    path = embedded.local_path(uri)
    return LocalFiles(path) if path else RemoteFiles(uri)


def put_text(files: Files, name: str, text: str, scratch: Path) -> None:
    """Make or replace a file of a folder with some text."""
    file = Path(mkdtemp(dir=scratch), PurePosixPath(name).name)
    file.write_bytes(text.encode())
    files.put(name, file)


def delete_files(uri: str) -> None:
    """Delete a folder of artifacts. A home with its own database deletes nothing outside its `artifacts`."""
    path = embedded.local_path(uri)
    if not embedded.is_embedded() or (path and path.resolve().is_relative_to(folder("artifacts").resolve())):
        files_at(uri).delete()


def _parent(name: str) -> str | None:
    return name.rpartition("/")[0] or None
