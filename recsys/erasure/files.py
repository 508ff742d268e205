"""The files of a run or a model, whether they lie on this machine or behind an MLflow server."""

import os
import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from tempfile import mkdtemp

from recsys.system.secrets import redact
from recsys.tracking import client
from recsys.tracking.embedded import local_path


class Files(ABC):
    """A folder. Names are paths within it, with forward slashes."""

    @abstractmethod
    def names(self) -> list[str]:
        """The files at the top of the folder."""

    @abstractmethod
    def exists(self, name: str) -> bool: ...

    @abstractmethod
    def fetch(self, name: str, scratch: Path) -> Path:
        """A file or folder as a local path to read, which does not exist if there is none. It may lie in `scratch`."""

    @abstractmethod
    def put(self, name: str, file: Path) -> None:
        """Make or replace a file. A reader, or a kill, finds the old content or the new."""

    @abstractmethod
    def delete(self, name: str = "") -> None:
        """Delete a file or folder, if it is there; by default, everything."""

    def write(self, name: str, text: str, scratch: Path) -> None:
        """As `put`, from text."""
        file = Path(mkdtemp(dir=scratch), PurePosixPath(name).name)
        file.write_bytes(text.encode())
        self.put(name, file)


@dataclass(frozen=True)
class LocalFiles(Files):
    root: Path

    def __str__(self) -> str:
        return str(self.root)

    def names(self) -> list[str]:
        return [path.name for path in self.root.glob("*") if path.is_file()]

    def exists(self, name: str) -> bool:
        return (self.root / name).exists()

    def fetch(self, name: str, scratch: Path) -> Path:
        return self.root / name

    def put(self, name: str, file: Path) -> None:
        target = self.root / name
        target.parent.mkdir(parents=True, exist_ok=True)
        draft = target.with_name(f".{target.name}.draft")  # a fixed name, so the next try replaces what a kill left
        shutil.copyfile(file, draft)
        if target.exists():
            shutil.copymode(target, draft)
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(target)

    def delete(self, name: str = "") -> None:
        if (self.root / name).is_dir():
            shutil.rmtree(self.root / name)
        else:
            (self.root / name).unlink(missing_ok=True)


@dataclass(frozen=True)
class RemoteFiles(Files):
    uri: str

    def __str__(self) -> str:
        return redact(self.uri)

    def names(self) -> list[str]:
        return [file.path for file in client.files(self.uri).list_artifacts(None) if not file.is_dir]

    def exists(self, name: str) -> bool:
        return name in {file.path for file in client.files(self.uri).list_artifacts(_parent(name))}

    def fetch(self, name: str, scratch: Path) -> Path:
        destination = mkdtemp(dir=scratch)
        if not self.exists(name):
            return Path(destination, name)
        return Path(client.files(self.uri).download_artifacts(name, destination))

    def put(self, name: str, file: Path) -> None:
        assert file.name == PurePosixPath(name).name, "MLflow names an artifact after its local file"
        client.files(self.uri).log_artifact(str(file), _parent(name))

    def delete(self, name: str = "") -> None:
        if not name or self.exists(name):
            client.files(self.uri).delete_artifacts(name or None)


def files_at(uri: str) -> Files:
    """The folder that one of MLflow's artifact URIs names."""
    path = local_path(uri)
    return LocalFiles(path) if path else RemoteFiles(uri)


def _parent(name: str) -> str | None:
    return name.rpartition("/")[0] or None
