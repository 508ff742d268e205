"""The store: a cache of folds and fitted members, each under a hash of the data, settings and code that made it."""

import hashlib
import json
import os
import shutil
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from recsys.system.home import folder
from recsys.system.source import syntax

COMPLETE = ".complete"  # the file that marks an entry as whole
PACKAGE = Path(__file__).parents[1]
FITTING_FOLDERS = ("blending", "core", "data", "kernels", "members", "model", "training")
FITTING_LIBRARIES = (
    "faiss-cpu",
    "implicit",
    "lightgbm",
    "llvmlite",
    "numba",
    "numpy",
    "optuna",
    "scikit-learn",
    "scikit-surprise",
    "scipy",
)


def key_of(*parts: object) -> str:
    """A hash of values that can be written as JSON."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@cache
def code_version() -> str:
    """A hash of the code that turns a table into a model: ours, and the versions of the libraries that fit.

    Comments, docstrings and layout do not count.
    """
    files = [*PACKAGE.glob("*.py"), *(file for name in FITTING_FOLDERS for file in (PACKAGE / name).rglob("*.py"))]
    return key_of([syntax(file.read_bytes()) for file in sorted(files)], [version(name) for name in FITTING_LIBRARIES])


def entry_key(*parts: object) -> str:
    """The key of an entry that today's code makes from `parts`. By its prefix, `trim` knows it from a user's files."""
    return f"entry-{key_of(code_version(), *parts)}"


class Entry(NamedTuple):
    """An entry as `trim` sees it. Entries sort in the order in which they are deleted."""

    complete: bool
    last_used: float
    path: str
    size: int


@dataclass(frozen=True)
class Store:
    """A cache of folders by key, at a path or a URL. A remote store is mirrored in the local home."""

    url: str

    @property
    def remote(self) -> bool:
        return "://" in self.url

    @property
    def local(self) -> Path:
        return folder("mirror") if self.remote else Path(self.url)

    def find(self, key: str) -> Path | None:
        """The entry as a local folder, if it is complete."""
        entry = self.local / key
        if self.remote and not self._files.exists(self._remote_path(key, COMPLETE)):
            return None  # even if it is mirrored here, since a worker would not find it
        if self.remote and not (entry / COMPLETE).exists():
            with self._drafting(key) as draft:
                self._files.get(self._remote_path(key, ""), str(draft), recursive=True)
        try:
            os.utime(entry / COMPLETE)
        except FileNotFoundError:
            return None
        return entry

    def open(self, key: str) -> Path:
        """As `find`, but raises FileNotFoundError if there is no such entry."""
        if entry := self.find(key):
            return entry
        raise FileNotFoundError(f"{self.url} has no entry {key}; every worker must reach the same `resources.store`")

    @contextmanager
    def writing(self, key: str) -> Iterator[Path]:
        """An empty folder, which becomes the entry unless the block fails."""
        with self._drafting(key) as draft:
            yield draft
            if self.remote:
                self._files.put(f"{draft}/", self._remote_path(key, ""), recursive=True)
                self._files.pipe(self._remote_path(key, COMPLETE), b"\n")

    def trim(self, limit: float, spare_seconds: float = 0) -> None:
        """Delete unfinished entries, then the least recently used down to `limit` bytes, sparing any used lately."""
        entries = sorted(self._entries())
        total = sum(entry.size for entry in entries)
        for entry in entries:
            spared = spare_seconds and entry.last_used > time.time() - spare_seconds
            if spared or (entry.complete and total <= limit):
                continue
            if entry.complete:  # the mark goes first, so that what a kill leaves of the entry does not count
                self._files.rm_file(f"{entry.path}/{COMPLETE}")
            self._files.rm(entry.path, recursive=True)
            total -= entry.size

    def _entries(self) -> Iterator[Entry]:
        files, root = _file_system(self.url)
        folders: dict[str, dict[str, int]] = defaultdict(dict)
        for path, about in files.find(root, detail=True).items():
            key, _, name = path.removeprefix(root).lstrip("/").partition("/")
            if name and key.startswith(("entry-", "draft-")):
                folders[f"{root}/{key}"][name] = about["size"]
        for path, sizes in folders.items():
            used = files.modified(f"{path}/{COMPLETE if COMPLETE in sizes else min(sizes)}")
            yield Entry(COMPLETE in sizes, used.timestamp(), path, sum(sizes.values()))

    @contextmanager
    def _drafting(self, key: str) -> Iterator[Path]:
        self.local.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix="draft-", dir=self.local) as scratch:
            (draft := Path(scratch, key)).mkdir()
            yield draft
            (draft / COMPLETE).touch()
            if not (self.local / key / COMPLETE).exists():
                shutil.rmtree(self.local / key, ignore_errors=True)
            try:
                draft.rename(self.local / key)
            except OSError:
                if not (self.local / key).exists():  # else another process finished the same work first
                    raise

    def _remote_path(self, key: str, name: str) -> str:
        return f"{self.url.rstrip('/')}/{key}/{name}"

    @property
    def _files(self) -> Any:
        return _file_system(self.url)[0]


def _file_system(url: str) -> tuple[Any, str]:
    from fsspec.core import url_to_fs
    from fsspec.implementations.local import LocalFileSystem

    if "://" not in url:  # fsspec would read `::` in a folder's name as a chain of URLs
        return LocalFileSystem(), str(Path(url).absolute())
    return url_to_fs(url, use_listings_cache=False)
