"""One registered version, and its files. Using those on this machine does not import MLflow."""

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
from recsys.tracking.embedded import local_path
from recsys.tracking.lineage import Lineage

CACHED_MODELS = 3
REMEDY = "Restore its files, `recsys promote` another version, or start afresh: `recsys retrain DATA --accept-change`."


class Version(NamedTuple):
    name: str
    number: int
    run_id: str
    source: str  # the URI of its files
    created_ms: int
    tags: dict[str, str] = {}

    @classmethod
    def of(cls, entry: Any) -> Self:
        from recsys.tracking.client import location

        return cls(entry.name, int(entry.version), entry.run_id, location(entry), entry.creation_timestamp, entry.tags)

    @property
    def created(self) -> datetime:
        return datetime.fromtimestamp(self.created_ms / 1000, UTC)

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"

    def files(self) -> Any:
        from recsys.tracking.client import files

        return files(self.source)

    def folder(self) -> Path:
        """The model's folder: where it lies or, from a server, a cached copy."""
        if path := local_path(self.source):
            return path
        cache = folder("cache", "models")
        copy = cache / self.run_id
        with FileLock(folder("locks") / "models.lock"):
            if not copy.exists():
                for old in sorted(cache.iterdir(), key=lambda path: -path.stat().st_mtime)[CACHED_MODELS - 1 :]:
                    shutil.rmtree(old)
                with TemporaryDirectory(dir=cache) as scratch:
                    (draft := Path(scratch, "model")).mkdir()
                    Path(self.files().download_artifacts("", str(draft))).rename(copy)
            copy.touch()
        return copy

    def lineage(self) -> Lineage:
        if (stored := self._read(lineage.FILE)) is None:
            raise RecsysError(f"The files of version {self.number} are missing from {self.source}. {REMEDY}")
        try:
            return Lineage.model_validate_json(stored)
        except ValidationError as error:
            raise RecsysError(
                f"The {lineage.FILE} of version {self.number}, in {self.source}, is damaged or comes from "
                f"another release. {REMEDY}"
            ) from error

    def _read(self, name: str) -> bytes | None:
        """One file at the top of the model's folder, without fetching the rest. None if it is missing."""
        if path := local_path(self.source):
            return (path / name).read_bytes() if (path / name).exists() else None
        files = self.files()
        if name not in {file.path for file in files.list_artifacts(None)}:
            return None
        with TemporaryDirectory() as scratch:
            return Path(files.download_artifacts(name, scratch)).read_bytes()
