"""One registered version of a model, and its files."""

import shutil
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

from filelock import FileLock
from pydantic import ValidationError

from recsys.errors import RecsysError
from recsys.system.home import folder
from recsys.tracking import lineage
from recsys.tracking.client import client, files_at
from recsys.tracking.embedded import local_path
from recsys.tracking.lineage import Lineage

CACHED_MODELS = 3  # the most versions that a home keeps of those that it downloads
REMEDY = "Restore its files, `recsys promote` another version, or start afresh: `recsys retrain DATA --accept-change`."


class Version(NamedTuple):
    """A numbered version of a registered model."""

    name: str
    number: int
    run_id: str
    source: str  # the URI of its files
    created_ms: int
    tags: dict[str, str]

    @classmethod
    def from_mlflow(cls, entry: Any) -> Self:
        """Convert MLflow's `ModelVersion`, whose `source` may only name another version or a run, as a copy's does."""
        uri = entry.source
        if uri.startswith("models:"):
            uri = client().get_model_version_download_uri(entry.name, entry.version)
        if uri.startswith("runs:"):
            run_id, _, within = uri.removeprefix("runs:").lstrip("/").partition("/")
            uri = f"{client().get_run(run_id).info.artifact_uri}/{within}"
        path = local_path(uri)
        source = path.as_uri() if path else uri.rstrip("/")
        return cls(entry.name, int(entry.version), entry.run_id, source, entry.creation_timestamp, entry.tags)

    @property
    def created(self) -> datetime:
        return datetime.fromtimestamp(self.created_ms / 1000, UTC)

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"

    def folder(self) -> Path:
        """The packaged model's folder: where it lies or, from a server, a cached copy."""
        if path := local_path(self.source):
            return path
        cache = folder("cache", "models")
        copy = cache / self.run_id
        with downloads_lock():
            if not copy.exists():
                last_used_first = sorted(cache.iterdir(), key=lambda path: -path.stat().st_mtime)
                for old in last_used_first[CACHED_MODELS - 1 :]:
                    shutil.rmtree(old)
                with TemporaryDirectory(dir=cache) as scratch:
                    files_at(self.source).fetch("", Path(scratch)).rename(copy)
            copy.touch()
        return copy

    def lineage(self) -> Lineage:
        """Read where the version came from, without fetching its model.

        Raises:
            RecsysError: If the lineage is missing or damaged.
        """
        stored = files_at(self.source).read(lineage.FILE)
        if stored is None:
            raise RecsysError(f"The files of version {self.number} are missing from {self.source}. {REMEDY}")
        try:
            return Lineage.model_validate_json(stored)
        except ValidationError as error:
            raise RecsysError(
                f"The {lineage.FILE} of version {self.number}, in {self.source}, is damaged or comes from "
                f"another release. {REMEDY}"
            ) from error


def downloads_lock() -> FileLock:
    """The lock on the home's cached copies of a server's versions."""
    return FileLock(folder("locks") / "models.lock")
